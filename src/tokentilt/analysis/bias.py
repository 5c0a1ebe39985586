"""The bias table of one panel, and the distributions behind it."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from typing import Any

import numpy as np

from tokentilt.analysis import bias_statistics
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.bias_statistics import Aggregate, Estimate, Rotations
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking
from tokentilt.config.study import Analysis

Row = dict[str, Any]

_DISTANCES = ("value", "chance", "excess", "ci_low", "ci_high", "detectable")
_SHOWN = 24  # on an axis of many word types, the distribution keeps those furthest above chance
_PAPER_CATEGORIES = 100  # the paper's test assumes a few equally likely categories
# Among many classes, a smaller one can hardly be significant: no p-value is below 2 ** (1 - texts).
_FEW_CLASSES, _SMALLEST_CLASS = 20, 20


def bias_rows(
    panel: Panel, rankings: dict[str, Ranking], axes: dict[str, Axis], settings: Analysis
) -> tuple[list[Row], list[Row]]:
    """Rows of the bias table and of the distributions table."""
    scale = 1 / np.sqrt(np.log(2)) if settings.js_base == "2" else 1
    bias, distributions = [], []
    for first, last, top_k, suffix, _ in settings.rank_ranges:
        credits = {method: ranking.credit(first, last) for method, ranking in rankings.items()}
        for axis in axes.values():
            key = {"dataset": panel.dataset, "model": panel.model, "axis": axis.name + suffix, "top_k": top_k}
            for row, found in _along(panel, axis, credits, last - first + 1, settings):
                scaled = {name: row[name] * scale for name in _DISTANCES if name in row}
                bias.append({**key, "js_base": settings.js_base, **row, **scaled})
                if found:
                    named = {**key, "method": row["method"], "subset": row["subset"]}
                    distributions += [{**named, **part} for part in _distribution(axis, found)]
    return bias, distributions


def _along(
    panel: Panel, axis: Axis, credits: dict[str, np.ndarray], picks: int, settings: Analysis
) -> Iterator[tuple[Row, Aggregate | None]]:
    unit, draws = panel.units[panel.text], settings.resamples
    subsets = {name: texts[panel.text] for name, texts in _subsets(panel).items()}
    for method, credit in credits.items():
        rotations = Rotations(axis, credit.sum(0), unit)
        for subset, chosen in subsets.items():
            texts = _texts(panel, credit * chosen)
            key = {"method": method, "subset": subset, "n": texts}
            found = bias_statistics.aggregate(
                rotations, chosen, settings.baseline == "uniform", draws, subset == "all"
            )
            power = (
                {"detectable": found.detectable, "detectable_share": found.detectable_share} if found else {}
            )
            yield {**key, "metric": "agg", **asdict(found.estimate if found else Estimate()), **power}, found
            between_seeds = _consistency(axis, credit * chosen, unit, texts * picks, draws)
            yield {**key, "metric": "cons", **between_seeds}, None
    for (subset, chosen), (members, judged) in product(subsets.items(), _comparisons(panel)):
        for row in _attribution(panel, axis, credits, members, judged, chosen, draws):
            yield {"subset": subset, "metric": "attr", **row}, None


def _subsets(panel: Panel) -> dict[str, np.ndarray]:
    """All texts, and each class that gets rows of its own."""
    subsets = panel.subsets()
    if len(subsets) - 1 <= _FEW_CLASSES:
        return subsets
    return {name: texts for name, texts in subsets.items() if name == "all" or texts.sum() >= _SMALLEST_CLASS}


def _texts(panel: Panel, credit: np.ndarray) -> int:
    return int(np.count_nonzero(np.add.reduceat(credit.sum(0), panel.starts)))


def _consistency(axis: Axis, credit: np.ndarray, unit: np.ndarray, picks: int, draws: int) -> Row:
    credit = credit[credit.any(1)]
    if len(credit) < 2:
        return asdict(Estimate())
    (estimate,) = bias_statistics.compare(
        credit, axis.category, unit, [bias_statistics.all_pairs(len(credit))], draws
    )
    row = asdict(estimate)
    if 1 < len(axis.labels) <= _PAPER_CATEGORIES and not axis.name.endswith("_token"):
        null = bias_statistics.paper_null(len(credit), picks, len(axis.labels))
        row |= {
            "paper_p_value": np.mean(null >= estimate.value),
            "paper_effect_size": estimate.value / null.mean(),
        }
    return row


def _comparisons(panel: Panel) -> Iterator[tuple[list[str], list[str]]]:
    """Methods to compare, and those of them that get a row. A control is in no other method's mean."""
    usable = [method for method in panel.explainers if panel.present(method).any()]
    yield usable, usable
    for method in panel.scores:
        if method not in usable:
            yield [*usable, method], [method]


def _attribution(
    panel: Panel,
    axis: Axis,
    credits: dict[str, np.ndarray],
    members: list[str],
    judged: list[str],
    chosen: np.ndarray,
    draws: int,
) -> list[Row]:
    """Bias-attr, on the texts that all the members explain."""
    found, texts = [Estimate()] * len(judged), 0
    if len(members) > 1:
        common = np.all([panel.present(method).any(0) for method in members], axis=0)[panel.text] & chosen
        credit = np.stack([credits[method].sum(0) * common for method in members])
        seeds = np.stack([panel.present(method).sum(0) for method in members])[:, panel.text]
        credit *= seeds.max(0) / seeds.clip(1)  # so that a method with fewer seeds weighs the same
        if texts := _texts(panel, credit):
            pairs = bias_statistics.all_pairs(len(members))
            wanted = [[pair for pair in pairs if members.index(method) in pair] for method in judged]
            found = bias_statistics.compare(credit, axis.category, panel.units[panel.text], wanted, draws)
    return [{"method": method, "n": texts, **asdict(one)} for method, one in zip(judged, found, strict=True)]


def _distribution(axis: Axis, found: Aggregate) -> list[Row]:
    shown = np.arange(len(axis.labels))
    if axis.name == "lexical" and len(shown) > _SHOWN:
        shown = np.argsort(found.chance - found.share, kind="stable")[:_SHOWN]
    columns = {
        "share": found.share,
        "chance": found.chance,
        "chance_low": found.band[0],
        "chance_high": found.band[1],
    }
    return [
        {"category": axis.labels[i], **{name: values[i] for name, values in columns.items()}} for i in shown
    ]
