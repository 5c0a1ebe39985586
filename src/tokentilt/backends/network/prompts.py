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
    ids: tuple[int, ...]
    starts: np.ndarray  # of each token, in the answer's string


class Prompt:
    """The whole string is rendered and tokenised for each text, as it is in use."""

    def __init__(self, question: Question, tokenizer: Any, reader: Reader) -> None:
        self._asked = str(question.asked_prompt)
        self._system = question.system
        self._reader = reader
        self._template = Template(self._asked, self._system)
        self._chat = _chat_for(question, tokenizer, reader)
        self.markers = {token for token in special_tokens(tokenizer) if self._chat or token in self._asked}
        fields = [(name, "a") for name in other_slots(self._asked, self._system)]
        self.stand_in = Document.of(*((STAND_IN,) * self._template.segments)).with_fields(fields)
        self._filled, spans = self.fill(self.stand_in)
        self._tail = len(self._filled) - spans[-1].end
        self._space = self._chat.space_before_reply if self._chat else ""
        opens_reply = self._chat and not self._chat.ends_with_message
        if reader == "causal" and not (opens_reply or _NEEDS_NO_SPACE.search(self._filled)):
            self._space = " "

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
        self, encoder: Encoder, texts: Sequence[Document], reserved: int = 0, shared: int = 0
    ) -> list[Tokens]:
        """`reserved` tokens of the limit stay free, and the last `shared` characters go to the answer."""
        filled = [self.fill(text) for text in texts]
        strings = [Document.of(whole[: len(whole) - shared]) for whole, _ in filled]
        encoded = []
        for text, tokens, (whole, spans) in zip(
            texts, encoder.read(strings, boundaries=not self._chat), filled, strict=True
        ):
            tokens = self._without_stray_boundaries(tokens)
            if encoder.markers_in(Document.of(*tuple(whole[span.start : span.end] for span in spans))):
                tokens = _with_markers_as_text(encoder, tokens, spans)
            tokens = _with_roles(tokens, text, [span for span in spans if span.name in TEXT_SLOTS])
            encoded.append(tokens.with_fixed_parts().cut(encoder.max_length - reserved, encoder.side))
        return encoded

    def _without_stray_boundaries(self, tokens: Tokens) -> Tokens:
        """A tokenizer may add a start token that the prompt has, or an end token before the answer."""
        keep = np.ones(len(tokens), dtype=bool)
        if self._reader == "causal" and len(own := np.flatnonzero(~tokens.special)):
            keep[own[-1] + 1 :] = False
        if len(tokens) > 1 and tokens.special[0] > tokens.special[1] and tokens.ids[0] == tokens.ids[1]:
            keep[0] = False
        return tokens.take(keep)

    def answer_tokens(self, encoder: Encoder, answers: Sequence[str]) -> tuple[int, list[AnswerTokens]]:
        """How many of the prompt's last characters go to the answers, and each answer's tokens.

        They are those of the whole string, in which an answer's first token may begin within the prompt.
        """

        def read(context: str, endings: Sequence[str], as_text: bool = False) -> list[Tokens]:
            strings = [Document.of(context + ending) for ending in endings]
            return encoder.read(strings, boundaries=False, split_special=as_text)

        def taken(wholes: list[Tokens], first: int, origin: int) -> list[AnswerTokens]:
            return [
                AnswerTokens(tuple(one.ids[first:].tolist()), one.offsets[first:, 0] - origin)
                for one in wholes
            ]

        has_markers = bool(encoder.markers_in(Document.of(*answers)))
        if self._reader == "causal" and not has_markers:
            context = self._filled + self._space
            wholes = read(context, answers)
            for shared in range(min(self._tail, _MOST_SHARED) + 1):
                (before,) = read(self._filled[: len(self._filled) - shared], [""])
                if all(np.array_equal(whole.ids[: len(before)], before.ids) for whole in wholes):
                    return shared, taken(wholes, len(before), len(context))
        return 0, taken(read(self._space, answers, has_markers), 0, len(self._space))


def _chat_for(question: Question, tokenizer: Any, reader: Reader) -> Chat | None:
    chat = None
    if question.chat_template and getattr(tokenizer, "chat_template", None):
        chat = Chat(tokenizer, question.system, question.chat_date, replies=reader != "classifier")
        chat = None if chat.is_applied_to(str(question.asked_prompt)) else chat
    if question.system is not None and not chat:
        raise InputError(
            "`system` needs a chat template, and none is applied. Put it at the start of `prompt`."
        )
    return chat


def _with_markers_as_text(encoder: Encoder, tokens: Tokens, spans: list[Span]) -> Tokens:
    """Only the prompt's own markers stay markers. `fixed` holds the boundary tokens' flag meanwhile."""
    starts, ends = tokens.offsets.T
    is_users = np.any([(starts < span.end) & (ends > span.start) for span in spans], axis=0)
    spelled = encoder.spell_out_markers(
        replace(tokens, special=tokens.special | ~is_users, fixed=tokens.special)
    )
    return replace(spelled, special=spelled.fixed)


def _with_roles(tokens: Tokens, text: Document, spans: list[Span]) -> Tokens:
    """A token across the text's edge is the text's if it adds only spaces, or holds some of a word of it."""
    whole = tokens.document.segments[0]
    starts, ends = tokens.offsets.T
    fixed, segment = np.ones(len(tokens), dtype=bool), np.full(len(tokens), TEXT_SLOTS.index(spans[0].name))
    offsets = np.zeros_like(tokens.offsets)
    for name, low, high, origin in spans:
        # A token of spaces alone may have been given no width.
        inside = (starts < high) & ((ends > low) | (starts > low)) & ~tokens.special & fixed
        inside |= (starts == high) & (ends == high) & ~tokens.special & whole[low:high].endswith(" ")
        for place in np.flatnonzero(inside & ((starts < low) | (ends > high))):
            start, end = tokens.offsets[place]
            outside, own = whole[start:low] + whole[high:end], whole[max(start, low) : min(end, high)]
            inside[place] = not outside.strip(" ") or any(map(str.isalnum, own))
        fixed &= ~inside
        segment[np.maximum.accumulate(inside)] = TEXT_SLOTS.index(name)
        offsets[inside] = tokens.offsets[inside].clip(low, high) - origin
    return replace(tokens, document=text, segment=segment, special=fixed, fixed=fixed, offsets=offsets)
