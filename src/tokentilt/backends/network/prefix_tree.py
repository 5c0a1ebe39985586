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


def common_length(first: np.ndarray, second: np.ndarray) -> int:
    """Return the length of the prefix that two rows of token ids have in common."""
    shorter = min(len(first), len(second))
    return int((first[:shorter] == second[:shorter]).cumprod().sum())


def passes(
    rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int, cached: int = 0
) -> Iterator[Pass]:
    """Split rows of token ids into forward passes of at most `size` tokens, skipping repeated prefixes.

    A row reuses the cached keys of the prefix that it has in common with the previous row, but of at most
    `most_shared[row]` tokens. So sorted rows save the most. The first `cached` tokens of the first row are
    in the cache from the start.
    """
    path = np.arange(cached)  # indices of the attention keys of the latest row's tokens so far
    for stretches in _stretches_by_pass(rows, most_shared, size, cached):
        kept = path[: stretches[0].start]  # the cached keys that this pass continues from
        visible, path = _visibility(stretches, len(kept))
        owners = np.concatenate([np.full(stop - start, row) for row, start, stop in stretches])
        places = np.concatenate([np.arange(start, stop) for _, start, stop in stretches])
        yield Pass(kept, owners, places, visible)


def _visibility(stretches: Sequence[Stretch], kept_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return one pass's attention mask [tokens, keys], and the key indices that its last token can see.

    Each stretch is a run of tokens (row, start, stop). The keys are `kept_count` cached ones, and then the
    pass's own tokens. A token sees the keys of its row's prefix, and its own stretch up to itself.
    """
    token_count = sum(stop - start for _, start, stop in stretches)
    visible = np.zeros((token_count, kept_count + token_count), dtype=bool)
    path = np.arange(kept_count)  # the keys of the current row's tokens, by position
    done = 0  # tokens of this pass so far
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
    rows: Sequence[np.ndarray], most_shared: Sequence[int], size: int, cached: int
) -> Iterator[list[Stretch]]:
    """Yield, for each forward pass, the runs of tokens (row, start, stop) that it computes.

    A pass has `size` tokens, and the last may have fewer. The prefix that a row has in common with the
    previous row is skipped, up to `most_shared[row]` tokens.
    """
    stretches = []
    room = size
    previous = rows[0][:cached]
    for index, (row, most) in enumerate(zip(rows, most_shared, strict=True)):
        start = common_length(row[:most], previous)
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
