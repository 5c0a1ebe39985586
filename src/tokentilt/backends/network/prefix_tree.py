"""Rows that begin alike, as one tree of tokens, so that a causal model computes each beginning once.

The tree is walked depth first, in passes of a bounded number of tokens. All that a later token can attend to
lies on the path to the token before it, so only that one path is kept between two passes.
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
    """The tokens that the model gets at once. Its keys are the `kept` ones, and then its own tokens."""

    kept: np.ndarray  # indices among the keys of the pass before it
    rows: np.ndarray  # the row of each of its tokens,
    places: np.ndarray  # and the place in that row
    visible: np.ndarray  # [tokens, keys]


def passes(rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int) -> Iterator[Pass]:
    """Yield the passes, of at most `size` tokens each, that compute all rows.

    Each row shares at most `most_shared` tokens with the one before it. Sorted rows share the most.
    """
    path = np.empty(0, dtype=int)  # the keys of the tokens that lead to the latest one
    for stretches in _stretches_by_pass(rows, most_shared, size):
        kept = path[: stretches[0].start]
        visible, path = _visibility(stretches, len(kept))
        owners = np.concatenate([np.full(stop - start, row) for row, start, stop in stretches])
        places = np.concatenate([np.arange(start, stop) for _, start, stop in stretches])
        yield Pass(kept, owners, places, visible)


def _visibility(stretches: Sequence[Stretch], kept_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return which keys each token of a pass can see [tokens, keys], and the path to its last token."""
    token_count = sum(stop - start for _, start, stop in stretches)
    visible = np.zeros((token_count, kept_count + token_count), dtype=bool)
    path = np.arange(kept_count)
    done = 0
    for _, start, stop in stretches:
        length = stop - start
        own_keys = kept_count + done + np.arange(length)
        own_rows = visible[done : done + length]
        own_rows[:, path[:start]] = True
        own_rows[:, own_keys] = np.tri(length, dtype=bool)
        path = np.concatenate([path[:start], own_keys])
        done += length
    return visible, path


def _stretches_by_pass(
    rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int
) -> Iterator[list[Stretch]]:
    """Yield the stretches of each pass: `size` of the tokens that rows do not share with the row before."""
    stretches = []
    room = size
    previous = rows[0][:0]
    for index, (row, most) in enumerate(zip(rows, most_shared, strict=True)):
        most = min(most, len(previous))
        is_shared = row[:most] == previous[:most]
        start = int(is_shared.cumprod().sum())
        while start < len(row):
            stop = min(len(row), start + room)
            stretches.append(Stretch(index, start, stop))
            room -= stop - start
            start = stop
            if not room:
                yield stretches
                stretches = []
                room = size
        previous = row
    if stretches:
        yield stretches
