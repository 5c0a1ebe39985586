"""Rows that begin alike, as one tree of tokens, so that a causal model computes each beginning once.

The tree is walked depth first, in passes of a bounded number of tokens. All that a later token can attend to
lies on the way to the token before it, so only that one way is kept between two passes.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Stretch(NamedTuple):
    """Tokens of one row that follow each other."""

    row: int
    start: int
    stop: int


class Pass(NamedTuple):
    """Its keys are the `kept` ones of the pass before it, and then its own tokens."""

    kept: np.ndarray
    rows: np.ndarray  # the row of each of its tokens,
    places: np.ndarray  # and the place in that row
    visible: np.ndarray  # [tokens, keys]


def passes(rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int) -> Iterator[Pass]:
    """Each row shares at most `most_shared` tokens with the one before it. Sorted rows share the most."""
    way = np.empty(0, dtype=int)  # the keys of the tokens that lead to the latest one
    for stretches in _in_passes(rows, most_shared, size):
        kept, count = way[: stretches[0].start], sum(stop - start for _, start, stop in stretches)
        way, visible, done = np.arange(len(kept)), np.zeros((count, len(kept) + count), dtype=bool), 0
        for _, start, stop in stretches:
            own = np.arange(done, done + stop - start)
            block = visible[done : done + len(own)]
            block[:, way[:start]] = True
            block[:, len(kept) + own] = np.tri(len(own), dtype=bool)
            way, done = np.concatenate([way[:start], len(kept) + own]), done + len(own)
        owners = np.concatenate([np.full(stop - start, row) for row, start, stop in stretches])
        yield Pass(
            kept, owners, np.concatenate([np.arange(start, stop) for _, start, stop in stretches]), visible
        )


def _in_passes(rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int) -> Iterator[list[Stretch]]:
    stretches, room, before = [], size, rows[0][:0]
    for number, (row, most) in enumerate(zip(rows, most_shared, strict=True)):
        most = min(most, len(before))
        start = int((row[:most] == before[:most]).cumprod().sum())
        while start < len(row):
            stop = min(len(row), start + room)
            stretches.append(Stretch(number, start, stop))
            start, room = stop, room - (stop - start)
            if not room:
                yield stretches
                stretches, room = [], size
        before = row
    if stretches:
        yield stretches
