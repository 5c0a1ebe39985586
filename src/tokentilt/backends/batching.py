"""Putting inputs of similar length into batches, within a budget of tokens."""

from collections.abc import Sequence
from itertools import groupby

_FULL_ENOUGH = 0.9  # an input this much shorter than its batch's longest would be mostly padding
_WORTH_FILLING = 0.9  # of the budget. With more room than this, a batch takes even much shorter inputs


def plan_batches(lengths: Sequence[int], budget: int, can_pad: bool = True) -> list[list[int]]:
    """Group inputs of similar length into batches, longest first, and return each batch's indices.

    A batch has at most `budget` tokens, padding included, but always at least one input. If `can_pad` is
    false, all inputs of a batch have the same length.
    """
    batches: list[list[int]] = []
    width = 0  # the length of the longest input in the current batch
    room = 0  # how many more inputs the current batch can take
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    for length, indices in groupby(longest_first, key=lambda index: lengths[index]):
        # These inputs are much shorter than the current batch's, and it is already fairly full.
        wastes_padding = length < _FULL_ENOUGH * width and room * width < _WORTH_FILLING * budget
        if wastes_padding or not can_pad:
            room = 0  # start a new batch
        for index in indices:
            if room == 0:
                batches.append([])
                width = length
                room = max(1, budget // max(1, length))
            batches[-1].append(index)
            room -= 1
    return batches
