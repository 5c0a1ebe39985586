"""Putting a text into a prompt, and telling which of the whole's tokens are the text's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tokentilt.backends.network.chat import Chat
from tokentilt.backends.network.routes import STAND_IN
from tokentilt.config.request import Question
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.slots import TEXT_SLOTS, Message, Span, Template, other_slots
from tokentilt.features.tokens import Tokens
from tokentilt.models.encoding import Encoder, special_tokens

Reader = Literal["causal", "seq2seq", "classifier"]

# White space, an opening bracket, quote or tag, and the colon of scripts without spaces.
_NEEDS_NO_SPACE = re.compile(r"""(?:[\s(\[{<“‘«„「：]|(?<![^\s:=(\[{,])["'`]|<[^<>/]+>)\Z""")
_MOST_SHARED = 16  # characters at a prompt's end that may join the answer's first token


class AnswerTokens(NamedTuple):
    """The tokens of an answer, or of a class's name, as they follow the prompt."""

    ids: tuple[int, ...]
    starts: np.ndarray  # of each token, in the answer's string


class Prompt:
    """A prompt with slots. The whole string is rendered and tokenised for each text, as it is in use."""

    def __init__(self, question: Question, tokenizer: Any, reader: Reader) -> None:
        """Parse the question's prompt, and fill it with a stand-in text to see how it ends."""
        self._asked = str(question.asked_prompt)
        self._system = question.system
        self._reader = reader
        self._template = Template(self._asked, self._system)
        self._chat = _chat_for(question, tokenizer, reader)
        self.markers = {token for token in special_tokens(tokenizer) if self._chat or token in self._asked}
        fields = [(name, "a") for name in other_slots(self._asked, self._system)]
        self.stand_in = Document.of(*((STAND_IN,) * self._template.segments)).with_fields(fields)
        self._example, spans = self.fill(self.stand_in)
        self._characters_after_slots = len(self._example) - spans[-1].end
        self._space = self._space_before_reply()

    def _space_before_reply(self) -> str:
        """Return the white space that stands between the prompt and the first word of a reply."""
        template_opens_reply = self._chat and not self._chat.ends_with_message
        if self._reader == "causal" and not (template_opens_reply or _NEEDS_NO_SPACE.search(self._example)):
            return " "
        return self._chat.space_before_reply if self._chat else ""

    def settings(self) -> dict[str, str]:
        """Return the prompt as it was given and, with a chat template, as the model gets it."""
        if not self._chat:
            return {"prompt": self._asked}
        system = None if self._system is None else Message(self._system, [])
        templated = self._chat.apply(system, Message(self._asked, []))
        return {"prompt": self._asked, "templated_prompt": templated.string}

    def fill(self, document: Document) -> Message:
        """Return the whole string that the model gets, and where the values of the slots stand in it."""
        system, user = self._template.fill(document)
        return self._chat.apply(system, user) if self._chat else user

    def encode(
        self, encoder: Encoder, documents: Sequence[Document], reserved: int = 0, shared: int = 0
    ) -> list[Tokens]:
        """Return the tokens of each document's filled prompt, in which only the text's are not fixed.

        `reserved` tokens of the limit stay free, and the last `shared` characters are left to the answer.
        """
        filled = [self.fill(document) for document in documents]
        strings = [Document.of(whole[: len(whole) - shared]) for whole, _ in filled]
        tokenised = encoder.read(strings, boundaries=not self._chat)
        encoded = []
        for document, tokens, (whole, spans) in zip(documents, tokenised, filled, strict=True):
            tokens = self._without_stray_boundaries(tokens)
            slot_values = Document.of(*(whole[span.start : span.end] for span in spans))
            if encoder.markers_in(slot_values):
                tokens = _with_markers_as_text(encoder, tokens, spans)
            text_spans = [span for span in spans if span.name in TEXT_SLOTS]
            tokens = _with_prompt_fixed(tokens, document, text_spans).with_fixed_parts()
            encoded.append(tokens.cut(encoder.max_length - reserved, encoder.side))
        return encoded

    def _without_stray_boundaries(self, tokens: Tokens) -> Tokens:
        """Drop what a tokenizer may add wrongly: a second start token, or an end token before the answer."""
        keep = np.ones(len(tokens), dtype=bool)
        of_string = np.flatnonzero(~tokens.special)
        if self._reader == "causal" and len(of_string):
            keep[of_string[-1] + 1 :] = False
        adds_one_start = len(tokens) > 1 and tokens.special[0] and not tokens.special[1]
        if adds_one_start and tokens.ids[0] == tokens.ids[1]:
            keep[0] = False
        return tokens.take(keep)

    def answer_tokens(self, encoder: Encoder, answers: Sequence[str]) -> tuple[int, list[AnswerTokens]]:
        """Return how many of the prompt's last characters go to the answers, and each answer's tokens.

        They are those of the whole string, in which an answer's first token may begin within the prompt.
        """

        def tokenize(strings: Sequence[str], split_special: bool = False) -> list[Tokens]:
            documents = [Document.of(string) for string in strings]
            return encoder.read(documents, boundaries=False, split_special=split_special)

        has_markers = bool(encoder.markers_in(Document.of(*answers)))
        if self._reader == "causal" and not has_markers:
            context = self._example + self._space
            wholes = tokenize([context + answer for answer in answers])
            for shared in range(min(self._characters_after_slots, _MOST_SHARED) + 1):
                (prompt,) = tokenize([self._example[: len(self._example) - shared]])
                if all(np.array_equal(whole.ids[: len(prompt)], prompt.ids) for whole in wholes):
                    return shared, [_answer_in(whole, len(prompt), len(context)) for whole in wholes]
        alone = tokenize([self._space + answer for answer in answers], split_special=has_markers)
        return 0, [_answer_in(tokens, 0, len(self._space)) for tokens in alone]


def _answer_in(tokens: Tokens, first_token: int, first_character: int) -> AnswerTokens:
    """Return the tokens from `first_token` on, with their starts counted from `first_character`."""
    ids = tuple(tokens.ids[first_token:].tolist())
    return AnswerTokens(ids, tokens.offsets[first_token:, 0] - first_character)


def _chat_for(question: Question, tokenizer: Any, reader: Reader) -> Chat | None:
    """Return the chat template to apply: None if there is none, it is off, or the prompt has it."""
    chat = None
    if question.chat_template and getattr(tokenizer, "chat_template", None):
        chat = Chat(tokenizer, question.system, question.chat_date, replies=reader != "classifier")
        if chat.is_applied_to(str(question.asked_prompt)):
            chat = None
    if question.system is not None and not chat:
        raise InputError(
            "`system` needs a chat template, and none is applied. Put it at the start of `prompt`."
        )
    return chat


def _with_markers_as_text(encoder: Encoder, tokens: Tokens, spans: list[Span]) -> Tokens:
    """Return the tokens with each marker within a slot spelled out as text. The prompt's own markers stay."""
    starts, ends = tokens.offsets.T
    is_in_slot = np.any([(starts < span.end) & (ends > span.start) for span in spans], axis=0)
    # Special tokens are not spelled out. Meanwhile, `fixed` carries the flag of the real boundary tokens.
    protected = replace(tokens, special=tokens.special | ~is_in_slot, fixed=tokens.special)
    spelled = encoder.spell_out_markers(protected)
    return replace(spelled, special=spelled.fixed)


def _with_prompt_fixed(tokens: Tokens, document: Document, spans: list[Span]) -> Tokens:
    """Return a filled prompt's tokens as the document's: all outside its texts' `spans` are fixed.

    The others get their segment, and their offsets within it.
    """
    fixed = np.ones(len(tokens), dtype=bool)
    segment = np.full(len(tokens), TEXT_SLOTS.index(spans[0].name))
    offsets = np.zeros_like(tokens.offsets)
    for name, start, end, origin in spans:
        inside = _is_in_text(tokens, start, end, is_unclaimed=fixed)
        fixed &= ~inside
        from_first_on = np.maximum.accumulate(inside)
        segment[from_first_on] = TEXT_SLOTS.index(name)
        offsets[inside] = tokens.offsets[inside].clip(start, end) - origin
    return replace(tokens, document=document, segment=segment, special=fixed, fixed=fixed, offsets=offsets)


def _is_in_text(tokens: Tokens, text_start: int, text_end: int, is_unclaimed: np.ndarray) -> np.ndarray:
    """Return which of a filled prompt's tokens belong to the text between these two characters.

    A token across the text's edge is the text's if it adds only spaces, or holds some of a word of it.
    """
    whole = tokens.document.segments[0]
    starts, ends = tokens.offsets.T
    # A token of spaces alone may have been given no width.
    inside = (starts < text_end) & ((ends > text_start) | (starts > text_start)) & is_unclaimed
    if whole[text_start:text_end].endswith(" "):
        inside |= (starts == text_end) & (ends == text_end)
    inside &= ~tokens.special
    crosses_edge = (starts < text_start) | (ends > text_end)
    for place in np.flatnonzero(inside & crosses_edge):
        start, end = tokens.offsets[place]
        of_prompt = whole[start:text_start] + whole[text_end:end]
        of_text = whole[max(start, text_start) : min(end, text_end)]
        inside[place] = not of_prompt.strip(" ") or any(map(str.isalnum, of_text))
    return inside
