"""What an audit's work costs in forward passes. It goes by what each method declares, and reads no clock."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tokentilt.analysis.choice import TESTED
from tokentilt.core.texts import PROBE
from tokentilt.methods.base import Method, Perturbation
from tokentilt.methods.best import BestRanking
from tokentilt.run import deletion

NATURAL = "data"
SHUFFLED = NATURAL + PROBE
RERUNS = 4  # natural texts that a sampling method explains twice
PASSES_OF_AN_ANSWER = 8  # the least that writing one counts as
_LARGEST_EXPONENT = 30


class Step(NamedTuple):
    """Bringing one method to `count` texts of a dataset."""

    dataset: str
    method: str
    count: int  # type: ignore[assignment]


Work = Mapping[tuple[str, str], int]  # the texts that are done, by dataset and method


def after(work: Work, steps: Iterable[Step]) -> Work:
    """Return the work that is done once these steps are taken too."""
    done = dict(work)
    for dataset, method, count in steps:
        done[dataset, method] = max(count, done.get((dataset, method), 0))
    return done


@dataclass(frozen=True)
class Costs:
    """The forward passes of any amount of work on an audit's texts."""

    methods: Mapping[str, Method]  # the candidates, the reference and the best ranking
    sizes: np.ndarray  # of each text, in units
    tested: int = TESTED  # the most texts on which faithfulness is measured
    fillers: int = 1  # the ways in which the tests hide a unit, before the held-out test
    writing: float = 0  # the passes that one answer counts as; 0 for a model that writes none
    rounds: bool = False  # whether the model is in half precision, so that every method is run again
    is_rough: bool = False  # whether the model is noisy, or gives only verdicts
    # For plug-ins that declare no passes: what one text counts as, where that was timed.
    timed: Mapping[str, float] = field(default_factory=dict)
    _passes: dict[str, np.ndarray] = field(default_factory=dict, init=False)  # by method, for each text

    def most(self, name: str) -> int:
        """Return the most texts that a method can get: all of them, or the method's own `instances`."""
        return min(len(self.sizes), self.methods[name].instances or len(self.sizes))

    def of(self, steps: Iterable[Step], work: Work) -> float:
        """Return the passes that these steps add to the `work` that is done."""
        return self.total(after(work, steps)) - self.total(work)

    def total(self, work: Work) -> float:
        """Return the passes of all this work, with its faithfulness tests and any answers."""
        return sum(
            self._of_dataset(dataset, {name: count for (own, name), count in work.items() if own == dataset})
            for dataset in (NATURAL, SHUFFLED)
        )

    def _of_dataset(self, dataset: str, counts: Mapping[str, int]) -> float:
        """Return the passes with which each method explains its count of a dataset's texts, and is tested.

        A text of n units has only 2**n masks under each filler, and a repeated one comes from the cache.
        """
        masks = np.zeros(len(self.sizes))
        others = np.zeros(len(self.sizes))
        counts = {name: min(count, self.most(name)) for name, count in counts.items()}
        for name, count in counts.items():
            method = self.methods[name]
            passes = masks if isinstance(method, Perturbation | BestRanking) else others
            passes[:count] += self._passes_of(name)[:count]
            if dataset == NATURAL and (method.sampling or self.rounds):
                passes[: min(count, RERUNS)] += self._passes_of(name)[: min(count, RERUNS)]
        started = max(counts.values(), default=0)
        others[:started] += self.writing
        if dataset == NATURAL:
            for count in (*counts.values(), started):  # the last is the random ranking that all tests share
                masks[: min(count, self.tested)] += self.fillers * deletion.PASSES
                others[: min(count, self.tested)] += deletion.HELD_OUT_PASSES
        distinct_masks = self.fillers * np.exp2(self.sizes.clip(max=_LARGEST_EXPONENT))
        return float(np.minimum(masks, distinct_masks).sum() + others.sum())

    def _passes_of(self, name: str) -> np.ndarray:
        """Return the passes with which a method explains each text."""
        if name not in self._passes:
            method = self.methods[name]
            passes = method.passes_if_rough if self.is_rough else method.passes
            by_size = {size: self.timed.get(name, passes(size)) for size in set(self.sizes.tolist())}
            self._passes[name] = np.array([by_size[size] for size in self.sizes.tolist()], dtype=float)
        return self._passes[name]
