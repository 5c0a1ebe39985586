"""The ranking with the most gain that a text allows. Where units are few, each method is set beside it."""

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
    """How the deletion tests hide units. A sentence of mask tokens is like nothing that a model has seen."""
    return ["delete", "mask"] if engine.backend.can_mask and engine.unit not in LARGE else ["delete"]


def top_sizes(count: int, cutoffs: list[float]) -> list[int]:
    """How many of a text's `count` units are its top ones, at each cut-off of the deletion tests."""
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
        """Return scores whose order has the highest faithfulness, or None for a text with too many units."""
        if len(text) > FEW:
            return None
        keep = all_subsets(text)
        outputs = sum(engine.masked(text, keep, filler) for filler in tested_fillers(engine))
        sizes = top_sizes(len(text), self.cutoffs) or [min(self.top_k, len(text))]
        times_tested = np.bincount(sizes, minlength=len(text) + 1)[keep.sum(1)]
        # Up to a constant, a top set adds its output alone, less the output without it.
        gains = times_tested * (outputs - np.flip(outputs))
        bits, last_added = 1 << np.arange(len(text)), np.zeros(len(keep), dtype=int)
        for subset in range(1, len(keep)):
            members = np.flatnonzero(keep[subset])
            last_added[subset] = members[gains[subset - bits[members]].argmax()]
            gains[subset] += gains[subset - bits[last_added[subset]]]
        scores, subset = np.zeros(len(text)), len(keep) - 1
        for score in range(1, len(text) + 1):
            scores[last_added[subset]] = score
            subset -= bits[last_added[subset]]
        return scores

    def passes(self, tokens: int) -> float:
        return 2.0**tokens if tokens <= FEW else 0


def best_ranking(target: str | None, settings: Analysis) -> Method:
    return BestRanking(target=target, top_k=settings.top_k[0], cutoffs=settings.faithfulness.cutoffs)
