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
        """Yield copies of this object that each hold a slice of its masks, to bound the memory they need."""
        rows = max(1, MOST_CELLS // max(1, len(self.text)))
        if 0 < len(self) <= rows:
            yield self
            return
        for start in range(0, len(self), rows):
            yield replace(self, keep=self.keep[start : start + rows])

    def render(self) -> Rendering:
        """Return the model inputs for the text under each of the masks."""
        return self.text.render(self.keep, self.filler, self.mask_special)


def all_but_one(length: int) -> np.ndarray:
    """Return masks [length + 1, length]: row i hides only unit i, and the last row hides nothing.

    The rows are read-only views of one array, so their memory grows only linearly with `length`.
    """
    line = np.arange(2 * length) != length
    return np.lib.stride_tricks.sliding_window_view(line, length)[::-1]


def all_subsets(text: Features) -> np.ndarray:
    """Return masks [2**n, units], one for each subset of the text's n explained units.

    Row r keeps the i-th explained unit if bit i of r is set. So the first row hides all of them, and the last
    hides none. Special units, such as boundary tokens, are always kept.
    """
    places = np.flatnonzero(~text.special)
    keep = np.ones((2 ** len(places), len(text)), dtype=bool)
    keep[:, places] = np.arange(len(keep))[:, None] >> np.arange(len(places)) & 1
    return keep
