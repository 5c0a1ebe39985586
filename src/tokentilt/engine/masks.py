"""A request to the engine: copies of one text, each with some of its units hidden."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tokentilt.features.base import Features, Rendering

MOST_CELLS = 2**18  # rows times their length that are held at once, however many a method asks for


@dataclass(frozen=True, eq=False)
class Masked:
    text: Features
    keep: np.ndarray  # [rows, units]
    filler: int
    mask_special: bool = False

    def __len__(self) -> int:
        return len(self.keep)

    def parts(self) -> Iterator[Self]:
        """Yield the request a few rows at a time, so that memory does not grow with their number."""
        rows = max(1, MOST_CELLS // max(1, len(self.text)))
        if 0 < len(self) <= rows:
            yield self
            return
        for start in range(0, len(self), rows):
            yield replace(self, keep=self.keep[start : start + rows])

    def render(self) -> Rendering:
        return self.text.render(self.keep, self.filler, self.mask_special)


def all_but_one(length: int) -> np.ndarray:
    """Return masks that each hide one unit, and a last that hides none. They are views of a single line."""
    line = np.arange(2 * length) != length
    return np.lib.stride_tricks.sliding_window_view(line, length)[::-1]


def all_subsets(text: Features) -> np.ndarray:
    """Return a mask for each subset of the units. Row r keeps the i-th unit where bit i of r is set."""
    places = np.flatnonzero(~text.special)
    keep = np.ones((2 ** len(places), len(text)), dtype=bool)
    keep[:, places] = np.arange(len(keep))[:, None] >> np.arange(len(places)) & 1
    return keep
