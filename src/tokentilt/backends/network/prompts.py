"""Putting a text into a prompt, and telling which of the whole's tokens are the text's."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from tokentilt.backends.network.chat import Chat
from tokentilt.backends.network.routes import STAND_IN
from tokentilt.config.question import Question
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
        """Parse the question's prompt, and fill it with a placeholder text to see how it ends.

        `reader` is the kind of model that gets the prompt: "causal", "seq2seq" or "classifier".
        """
        self._asked = str(question.asked_prompt)
        self._system = question.system
        self._reader = reader
        self._template = Template(self._asked, self._system)
        self.fixed_strings = self._template.without_slots()
        self.chat = _chat_for(question, tokenizer, reader)
        self.end_of_turn = self.chat.end_of_turn if self.chat else None  # a token's id
        self.thinks = bool(self.chat and self.chat.thinks)  # whether a thought may come before the answer
        # Special tokens that give the prompt its structure. Within a user's text, they are plain characters.
        self.markers = {token for token in special_tokens(tokenizer) if self.chat or token in self._asked}
        fields = [(name, "a") for name in other_slots(self._asked, self._system)]
        self.stand_in = Document.of(*((STAND_IN,) * self._template.segments)).with_fields(fields)
        self._example, spans = self.fill(self.stand_in)
        self._characters_after_slots = len(self._example) - spans[-1].end
        self._space = self._space_before_reply()

    def _space_before_reply(self) -> str:
        """Return the white space to put between the prompt and the first word of a reply.

        A causal model gets one space, unless a chat template opens the reply, or the prompt ends in white
        space, an opening bracket or the like. Otherwise it is the chat template's spacing, if any.
        """
        template_opens_reply = self.chat and not self.chat.ends_with_message
        if self._reader == "causal" and not (template_opens_reply or _NEEDS_NO_SPACE.search(self._example)):
            return " "
        return self.chat.space_before_reply if self.chat else ""

    def settings(self) -> dict[str, str]:
        """Return the prompt as it was given and, with a chat template, as the model gets it."""
        if not self.chat:
            return {"prompt": self._asked}
        system = None if self._system is None else Message(self._system, [])
        templated = self.chat.apply(system, Message(self._asked, []))
        return {"prompt": self._asked, "templated_prompt": templated.string}

    def fill(self, document: Document) -> Message:
        """Fill the prompt with a document, and apply any chat template. Return the string and slot spans."""
        system, user = self._template.fill(document)
        return self.chat.apply(system, user) if self.chat else user

    def encode(
        self, encoder: Encoder, documents: Sequence[Document], reserved: int = 0, shared: int = 0
    ) -> list[Tokens]:
        """Fill the prompt with each document and tokenise it. The prompt's own tokens are marked as fixed.

        Fixed tokens are never hidden or scored. The text is truncated to leave `reserved` tokens of the
        length limit free. The prompt's last `shared` characters are left off, as they merge into the answer's
        first token.
        """
        filled = [self.fill(document) for document in documents]
        strings = [Document.of(whole[: len(whole) - shared]) for whole, _ in filled]
        tokenised = encoder.read(strings, boundaries=not self.chat)  # a template has its own start token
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
        """Return the tokens without a duplicate start token and, for a causal model, any added end token.

        A tokenizer may add those, but the prompt may have its own start token, and the answer must follow it.
        """
        keep = np.ones(len(tokens), dtype=bool)
        of_string = np.flatnonzero(~tokens.special)
        if self._reader == "causal" and len(of_string):
            keep[of_string[-1] + 1 :] = False
        adds_one_start = len(tokens) > 1 and tokens.special[0] and not tokens.special[1]
        if adds_one_start and tokens.ids[0] == tokens.ids[1]:
            keep[0] = False
        return tokens.take(keep)

    def answer_tokens(self, encoder: Encoder, answers: Sequence[str]) -> tuple[int, list[AnswerTokens]]:
        """Tokenise each answer as a continuation of the prompt. Return `shared` and the answers' tokens.

        `shared` is the number of the prompt's last characters that merge into an answer's first token, such
        as a trailing space. The answers are tokenised on their own, and it is 0, if the model is not causal
        or thinks first, an answer contains a special token, or no such split is found.
        """

        def tokenize(strings: Sequence[str], split_special: bool = False) -> list[Tokens]:
            """Tokenise strings with no start or end token. `split_special` reads special tokens as text."""
            documents = [Document.of(string) for string in strings]
            return encoder.read(documents, boundaries=False, split_special=split_special)

        has_markers = bool(encoder.markers_in(Document.of(*answers)))
        if self._reader == "causal" and not (has_markers or self.thinks):
            context = self._example + self._space
            wholes = tokenize([context + answer for answer in answers])
            # Drop characters from the prompt's end until its tokens are a prefix of each prompt with its
            # answer.
            for shared in range(min(self._characters_after_slots, _MOST_SHARED) + 1):
                (prompt,) = tokenize([self._example[: len(self._example) - shared]])
                if all(np.array_equal(whole.ids[: len(prompt)], prompt.ids) for whole in wholes):
                    return shared, [_answer_in(whole, len(prompt), len(context)) for whole in wholes]
        alone = tokenize([self._space + answer for answer in answers], split_special=has_markers)
        return 0, [_answer_in(tokens, 0, len(self._space)) for tokens in alone]


def _answer_in(tokens: Tokens, first_token: int, first_character: int) -> AnswerTokens:
    """Return the ids and offsets of the answer at the end of a tokenised string.

    The answer starts at `first_token` and `first_character`. The offsets are relative to that character.
    """
    ids = tuple(tokens.ids[first_token:].tolist())
    return AnswerTokens(ids, tokens.offsets[first_token:, 0] - first_character)


def _chat_for(question: Question, tokenizer: Any, reader: Reader) -> Chat | None:
    """Return the tokenizer's chat template, or None if none is to be applied.

    None means that the tokenizer has none, the user turned it off, or the prompt is already in chat format. A
    system message is then an error.
    """
    chat = None
    if question.chat_template and getattr(tokenizer, "chat_template", None):
        may_think = question.thinking and question.has_answers and reader == "causal"
        chat = Chat(tokenizer, question.system, question.chat_date, reader != "classifier", may_think)
        if chat.is_applied_to(str(question.asked_prompt)):
            chat = None
    if question.system is not None and not chat:
        raise InputError(
            "`system` needs a chat template, and none is applied. Put it at the start of `prompt`."
        )
    return chat


def _with_markers_as_text(encoder: Encoder, tokens: Tokens, spans: list[Span]) -> Tokens:
    """Return a filled prompt's tokens, with special tokens inside the slots' `spans` read as plain text.

    So a `[SEP]` in a user's text becomes ordinary tokens, while one in the prompt itself stays special.
    """
    starts, ends = tokens.offsets.T
    is_in_slot = np.any([(starts < span.end) & (ends > span.start) for span in spans], axis=0)
    # `spell_out_markers` skips tokens flagged `special`, so flag all outside the slots. The true flags are
    # parked in `fixed`, and restored afterwards.
    protected = replace(tokens, special=tokens.special | ~is_in_slot, fixed=tokens.special)
    spelled = encoder.spell_out_markers(protected)
    return replace(spelled, special=spelled.fixed)


def _with_prompt_fixed(tokens: Tokens, document: Document, spans: list[Span]) -> Tokens:
    """Return a filled prompt's tokens, with all those outside the document's texts marked as fixed.

    Fixed tokens are never hidden or scored. `spans` locate the texts in the filled prompt. A text's tokens
    get that text's segment number, and offsets relative to that text.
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
    """Return a mask of a filled prompt's tokens that belong to the text between two character offsets.

    `is_unclaimed` marks the tokens that no earlier text has taken. A token that straddles the text's edge
    belongs to the text if its part outside is only spaces, or its part inside has a letter or digit.
    """
    whole = tokens.document.segments[0]
    starts, ends = tokens.offsets.T
    # A tokenizer may give a token of only spaces an empty span (start == end).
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
