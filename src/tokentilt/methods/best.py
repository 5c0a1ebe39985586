"""The most faithful ranking that a text allows. Where units are few, each method is set beside it."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokentilt.config.study import Analysis
from tokentilt.core.units import FEW, LARGE
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import all_subsets
from tokentilt.features.base import Features
from tokentilt.methods.base import Method

BEST = "(best ranking)"  # its name beside other methods, none of which can have this one


def tested_fillers(engine: Engine) -> list[str]:
    """Return the fillers with which the deletion tests hide units.

    Large units are only deleted: a sentence of mask tokens is like nothing that a model has seen.
    """
    return ["delete", "mask"] if engine.backend.can_mask and engine.unit not in LARGE else ["delete"]


def top_sizes(count: int, cutoffs: list[float]) -> list[int]:
    """Return how many top units the deletion tests take at each cut-off, for a text of `count` units.

    A cut-off is a share of the units, and is rounded up to whole units.
    """
    # The 1e-9 keeps a floating-point error from rounding a whole number up to the next.
    return [math.ceil(share * count - 1e-9) for share in cutoffs]


class BestRanking(Method):
    """It is found by dynamic programming over all subsets. A text with many units is skipped."""

    top_k: int
    cutoffs: list[float]

    sampling: ClassVar[bool] = False
    shard: ClassVar[int] = 4

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[np.ndarray | None]:
        return [self._best_ranking(engine, text) for text in texts]

    def _best_ranking(self, engine: Engine, text: Features) -> np.ndarray | None:
        """Return scores that rank the text's units in the order with the highest possible faithfulness.

        The model is run on every subset of the units, so return None for a text of more than `FEW` units.
        """
        is_ranked = ~text.special
        count = int(is_ranked.sum())
        if count > FEW:
            return None
        keep = all_subsets(text)
        outputs = sum(engine.masked(text, keep, filler) for filler in tested_fillers(engine))
        sizes = top_sizes(count, self.cutoffs) or [min(self.top_k, count)]
        # For each subset: how many cut-offs of the deletion tests take a top set of its size.
        times_tested = np.bincount(sizes, minlength=count + 1)[keep[:, is_ranked].sum(1)]
        # Up to a constant, a top set adds to faithfulness the output with only it kept, less the output with
        # it deleted. Flipping the order of the subsets gives each one's complement.
        worth = times_tested * (outputs - np.flip(outputs))
        scores = np.zeros(len(text))
        scores[is_ranked] = _ranking_of_most_worth(keep[:, is_ranked], worth)
        return scores

    def passes(self, tokens: int) -> float:
        """Return a text's cost in forward passes: one for each subset, or 0 if it is too long and skipped."""
        return 2.0**tokens if tokens <= FEW else 0


def _ranking_of_most_worth(keep: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """Return a score for each unit, such that the ranking by score has the greatest total `worth`.

    A ranking's total is the sum of `worth` [subsets] over its top 1, top 2, ... units. The best ranking is
    found by dynamic programming. `keep` [subsets, units] lists all subsets, and bit i of a subset's index
    says whether it has unit i.
    """
    subset_count, unit_count = keep.shape
    bits = 1 << np.arange(unit_count)
    best_sum = worth.copy()  # for each subset: the sum along the best order of its members
    last_added = np.zeros(subset_count, dtype=int)  # and the last unit in that order
    for subset in range(1, subset_count):
        members = np.flatnonzero(keep[subset])
        without_each = best_sum[subset - bits[members]]
        best = without_each.argmax()
        last_added[subset] = members[best]
        best_sum[subset] += without_each[best]

    # Walk back from the set of all units. The unit that was added last gets the lowest score.
    scores = np.zeros(unit_count)
    subset = subset_count - 1
    for score in range(1, unit_count + 1):
        scores[last_added[subset]] = score
        subset -= bits[last_added[subset]]
    return scores


def best_ranking(target: str | None, settings: Analysis) -> Method:
    """Return the method that finds the best ranking for the deletion tests of these settings."""
    return BestRanking(target=target, top_k=settings.top_k[0], cutoffs=settings.faithfulness.cutoffs)
