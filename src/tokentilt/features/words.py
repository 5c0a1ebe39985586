"""Words as the tokens of a backend that takes strings. Hiding a word deletes it from its string."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.pieces import Pieces
from tokentilt.core.texts import WORD
from tokentilt.features.base import ModelInput
from tokentilt.features.tokens import Tokens

# Two rows of the attributions are no words: the boundary within a pair, and one that stands for the fields.
_SEPARATOR = "[SEP]"
_FIELDS = "[PROMPT]"
_NO_WORD = 0  # their id


@dataclass(frozen=True, eq=False, kw_only=True)
class Words(Tokens):
    """Each word's id is its number in `pieces`, which knows the white space around it."""

    pieces: Pieces

    @classmethod
    def of(cls, document: Document, max_length: int | None = None) -> "Words":
        """Cut a document into words, which serve as the tokens of a backend that takes strings.

        A placeholder token separates the two texts of a pair. The result is truncated to `max_length` tokens,
        unless that is None. If the document has fields, one more placeholder at the end stands for them.
        Placeholders are never hidden or scored.
        """
        pieces = Pieces(first_number=_NO_WORD + 1)
        ids: list[int] = []
        segments: list[int] = []
        offsets: list[tuple[int, int]] = []
        for segment, string in enumerate(document.segments):
            if segment > 0:
                ids.append(_NO_WORD)
                segments.append(segment - 1)
                offsets.append((0, 0))
            spans = [match.span() for match in WORD.finditer(string)]
            ids += pieces.add(string, spans).tolist()
            segments += [segment] * len(spans)
            offsets += spans

        is_separator = np.array(ids) == _NO_WORD
        words = cls(
            document=document,
            ids=np.array(ids, dtype=np.int64),
            type_ids=np.zeros(len(ids), dtype=np.int64),
            tokens=[_SEPARATOR if number == _NO_WORD else pieces.text(number) for number in ids],
            segment=np.array(segments, dtype=np.int64),
            special=is_separator,
            fixed=is_separator,
            offsets=np.array(offsets, dtype=np.int64).reshape(-1, 2),
            pieces=pieces,
        )
        words = words.with_fixed_parts().cut(max_length or len(ids))
        return words.with_fixed_tail([_NO_WORD], 0, [_FIELDS]) if document.fields else words

    def _inputs(self, keep: np.ndarray, filler: int) -> Iterator[ModelInput]:
        """Yield for each mask the document with its hidden words deleted. `filler` is ignored.

        A mask that keeps every word gives exactly the original strings, white space included.
        """
        is_word = self.ids != _NO_WORD
        in_segment = [is_word & (self.segment == segment) for segment in range(len(self.document.texts))]
        for kept in keep:
            yield self.document.with_segments(self.pieces.join(self.ids[kept & own]) for own in in_segment)
