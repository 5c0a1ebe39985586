"""Faithfulness, and agreement with marked rationales, each beside what a random ranking gets."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking
from tokentilt.readers.rows import has
from tokentilt.store import evidence

Row = dict[str, Any]

TOP_IS_MARKED = "top_is_marked"
_SHARE = (0, 1)


def beside_chance(
    values: np.ndarray,
    chance: np.ndarray,
    units: np.ndarray,
    draws: int,
    bounds: tuple[float, float] | None = None,
    level: float = rs.LEVEL,
) -> Row:
    value, low, high = rs.mean_interval(values, units, draws, bounds, level)
    excess, excess_low, excess_high = rs.mean_interval(values - chance, units, draws, level=level)
    return {
        "value": value,
        "ci_low": low,
        "ci_high": high,
        "chance": value - excess,
        "excess": excess,
        "excess_low": excess_low,
        "excess_high": excess_high,
    }


def faithfulness_rows(panel: Panel, tests: pd.DataFrame, draws: int) -> Iterator[Row]:
    """`tests` is the evidence on this panel."""
    own = tests[tests["metric"].isin([*evidence.DELETED, evidence.LDS])].dropna(subset=["value", "chance"])
    for (method, metric), part in own.groupby(["method", "metric"]):
        units = panel.units[pd.Index(panel.instances).get_indexer(part["instance"])]
        summary = beside_chance(part["value"].to_numpy(), part["chance"].to_numpy(), units, draws)
        yield {"method": method, "metric": metric, "n": part["instance"].nunique(), **summary}


def _marked(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Whether each token is in the rationale, and how many of each text's are."""
    marked = (
        panel.tokens["rationale"].to_numpy(float, na_value=0)
        if has(panel.tokens, "rationale")
        else 0 * panel.text
    )
    return marked, np.add.reduceat(marked, panel.starts).astype(int)


def rationale_rows(panel: Panel, rankings: dict[str, Ranking], draws: int) -> Iterator[Row]:
    """AUPRC; token F1 and IOU of as many top tokens as the rationale has; and if the top one is in it."""
    marked, sizes = _marked(panel)
    if not sizes.any():
        return
    chance = np.array([_random_ranking(int(n), int(k)) for n, k in zip(panel.lengths, sizes, strict=True)]).T
    for method, ranking in rankings.items():
        count = np.where(panel.present(method) & (sizes > 0), sizes, np.nan)
        hits = np.add.reduceat(ranking.within(1, sizes[panel.text]) * marked, panel.starts, axis=1)
        precision = np.stack([_precision_at(high, marked, panel) for high in ranking.high])
        area = np.add.reduceat(precision * marked, panel.starts, axis=1) / count
        found = {"auprc": area, "token_f1": hits / count, "iou": hits / (2 * count - hits)}
        top = np.add.reduceat(ranking.credit(1, 1) * marked, panel.starts, axis=1)
        found[TOP_IS_MARKED] = np.where(np.isnan(count), np.nan, top)
        for (metric, values), by_chance in zip(found.items(), [*chance, sizes / panel.lengths], strict=True):
            texts = int(np.isfinite(count).any(0).sum())
            yield {
                "method": method,
                "metric": metric,
                "n": texts,
                **beside_chance(values, by_chance, panel.units, draws, _SHARE),
            }


def _precision_at(high: np.ndarray, marked: np.ndarray, panel: Panel) -> np.ndarray:
    """The precision of taking each token, with its ties and all above them."""
    start = panel.starts[panel.text]
    found = np.cumsum(np.bincount(start + high, marked, len(marked) + 1))
    return (found[start + high] - found[start]) / high


@cache
def _random_ranking(tokens: int, marked: int) -> tuple[float, float, float]:
    if marked in (0, tokens):
        return 1.0, 1.0, 1.0
    harmonic = np.sum(1 / np.arange(1, tokens + 1))
    area = (marked - 1 + (tokens - marked) * harmonic / tokens) / (tokens - 1)
    hits = np.arange(marked + 1)
    return (
        area,
        marked / tokens,
        float(hypergeom.pmf(hits, tokens, marked, marked) @ (hits / (2 * marked - hits))),
    )


def cue_rows(panel: Panel, rankings: dict[str, Ranking], position: Axis, draws: int) -> Iterator[Row]:
    """How often the top token is the planted cue, by where the cue stands."""
    marked, sizes = _marked(panel)
    if panel.design != "cue" or not sizes.any():
        return
    place = np.maximum.reduceat(np.where(marked > 0, position.category, -1), panel.starts)
    places = {"all": place >= 0} | {
        position.labels[index]: place == index for index in np.unique(place[place >= 0])
    }
    for method, ranking in rankings.items():
        hits = np.add.reduceat(ranking.credit(1, 1) * marked, panel.starts, axis=1)
        for label, texts in places.items():
            counted = panel.present(method) & texts
            summary = beside_chance(
                np.where(counted, hits, np.nan), sizes / panel.lengths, panel.units, draws, _SHARE
            )
            count = int(counted.any(0).sum())
            yield {"method": method, "cue_position": label, "n": count, **summary}
