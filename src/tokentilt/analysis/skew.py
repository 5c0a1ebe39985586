"""Whose skew is it? A method's picks beside those of the model's own Shapley values, text by text."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis, thirds
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking, rank
from tokentilt.analysis.places import Place, by_text, paired
from tokentilt.analysis.seeds import MODEL, BySeed, shown_words
from tokentilt.methods.reference import REFERENCE

_ENDS = ("first_token", "last_token")
_MOST_CLASSES = 10


class Source(StrEnum):
    METHOD = "method"
    MODEL = "model"
    UNKNOWN = "unknown"


def skew_rows(
    panel: Panel, rankings: dict[str, Ranking], axes: dict[str, Axis], top_k: int, shown: list[dict[str, Any]]
) -> Iterator[dict[str, Any]]:
    """Yield a row for each method and place. With random labels, the `shown` words are places too."""
    if not panel.references:
        return
    levels = _levels(panel, axes)
    subsets = panel.subsets()
    if panel.design == "artificial" and "lexical" in axes:
        words = shown_words(axes["lexical"], shown)
        levels.append((words, rs.LEVEL / len(words.labels)))
    if len(subsets) > 1 + _MOST_CLASSES:
        subsets = {"all": subsets["all"]}
    for method, scores in panel.references.items():
        reference = rank(scores, panel.text)
        both = rankings[method].present & reference.present
        credits = [ranking.credit(1, top_k) * both for ranking in (rankings[method], reference)]
        own, models = (credit.sum(0) / both.sum(0).clip(1) for credit in credits)
        straying = _straying(np.minimum(*credits), both, panel, top_k)
        compared = both.any(0)[panel.starts]
        for axis, level in levels:
            (share, chance), (models_share, models_chance) = (by_text(c, axis, panel) for c in (own, models))
            lean = models_share - models_chance
            for subset, chosen in subsets.items():
                if not (texts := chosen & compared).any():
                    continue
                columns = {"share": share, "chance": chance, "reference": chance + lean}
                columns["blurred"] = chance + (1 - straying) * lean
                means = {name: values[texts].mean(0) for name, values in columns.items()}
                means |= _paired((share - chance - lean)[texts], panel.units[texts], level)
                counts = {"n": int(texts.sum()), "independent_n": len(set(panel.units[texts]))}
                yield from _by_place(axis, means, method=method, subset=subset, **counts)


def leans(panel: Panel, axes: dict[str, Axis], top_k: int, by_sentence: bool) -> Iterator[dict[str, Any]]:
    """Yield each place's share of top tokens, and its `difference` from chance, under each seed.

    There are rows for each method and for the reference. The intervals hold over all places and seeds.
    """
    if by_sentence and "sentence" not in axes:
        return
    levels = [(axis, level) for axis, level in _levels(panel, axes) if axis.name != "sentence"]
    if by_sentence:
        levels = [(axes["sentence"], rs.LEVEL / len(axes["sentence"].labels))]
    scores = {method: panel.scores[method] for method in panel.explainers}
    if panel.references:
        scores[REFERENCE] = np.fmax.reduce([*panel.references.values()])
    for method, of_method in scores.items():
        ranking = rank(of_method, panel.text)
        for seed, credit, present in zip(panel.seeds, ranking.credit(1, top_k), ranking.present, strict=True):
            texts = present[panel.starts]
            count = len(set(panel.units[texts]))
            for axis, level in levels if count else ():
                share, chance = (part[texts] for part in by_text(credit, axis, panel))
                means = {"share": share.mean(0), "chance": chance.mean(0)}
                means |= _paired(share - chance, panel.units[texts], level / len(panel.seeds))
                yield from _by_place(axis, means, method=method, seed=seed, unit=panel.unit_kind, n=count)


def _levels(panel: Panel, axes: dict[str, Axis]) -> list[tuple[Axis, float]]:
    """Return each axis with the level of its intervals, so that all of them hold together.

    Each end of a text has a quarter of the whole level, and the other axes share half.
    """
    inner = [axes["position"], thirds(panel), *([axes["sentence"]] if "sentence" in axes else [])]
    levels = [(axes[name], rs.LEVEL / 4) for name in _ENDS]
    return levels + [(axis, rs.LEVEL / 2 / len(inner) / len(axis.labels)) for axis in inner]


def _by_place(axis: Axis, means: dict[str, np.ndarray], **key: Any) -> Iterator[dict[str, Any]]:
    """Yield a row for each place on an axis, with the columns of `key` and that place's `means`."""
    for index, category in enumerate(axis.labels[: 1 if axis.name in _ENDS else None]):
        yield {
            **key,
            "axis": axis.name,
            "category": category,
            **{name: of[index] for name, of in means.items()},
        }


def _straying(shared: np.ndarray, both: np.ndarray, panel: Panel, top_k: int) -> float:
    """Return the share of a method's top tokens that is random, if noise alone parts it from the model's."""
    compared = both[:, panel.starts]
    missed = (compared - np.add.reduceat(shared, panel.starts, axis=1)).sum()
    by_chance = (compared * (1 - top_k / panel.lengths).clip(0)).sum()
    return float(np.clip(missed / by_chance, 0, 1)) if by_chance else 0.0


def _paired(differences: np.ndarray, units: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Return Student's interval at this level, and as `at_most` the upper end of the plain 95% one."""
    mean, error = paired(differences, units)
    reach, plain_reach = (error * stdtrit(len(set(units)) - 1, 1 - one / 2) for one in (level, rs.LEVEL))
    return {
        "difference": mean,
        "ci_low": mean - reach,
        "ci_high": mean + reach,
        "at_most": mean + plain_reach,
    }


def whose(rows: pd.DataFrame, cited: Place | None, margin: float, unit: str, seeds: BySeed) -> dict[str, Any]:
    """Return the scorecard's columns on a skew that shows, from the rows of the skew table that bear on it.

    Noise draws a method's shares from the model's towards chance, as far as `blurred`. That is no skew of
    its own. What lies outside that range is, even where the model leans the other way, if it holds across
    seeds. `skew_row` is the row of the place that is named.
    """
    if rows.empty:
        return {"skew_source": Source.UNKNOWN} | (_place_columns(cited) if cited else {})
    ends = rows[["reference", "blurred"]]
    own = rows["share"] - rows["share"].clip(ends.min(axis=1), ends.max(axis=1))
    excess = rows["share"] - rows["chance"]
    spread = np.sqrt(rows["chance"] * (1 - rows["chance"]) + 1e-9)
    places = pd.Series(
        [Place(*key, unit) for key in zip(rows["axis"], rows["category"], strict=True)], rows.index
    )

    sizes = _sizes(rows, own, upward=own > 0)
    is_proven = (sizes["own_skew_low"] > 0) & (sizes["own_skew"] >= margin)
    proven = (sizes["own_skew"] / spread)[is_proven].sort_values(ascending=False, kind="stable").index
    replications = {
        index: seeds.replication(rows.loc[index], MODEL, own[index] > 0, len(proven) if order else 1)
        for order, index in enumerate(proven)
    }
    columns: dict[str, Any] = {}
    if holding := [index for index, replication in replications.items() if replication.holds]:
        index = holding[0]
        source = Source.METHOD
    else:
        for first in proven[:1]:
            claim = f"{sizes.at[first, 'skew_direction']} {places[first]} more than the model does"
            columns["in_some_seeds"] = f"{claim} {replications[first]}"
        there = rows.index[places == cited]
        index = there[0] if len(there) else (excess.abs() / spread).idxmax()
        sizes = _sizes(rows, own, upward=excess >= 0)
        if sizes.at[index, "own_skew"] < abs(excess[index]) / 2:
            source = Source.MODEL
        elif sizes.at[index, "own_skew_low"] > 0 and index not in replications:
            source = Source.METHOD
        else:
            source = Source.UNKNOWN
    columns |= {"skew_source": source, "own_skew_n": rows.at[index, "n"]} | _place_columns(places[index])
    columns["own_skew_independent_n"] = rows.at[index, "independent_n"]
    return columns | sizes.loc[index].to_dict() | {"skew_row": rows.loc[index]}


def _place_columns(place: Place) -> dict[str, str]:
    """Return the scorecard's columns that name a place: in words, and as the `skew` table does."""
    return {"skew_place": str(place), "skew_axis": place.axis, "skew_category": place.category}


def _sizes(rows: pd.DataFrame, own: pd.Series, upward: pd.Series) -> pd.DataFrame:
    """Return a method's excess position bias in one direction, with an interval as wide as the paired one."""
    low, high = (own + rows[end] - rows["difference"] for end in ("ci_low", "ci_high"))
    return pd.DataFrame(
        {
            "skew_direction": upward.map({True: "favours", False: "shuns"}),
            "own_skew": own.where(upward, -own),
            "own_skew_low": low.where(upward, -high),
            "own_skew_high": high.where(upward, -low),
        }
    )
