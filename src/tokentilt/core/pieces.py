"""Pieces of strings, and the string that any of them spell once the others are deleted."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokentilt.core.texts import WORD

_EDGE = 40  # characters of a piece, which are enough to tell whether it would fuse with its neighbour


class _Piece(NamedTuple):
    string: str
    start: int
    end: int
    before: str  # the white space on each side
    after: str
    first: bool  # in its string
    last: bool


_NONE = _Piece("", 0, 0, "", "", True, True)


class Pieces:
    """Each piece has a number of its own, and two are neighbours exactly if their numbers are."""

    def __init__(self, first_number: int = 0) -> None:
        self._pieces = [_NONE] * first_number

    def add(self, string: str, spans: Iterable[Sequence[int]]) -> np.ndarray:
        """Number the pieces of a string, which has only white space beside them."""
        edges = [(0, 0), *spans, (len(string), len(string))]
        gaps = [string[left[1] : right[0]] for left, right in pairwise(edges)]
        numbers = len(self._pieces) + np.arange(len(gaps) - 1)
        self._pieces += [
            _Piece(string, start, end, gaps[index], gaps[index + 1], index == 0, index == len(numbers) - 1)
            for index, (start, end) in enumerate(edges[1:-1])
        ]
        self._pieces.append(_NONE)
        return numbers

    def text(self, number: int) -> str:
        piece = self._pieces[number]
        return piece.string[piece.start : piece.end]

    def join(self, numbers: np.ndarray) -> str:
        """All of a string's pieces, in order, give that very string."""
        if not len(numbers):
            return ""
        breaks = np.flatnonzero(numbers[1:] != numbers[:-1] + 1)
        firsts = [numbers[0], *numbers[breaks + 1].tolist()]
        lasts = [*numbers[breaks].tolist(), numbers[-1]]
        parts, left = [], None
        for first, last in zip(firsts, lasts, strict=True):
            opening, closing = self._pieces[first], self._pieces[last]
            parts.append(_gap(left, opening) if left else opening.before * opening.first)
            parts.append(opening.string[opening.start : closing.end])
            left = closing
        return "".join(parts) + closing.after * closing.last


def _gap(left: _Piece, right: _Piece) -> str:
    """What goes between two pieces that were not neighbours. A line break stays, and no two words fuse."""
    if left.after or right.before:
        return left.after if "\n" in left.after else right.before or left.after
    ending = WORD.findall(left.string[max(left.start, left.end - _EDGE) : left.end])[-1:]
    opening = WORD.findall(right.string[right.start : min(right.end, right.start + _EDGE)])[:1]
    joined = "".join(ending + opening)
    spaced = (left.last or right.first) and joined.isascii()
    return " " if spaced or WORD.findall(joined) != ending + opening else ""
