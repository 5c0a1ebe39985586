"""Pieces of strings, such as words or sentences, and the string that is left once some are deleted."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokentilt.core.texts import WORD

_EDGE = 40  # characters of a piece, which are enough to tell whether it would fuse with its neighbour


class _Piece(NamedTuple):
    string: str  # the whole string that it is part of
    start: int
    end: int
    before: str  # the white space on each side
    after: str
    is_first: bool  # in its string
    is_last: bool
    line: int = 0  # counts the lines that have pieces
    indentation: str = ""  # of its line


# Takes up a number between two strings, so that their pieces are never neighbours.
_SPACER = _Piece("", 0, 0, "", "", True, True)


class Pieces:
    """The pieces of some strings. Each has a number, and two are neighbours exactly if their numbers are."""

    def __init__(self, first_number: int = 0) -> None:
        """Start with no pieces. The first piece that is added gets the number `first_number`."""
        self._pieces = [_SPACER] * first_number  # indexed by number; spacers fill the unused numbers

    def add(self, string: str, spans: Iterable[Sequence[int]]) -> np.ndarray:
        """Add the pieces of a string, such as its words, and return the number that each piece gets.

        `spans` has each piece's start and end, in order. The rest of the string must be white space. Each
        piece is stored with its line and the white space around it, so that `join` can rebuild the string.
        """
        edges = [(0, 0), *spans, (len(string), len(string))]
        gaps = [string[left[1] : right[0]] for left, right in pairwise(edges)]
        numbers = len(self._pieces) + np.arange(len(gaps) - 1)
        line = 0
        indentation = gaps[0] if "\n" in string else ""  # a space before a single line is no indentation
        for index, (start, end) in enumerate(edges[1:-1]):
            before, after = gaps[index : index + 2]
            if index and "\n" in before:
                line += 1
                indentation = before.rpartition("\n")[2]
            is_last = index == len(numbers) - 1
            self._pieces.append(
                _Piece(string, start, end, before, after, index == 0, is_last, line, indentation)
            )
        self._pieces.append(_SPACER)  # so the next string's first piece is no neighbour of this one's last
        return numbers

    def text(self, number: int) -> str:
        """Return the characters of the piece with this number, without the white space beside it."""
        piece = self._pieces[number]
        return piece.string[piece.start : piece.end]

    def join(self, numbers: np.ndarray) -> str:
        """Return the string made of the pieces (such as words) with these numbers, in the order given.

        The original white space is kept where possible, so all of a string's pieces, in order, give back
        exactly that string.
        """
        if not len(numbers):
            return ""
        # Split the numbers into consecutive runs. Each run is copied as one slice of its original string.
        breaks = np.flatnonzero(numbers[1:] != numbers[:-1] + 1)
        firsts = [int(numbers[0]), *numbers[breaks + 1].tolist()]
        lasts = [*numbers[breaks].tolist(), int(numbers[-1])]
        is_in_order = firsts == sorted(firsts)
        opening = self._pieces[firsts[0]]
        parts = [opening.before if opening.is_first else opening.indentation]
        for run, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
            if run:
                parts.append(self._gap(lasts[run - 1], first, is_in_order))
            opening = self._pieces[first]
            parts.append(opening.string[opening.start : self._pieces[last].end])
        closing = self._pieces[lasts[-1]]
        if closing.is_last:
            parts.append(closing.after)
        return "".join(parts)

    def _gap(self, left_number: int, right_number: int, is_in_order: bool) -> str:
        """Return the white space to put between two pieces (such as words) that were not neighbours.

        `is_in_order` says that pieces were only deleted, and not shuffled. If the two then come from
        different lines of one string, the result is the gap between them that had the most line breaks,
        followed by the indentation of the right piece's line.
        """
        left = self._pieces[left_number]
        right = self._pieces[right_number]
        if not is_in_order or left.string is not right.string or left.line == right.line:
            return _space_between(left, right)
        gaps = [piece.after for piece in self._pieces[left_number:right_number]]
        widest = max(gaps, key=lambda gap: gap.count("\n"))
        return widest[: widest.rindex("\n") + 1] + right.indentation


def _space_between(left: _Piece, right: _Piece) -> str:
    """Return the white space to put between two pieces (such as words) that become neighbours.

    White space that either piece had on that side is reused, and a line break after `left` is preferred. If
    there was none, return one space where the pieces would otherwise merge into one word, or where ASCII text
    meets the end or start of its original string. Otherwise return "".
    """
    if "\n" in left.after:
        return left.after
    if left.after or right.before:
        return right.before or left.after
    last_word = WORD.findall(left.string[max(left.start, left.end - _EDGE) : left.end])[-1:]
    first_word = WORD.findall(right.string[right.start : min(right.end, right.start + _EDGE)])[:1]
    joined = "".join(last_word + first_word)
    is_ascii_at_string_edge = (left.is_last or right.is_first) and joined.isascii()
    return " " if is_ascii_at_string_edge or WORD.findall(joined) != last_word + first_word else ""
