"""Splitting bias into the shares of method, model, seed and their interaction."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking
from tokentilt.core.ranks import RankRange

_MOST_CATEGORIES = 64


@dataclass(frozen=True)
class Residuals:
    """One model's picks less what random picks would give: [texts, methods, seeds, categories]."""

    values: np.ndarray
    instances: pd.Index
    methods: pd.Index
    seeds: pd.Index
    labels: list[str]
    units: np.ndarray


def residuals(panel: Panel, rankings: dict[str, Ranking], axis: Axis, ranks: RankRange) -> Residuals | None:
    methods = [method for method in panel.explainers if panel.present(method).any(1).all()]
    if len(axis.labels) > _MOST_CATEGORIES or not methods:
        return None
    texts = np.all([panel.present(method).all(0) for method in methods], axis=0)
    values = np.zeros((texts.sum(), len(methods), len(panel.seeds), len(axis.labels)), dtype=np.float32)
    for index, method in enumerate(methods):
        for seed, credit in enumerate(rankings[method].credit(ranks.first, ranks.last)):
            above_chance = credit - (np.add.reduceat(credit, axis.starts) / axis.sizes)[axis.block]
            values[:, index, seed] = rs.tally(
                above_chance, panel.text, axis.category, (len(texts), len(axis.labels))
            )[texts]
    names = (pd.Index(panel.instances[texts]), pd.Index(methods), pd.Index(panel.seeds))
    return Residuals(values, *names, axis.labels, panel.units[texts])


def split(models: list[Residuals]) -> list[dict[str, Any]]:
    """A nested analysis of variance of the squared distance from chance. Empty if models do not compare.

    Each sum of squares is taken between different units only, which removes sampling noise.
    """
    common = [
        reduce(pd.Index.intersection, (getattr(m, name) for m in models))
        for name in ("instances", "methods", "seeds")
    ]
    if any(model.labels != models[0].labels for model in models) or not all(map(len, common)):
        return []
    taken = [
        m.values[
            np.ix_(
                *(
                    own.get_indexer(kept)
                    for own, kept in zip((m.instances, m.methods, m.seeds), common, strict=True)
                )
            )
        ]
        for m in models
    ]
    units = np.unique(models[0].units[models[0].instances.get_indexer(common[0])], return_inverse=True)[1]
    sizes = np.bincount(units)
    if len(sizes) < 2:
        return []
    cells = np.zeros(
        (len(sizes), len(models), *taken[0].shape[1:])
    )  # units, models, methods, seeds, categories
    np.add.at(cells, units, np.stack(taken, 1))

    def mean(*axes: int) -> np.ndarray:
        return cells.mean(axes, keepdims=True)

    shared = mean(1, 2, 3)
    effects = {
        "shared": shared,
        "method": mean(1, 3) - shared,
        "model": mean(2, 3) - shared,
        "seed": mean(2) - mean(2, 3),
    }
    effects["interaction"] = cells - sum(effects.values())
    text_pairs = sizes.sum() ** 2 - (sizes**2).sum()
    squares = {
        source: max(0.0, float((effect.sum(0) ** 2 - (effect**2).sum(0)).sum(-1).mean() / text_pairs))
        for source, effect in effects.items()
    }
    total = sum(squares.values())
    levels = {"method": len(common[1]), "model": len(models), "seed": len(common[2])}
    return [
        {
            "source": source,
            "share": square / total if total > 1e-12 and levels.get(source, 2) > 1 else np.nan,
            "sum_of_squares": square,
            "n": len(units),
        }
        for source, square in squares.items()
    ]
