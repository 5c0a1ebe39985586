"""Putting inputs of similar length into batches, within a budget of tokens."""

from collections.abc import Sequence
from itertools import groupby

_FULL_ENOUGH = 0.9  # an input this much shorter than its batch's longest would be mostly padding
_WORTH_FILLING = 0.75  # of the budget. With more room than this, a batch takes even much shorter inputs


def plan_batches(lengths: Sequence[int], budget: int, can_pad: bool = True) -> list[list[int]]:
    """Return the indices of each batch's inputs, longest first. A batch has one input at least."""
    batches: list[list[int]] = []
    width = 0  # of the last batch
    room = 0  # inputs that it can still take
    longest_first = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    for length, indices in groupby(longest_first, key=lambda index: lengths[index]):
        wastes_padding = length < _FULL_ENOUGH * width and room * width < _WORTH_FILLING * budget
        if wastes_padding or not can_pad:
            room = 0
        for index in indices:
            if room == 0:
                batches.append([])
                width = length
                room = max(1, budget // max(1, length))
            batches[-1].append(index)
            room -= 1
    return batches
