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
    """Yield the rows of the `skew` table, which compares each method's picks with the reference's.

    There is a row for each method, class and place, such as the first token or the last third. It has the
    share of top tokens there for the method (`share`), for random picks (`chance`) and for the model's
    Shapley values (`reference`). `blurred` is what the reference's share would be with the method's amount of
    noise.

    Where the labels are random, single words are compared too: those in `shown`, the rows of `distributions`.
    """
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
        # A token's credit is its part of a text's top-k picks, which add up to 1 for each text.
        credits = [ranking.credit(1, top_k) * both for ranking in (rankings[method], reference)]
        own, models = (credit.sum(0) / both.sum(0).clip(1) for credit in credits)
        straying = _straying(np.minimum(*credits), both, panel, top_k)
        compared = both.any(0)[panel.starts]
        for axis, level in levels:
            (share, chance), (models_share, models_chance) = (by_text(c, axis, panel) for c in (own, models))
            lean = models_share - models_chance  # the model's own excess over chance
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
    """Yield a row for each method, seed and place, with the share of top tokens there and its excess.

    The excess over chance is the column `difference`. The reference gets rows as if it were a method. The
    places are sentences with `by_sentence`, and otherwise a text's ends, positions and thirds. The intervals
    are corrected for the number of places and seeds.
    """
    if by_sentence and "sentence" not in axes:
        return
    levels = [(axis, level) for axis, level in _levels(panel, axes) if axis.name != "sentence"]
    if by_sentence:
        levels = [(axes["sentence"], rs.LEVEL / len(axes["sentence"].labels))]
    scores = {method: panel.scores[method] for method in panel.explainers}
    if panel.references:
        # Each method has the same reference on its own texts, and NaN elsewhere. `fmax` merges them.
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
    """Return each axis of position with the significance level for one of its places.

    This is a Bonferroni correction. The first and the last token each get a quarter of the overall level, and
    the places on the other axes share the remaining half.
    """
    inner = [
        axes["position"],
        thirds(panel),
        *(axes[name] for name in ("sentence", "distance") if name in axes),
    ]
    levels = [(axes[name], rs.LEVEL / 4) for name in _ENDS]
    return levels + [(axis, rs.LEVEL / 2 / len(inner) / len(axis.labels)) for axis in inner]


def _by_place(axis: Axis, means: dict[str, np.ndarray], **key: Any) -> Iterator[dict[str, Any]]:
    """Yield a table row for each category of an axis, such as each third of a text.

    `means` has, by column name, an array with a value for each category. `key` is copied into every row. The
    axes of the first and the last token yield only that token, and not their category for all other tokens.
    """
    for index, category in enumerate(axis.labels[: 1 if axis.name in _ENDS else None]):
        yield {
            **key,
            "axis": axis.name,
            "category": category,
            **{name: of[index] for name, of in means.items()},
        }


def _straying(shared: np.ndarray, both: np.ndarray, panel: Panel, top_k: int) -> float:
    """Estimate which share of a method's picks is random, if it differs from the reference only by noise.

    That is how much of the reference's picks the method misses, divided by how much random picks would miss.
    `shared` [seeds, tokens] is the overlap of the two's top-k picks, which adds up to 1 in a text where they
    agree. `both` masks the tokens that both scored.
    """
    compared = both[:, panel.starts]
    missed = (compared - np.add.reduceat(shared, panel.starts, axis=1)).sum()
    by_chance = (compared * (1 - top_k / panel.lengths).clip(0)).sum()
    return float(np.clip(missed / by_chance, 0, 1)) if by_chance else 0.0


def _paired(differences: np.ndarray, units: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Return the mean of per-text `differences` [texts, categories], with Student's interval at `level`.

    `units` numbers each text's group, and a group counts once. `at_most` is the upper end of the uncorrected
    95% interval.
    """
    mean, error = paired(differences, units)
    reach, plain_reach = (error * stdtrit(len(set(units)) - 1, 1 - one / 2) for one in (level, rs.LEVEL))
    return {
        "difference": mean,
        "ci_low": mean - reach,
        "ci_high": mean + reach,
        "at_most": mean + plain_reach,
    }


def whose(rows: pd.DataFrame, cited: Place | None, margin: float, unit: str, seeds: BySeed) -> dict[str, Any]:
    """Return the scorecard's columns on whether a bias that was found is the method's or the model's.

    `rows` are the method's rows of the skew table, and `cited` is the place that the test of bias named, if
    any. Noise can move a method's share of top tokens in a place from the model's share (`reference`) towards
    chance, as far as `blurred`. Only what lies outside that range is the method's own skew, even where the
    model leans the other way.

    A place with a clear own skew of at least `margin`, which holds across `seeds`, makes the bias the
    method's. Otherwise the cited place decides. `skew_row` in the result is the row of the deciding place.
    """
    if rows.empty:
        return {"skew_source": Source.UNKNOWN} | (_place_columns(cited) if cited else {})
    ends = rows[["reference", "blurred"]]
    own = rows["share"] - rows["share"].clip(ends.min(axis=1), ends.max(axis=1))
    excess = rows["share"] - rows["chance"]
    # The standard deviation of one random pick, which makes large and small places comparable.
    spread = np.sqrt(rows["chance"] * (1 - rows["chance"]) + 1e-9)
    places = pd.Series(
        [Place(*key, unit) for key in zip(rows["axis"], rows["category"], strict=True)], rows.index
    )

    sizes = _sizes(rows, own, upward=own > 0)
    is_proven = (sizes["own_skew_low"] > 0) & (sizes["own_skew"] >= margin)
    # Rounded, so that the processor's rounding does not choose between places that are equally strong.
    proven = (
        (sizes["own_skew"] / spread)[is_proven].round(9).sort_values(ascending=False, kind="stable").index
    )
    # The strongest place is tested alone. The others are corrected for how many places are tried.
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
        # Judge the cited place, or without one the place that is furthest from chance.
        there = rows.index[places == cited]
        index = there[0] if len(there) else (excess.abs() / spread).idxmax()
        sizes = _sizes(rows, own, upward=excess >= 0)
        # The bias is the model's if the method adds less than half of it.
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
    """Return the scorecard's columns that name a place in a text: in words, and as an axis and a category."""
    return {"skew_place": str(place), "skew_axis": place.axis, "skew_category": place.category}


def _sizes(rows: pd.DataFrame, own: pd.Series, upward: pd.Series) -> pd.DataFrame:
    """Return the size, interval and direction of a method's own skew, for each of `rows` of the skew table.

    `own` is the share of top tokens that the model's bias does not explain. Where `upward` is false, signs
    are flipped, so that a positive size means that the method avoids the place. The interval is that of the
    row's `difference` from the reference, moved to lie around `own`.
    """
    low, high = (own + rows[end] - rows["difference"] for end in ("ci_low", "ci_high"))
    return pd.DataFrame(
        {
            "skew_direction": upward.map({True: "favours", False: "shuns"}),
            "own_skew": own.where(upward, -own),
            "own_skew_low": low.where(upward, -high),
            "own_skew_high": high.where(upward, -low),
        }
    )
