"""Seeds as the replications of a claim about a method: does a bias show under each of them?"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr

from tokentilt.analysis.axes import Axis, thirds
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking, rank
from tokentilt.analysis.places import by_text, paired
from tokentilt.analysis.resampling import LEVEL

# What a method's share of top tokens in a place is compared with.
CHANCE, MODEL = "chance", "model"

_KEY = ["method", "axis", "subset", "category", "against"]


class Replication(NamedTuple):
    shown: int  # seeds in which it shows
    seeds: int
    holds: bool

    def __str__(self) -> str:
        return f"in {self.shown} of {self.seeds} seeds" if self.shown else "only with all seeds pooled"


class BySeed:
    """Each seed's excess of top tokens in each place, over chance and over the model's Shapley values."""

    def __init__(self, rows: list[dict[str, Any]]) -> None:
        columns = [*_KEY, "difference", "error", "independent_n"]
        self._rows = pd.DataFrame(rows, columns=columns).set_index(_KEY).sort_index()

    def replication(
        self, place: Mapping[str, Any], against: str, upward: bool, tried: int = 1
    ) -> Replication:
        """Return whether a bias holds across seeds: it shows in each, or a t-test over them finds it.

        `place` names the method, axis, subset and category. `tried` counts the places that get such a test.
        """
        key = (*(place[name] for name in _KEY[:-1]), against)
        rows = self._rows.loc[[key]] if key in self._rows.index else self._rows[:0]
        if len(rows) < 2:
            return Replication(1, 1, holds=True)
        excess = rows["difference"].to_numpy() * (1 if upward else -1)
        p_values = stdtr(rows["independent_n"] - 1, -excess / rows["error"])
        error = max(excess.std(ddof=1) / np.sqrt(len(excess)), 1e-12)
        over_seeds = stdtr(len(excess) - 1, -excess.mean() / error)
        holds = min(p_values.max(), over_seeds) < LEVEL / tried
        return Replication(int((p_values < LEVEL).sum()), len(rows), bool(holds))


def by_seed(
    panel: Panel, rankings: dict[str, Ranking], axes: dict[str, Axis], top_k: int, shown: list[dict[str, Any]]
) -> BySeed:
    """Measure each seed on its own. `shown` are the distributions' rows, which name the places."""
    rows: list[dict[str, Any]] = []
    if len(panel.seeds) < 2:
        return BySeed(rows)
    subsets = {name: texts for name, texts in panel.subsets().items() if name in {r["subset"] for r in shown}}
    tested = [shown_words(axis, shown) if axis.name == "lexical" else axis for axis in axes.values()]
    for method, ranking in rankings.items():
        credit = ranking.credit(1, top_k)
        comparisons = {CHANCE: (credit, ranking.present)}
        if method in panel.references:
            reference = rank(panel.references[method], panel.text)
            both = ranking.present & reference.present
            comparisons[MODEL] = ((credit - reference.credit(1, top_k)) * both, both)
        for against, (credits, present) in comparisons.items():
            for axis in (*tested, thirds(panel)):
                found = _excess_rows(panel, axis, credits, present, subsets)
                rows += [{"method": method, "against": against, **row} for row in found]
    return BySeed(rows)


def _excess_rows(
    panel: Panel, axis: Axis, credits: np.ndarray, present: np.ndarray, subsets: dict[str, np.ndarray]
) -> Iterator[dict[str, Any]]:
    for credit, explained in zip(credits, present[:, panel.starts], strict=True):
        share, chance = by_text(credit, axis, panel)
        for subset, chosen in subsets.items():
            texts = chosen & explained
            count = len(set(panel.units[texts]))
            if count < 2:
                continue
            means, errors = paired((share - chance)[texts], panel.units[texts])
            for category, mean, error in zip(axis.labels, means, errors, strict=True):
                place = {"axis": axis.name, "subset": subset, "category": category}
                yield place | {"difference": mean, "error": error, "independent_n": count}


def shown_words(axis: Axis, shown: list[dict[str, Any]]) -> Axis:
    """Return the axis of words with all that are not `shown` as one, since a vocabulary can be large."""
    categories = {row["category"] for row in shown if row["axis"] == axis.name}
    kept = [label for label in axis.labels if label in categories]
    number = {label: index for index, label in enumerate(kept)}
    renumbered = np.array([number.get(label, len(kept)) for label in axis.labels])
    return replace(axis, labels=[*kept, "(other words)"], category=renumbered[axis.category])
