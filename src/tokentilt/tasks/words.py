"""Words as tokens, for a model that takes strings: from texts to ids, and from any ids back to texts."""

from typing import ClassVar

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.pieces import Pieces
from tokentilt.core.texts import WORD
from tokentilt.models.tokens import Tokens
from tokentilt.tasks.base import NO_ANSWER, Need, Task, require_pairs

NOTHING, SEPARATOR = 0, 1  # the ids of an empty text, and of the boundary within a pair


class OfStrings(Task):
    """A model that takes strings. Its tokens are words, and hiding one removes it."""

    can_mask = False
    deletes_from_string = True
    pad_id = NOTHING
    called: ClassVar[str]  # in a message

    @classmethod
    def lacks(cls, need: Need) -> str | None:
        if need == "answer":
            return NO_ANSWER
        return f"{cls.called} gives no {'attention' if need == 'transformer' else need}"


class Words:
    """Each word of each text has an id of its own, so that neighbours are known by their ids."""

    def __init__(self, max_length: int | None = None, fixed: int | None = None) -> None:
        """`fixed` is the segment of each pair that is not explained."""
        self._max_length, self._fixed = max_length, fixed
        self._words = Pieces(first_number=SEPARATOR + 1)
        self._known: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def encode(self, text: Document) -> Tokens:
        if self._fixed is not None:
            require_pairs([text])
        parts = [self._split(string) for string in text.segments]
        if len(parts) == 2:
            parts.insert(1, (np.array([SEPARATOR]), np.zeros((1, 2), dtype=np.int64)))
        ids = np.concatenate([ids for ids, _ in parts])
        segment = (np.arange(len(ids)) > len(parts[0][0])).astype(np.int64)
        fixed = (ids == SEPARATOR) | (segment == self._fixed)
        return Tokens(
            source=text,
            ids=ids,
            type_ids=segment,
            segment=segment,
            special=fixed,
            fixed=fixed,
            offsets=np.concatenate([offsets for _, offsets in parts]),
            tokens=["[SEP]" if index == SEPARATOR else self._words.text(index) for index in ids],
        ).cut(self._max_length or len(ids))

    def _split(self, string: str) -> tuple[np.ndarray, np.ndarray]:
        """The ids and offsets of a string's words."""
        if string not in self._known:
            spans = [match.span() for match in WORD.finditer(string)]
            ids = self._words.add(string, spans)
            self._known[string] = ids, np.array(spans, dtype=np.int64).reshape(-1, 2)
        return self._known[string]

    def decode(self, ids: np.ndarray) -> str | tuple[str, str]:
        """The text or pair that these ids spell. All of a text's ids, in order, give that very text."""
        if not (separators := ids == SEPARATOR).any():
            return self._words.join(ids)
        cut = separators.argmax()
        return self._words.join(ids[:cut]), self._words.join(ids[cut + 1 :])
