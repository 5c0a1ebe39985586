"""How alike two methods rank a text. Agreement describes methods; it is no measure of their quality."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.panel import CONTROL, Panel
from tokentilt.analysis.picks import rank
from tokentilt.core.ranks import RankRange

CORRELATIONS = ("kendall_tau", "spearman", "pearson", "weighted_tau")
CAVEAT = (
    "Agreement is no measure of quality: methods can agree and both be wrong, or differ and both be right."
)

# One is an approximation of the other, so their agreement says nothing about explanations.
_RELATED = (
    {"int_grad_x_input", "grad_shap", "quick_int_grad"},
    {"kernel_shap", "quick_shap"},
    {"deeplift", "deep_shap"},
    {"vanilla_grad", "smooth_grad"},
)
_ATTENTION = {"attention", "attention_rollout", "attention_flow"}
_MOST_SIGNS = 30_000_000


def relation(first: str, second: str) -> str:
    """The kind of pair that two algorithms make, which decides the mean that it belongs to."""
    pair = {first, second}
    if CONTROL in pair:
        return "control"
    if len(pair) == 1 or any(pair <= family for family in (*_RELATED, _ATTENTION)):
        return "related"
    if "attention_flow" in pair:
        return "against_flow"
    return "against_attention" if pair & _ATTENTION else "between_methods"


class _Ranked:
    """Texts of one length under one method, with what every comparison needs."""

    def __init__(self, scores: np.ndarray, ranges: Sequence[RankRange]) -> None:
        self.scores = scores
        self.signs = (scores[:, :, None] > scores[:, None]).astype(np.int8) - (
            scores[:, :, None] < scores[:, None]
        )
        self.untied = np.abs(self.signs).sum(-1, dtype=np.int32)
        self.ranks = self.signs.sum(-1, dtype=np.int32) / 2  # mid-ranks, centred
        self.centred = scores - scores.mean(1, keepdims=True)
        texts, length = scores.shape
        ranking = rank(scores.reshape(1, -1), np.repeat(np.arange(texts), length))
        self.picked = [ranking.within(ranks.first, ranks.last).reshape(texts, -1) for ranks in ranges]


def _measures(a: _Ranked, b: _Ranked) -> np.ndarray:
    """[measures, texts], NaN where a text has one token or either method gives all the same score."""
    concordance = (a.signs * b.signs).sum(-1, dtype=np.int32)

    def tau(weights: np.ndarray | float) -> np.ndarray:
        return (weights * concordance).sum(1) / np.sqrt(
            (weights * a.untied).sum(1) * (weights * b.untied).sum(1)
        )

    def weighted_tau(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return tau(1 / (1 + np.lexsort((-second, -first)).argsort(1)))  # scipy's hyperbolic weights

    def cosine(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return (x * y).sum(1) / (np.linalg.norm(x, axis=1) * np.linalg.norm(y, axis=1))

    with np.errstate(invalid="ignore", divide="ignore"):
        values = [
            tau(1.0),
            cosine(a.ranks, b.ranks),
            cosine(a.centred, b.centred),
            (weighted_tau(a.scores, b.scores) + weighted_tau(b.scores, a.scores)) / 2,
            *((own * other).sum(1) / own.sum(1) for own, other in zip(a.picked, b.picked, strict=True)),
        ]
    return np.where(np.isnan(values[0]), np.nan, values)


def agreement_rows(
    panel: Panel,
    ranges: Sequence[RankRange],
    draws: int,
    attempted: dict[str, np.ndarray],
    reruns_alone: bool = False,
) -> list[dict[str, Any]]:
    """One row for each pair and measure. A method paired with itself is its agreement with a re-run.

    `attempted` [seeds, texts] tells where a method has rows, so that scores which are not finite count
    as undefined. Beside the correlations, each of the `ranges` has a measure of how far its tokens overlap.
    """
    overlaps = {f"overlap{ranks.suffix}" if ranks.suffix else "top_k_overlap": ranks for ranks in ranges}
    measures = [*CORRELATIONS, *overlaps]
    series = {(method, False): scores for method, scores in panel.scores.items()}
    series |= {(method, True): scores for method, scores in panel.reruns.items()}
    pairs = [((a, False), (b, False)) for a, b in combinations(panel.scores, 2) if not reruns_alone]
    pairs += [((method, False), (method, True)) for method in panel.reruns]
    series = {name: scores for name, scores in series.items() if any(name in pair for pair in pairs)}
    values = np.full((len(pairs), len(measures), len(panel.seeds), len(panel.starts)), np.nan)
    for length in np.unique(panel.lengths) if pairs else ():
        texts = np.flatnonzero(panel.lengths == length)
        seed, text = (index.ravel() for index in np.meshgrid(range(len(panel.seeds)), texts, indexing="ij"))
        size = max(1, _MOST_SIGNS // (len(series) * int(length) ** 2))
        for start in range(0, len(text), size):
            own_seed, own_text = seed[start : start + size], text[start : start + size]
            places = (own_seed[:, None], panel.starts[own_text, None] + np.arange(length))
            ranked = {
                name: _Ranked(s[places], ranges)
                for name, s in series.items()
                if not np.isnan(s[places]).all()
            }
            for index, (first, second) in enumerate(pairs):
                if first in ranked and second in ranked:
                    values[index][:, own_seed, own_text] = _measures(ranked[first], ranked[second])

    rows = []
    for ((a, _), (b, rerun)), by_measure in zip(pairs, values, strict=True):
        both = ~np.isnan(panel.reruns[a][:, panel.starts]) if rerun else attempted[a] & attempted[b]
        for measure, found in zip(measures, by_measure, strict=True):
            defined = ~np.isnan(found)
            value, low, high = rs.mean_interval(
                found, panel.units, draws, (0, 1) if measure in overlaps else (-1, 1)
            )
            by_seed = [row[kept].mean() for row, kept in zip(found, defined, strict=True) if kept.any()]
            chance = 0.0
            if measure in overlaps and defined.any():
                picked = np.minimum(panel.lengths, overlaps[measure].last) - overlaps[measure].first + 1
                chance = np.broadcast_to(picked / panel.lengths, found.shape)[defined].mean()
            rows.append(
                {
                    "dataset": panel.dataset,
                    "model": panel.model,
                    "method_a": a,
                    "method_b": b,
                    "measure": measure,
                    "value": value,
                    "ci_low": low,
                    "ci_high": high,
                    "n": int(defined.sum()),
                    "undefined": int((both & ~defined).sum()),
                    "chance": chance,
                    "seed_sd": np.std(by_seed, ddof=1) if len(by_seed) > 1 else np.nan,
                    "by_seed": by_seed,
                    "pair": "stability" if rerun else relation(panel.algorithms[a], panel.algorithms[b]),
                }
            )
    return rows


def agreement_means(cells: pd.DataFrame, pair_tasks: set[str]) -> pd.DataFrame:
    """The means of Neely et al.'s section 5, by model and by task type, from Kendall tau cells.

    `cells` has dataset, model, method_a, method_b and value; `pair` is derived where it is missing.
    """
    if "pair" not in cells:
        cells = cells.assign(
            pair=[relation(a, b) for a, b in zip(cells["method_a"], cells["method_b"], strict=True)]
        )
    cells = cells.assign(task=np.where(cells["dataset"].isin(pair_tasks), "pair", "single"))
    kinds = {kind: [kind] for kind in ("between_methods", "against_attention", "against_flow")}
    kinds["all"] = ["between_methods", "against_attention"]
    rows = []
    for model in ("all", *sorted(set(cells["model"]))):
        for task in ("all", "single", "pair"):
            scope = cells[
                ((cells["model"] == model) | (model == "all")) & ((cells["task"] == task) | (task == "all"))
            ]
            for name, included in kinds.items():
                chosen = scope[scope["pair"].isin(included) & scope["value"].notna()]
                if len(chosen):
                    failed = sorted(
                        {
                            part
                            for cell in chosen.get("failed_checks", ())
                            for part in cell.split("; ")
                            if part
                        }
                    )
                    rows.append(
                        (model, task, name, chosen["value"].mean(), 0.0, len(chosen), "; ".join(failed))
                    )
    return pd.DataFrame(rows, columns=["model", "task", "pairs", "value", "chance", "n", "failed_checks"])
