"""The ranges of ranks whose tokens an analysis counts: the top k, and ranges such as the second to fifth."""

from collections.abc import Sequence
from typing import NamedTuple


class RankRange(NamedTuple):
    """The ranks from `first` to `last`, counted from 1, and how the tables mark their rows."""

    first: int
    last: int
    top_k: int  # in that column of a table
    axis_suffix: str  # after the name of an axis, such as "_ranks_2_5". A top k has none
    suffix: str  # after the name of a file or a measure, such as "_top_5". The first top k has none

    def in_words(self, unit: str) -> str:
        """Return a name for the counted units, such as "top 5 tokens" or "tokens of ranks 2 to 5"."""
        if self.first == 1:
            return f"top {unit}" if self.last == 1 else f"top {self.last} {unit}s"
        if self.first == self.last:
            return f"{unit} of rank {self.first}"
        return f"{unit}s of ranks {self.first} to {self.last}"


def rank_ranges(top_k: Sequence[int], ranks: Sequence[tuple[int, int]]) -> list[RankRange]:
    """Return the ranges for the settings `top_k` and `ranks`. Verdicts rest on the first."""
    ranges = [RankRange(1, k, k, "", "" if k == top_k[0] else f"_top_{k}") for k in dict.fromkeys(top_k)]
    for first, last in dict.fromkeys(ranks):
        suffix = f"_ranks_{first}_{last}"
        ranges.append(RankRange(first, last, top_k[0], suffix, suffix))
    return ranges
