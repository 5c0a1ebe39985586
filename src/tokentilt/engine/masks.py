"""A request to the engine: copies of one text, each with some of it hidden."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from tokentilt.models.tokens import Block, Tokens

T = TypeVar("T")

MOST_CELLS = 2**18  # rows times their length that are held at once, however many a method asks for


@dataclass(frozen=True, eq=False)
class Masked:
    """Its rows of ids are made a few at a time, as the engine comes to them."""

    text: Tokens
    keep: np.ndarray  # [rows, tokens]
    filler: int
    mask_special: bool = False

    def __len__(self) -> int:
        return len(self.keep)

    def parts(self) -> Iterator[Self]:
        rows = max(1, MOST_CELLS // max(1, len(self.text)))
        return (replace(self, keep=self.keep[start : start + rows]) for start in range(0, len(self), rows))

    def blocks(self) -> Iterator[Block]:
        text = self.text
        staying = text.fixed if self.mask_special else text.special
        return (
            (np.where(part.keep | staying, text.ids, self.filler), text.type_ids) for part in self.parts()
        )


def all_but_one(length: int) -> np.ndarray:
    """Rows that each hide one token, and a last that hides none. They are views of a single line."""
    line = np.arange(2 * length) != length
    return np.lib.stride_tricks.sliding_window_view(line, length)[::-1]


def all_subsets(text: Tokens) -> np.ndarray:
    """Row r keeps the i-th of the text's own tokens where bit i of r is set."""
    places = np.flatnonzero(~text.special)
    keep = np.ones((2 ** len(places), len(text)), dtype=bool)
    keep[:, places] = np.arange(len(keep))[:, None] >> np.arange(len(places)) & 1
    return keep


def in_groups(items: Iterable[T], size: Callable[[T], float], most: float = MOST_CELLS) -> Iterator[list[T]]:
    """The items in order. A group ends once its sizes add up to `most`."""
    group, total = [], 0.0
    for item in items:
        group.append(item)
        if (total := total + size(item)) >= most:
            yield group
            group, total = [], 0
    if group:
        yield group
