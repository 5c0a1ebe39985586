"""Whose skew is it? A method's picks beside those of the model's own Shapley values, text by text."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis, thirds
from tokentilt.analysis.panel import Panel
from tokentilt.analysis.picks import Ranking, rank

_ENDS = ("first_token", "last_token")
_MOST_CLASSES = 10


class Source(StrEnum):
    METHOD = "method"
    MODEL = "model"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Place:
    axis: str
    category: str
    unit: str = "token"

    def __str__(self) -> str:
        name = self.category
        if self.axis == "position":
            return f"position {int(name) + 1}" if name.isdigit() else f"the stretch {name} of a text"
        return {
            "sentence": f"sentence {name}",
            "third": f"the {name} third of a text",
            "length": f"the {name} third of a text's {self.unit}s",
            "lexical": f"“{name}”",
            "word_class": name if name == "punctuation" else f"{name}s",
        }.get(self.axis, f"the {name} {self.unit}")


def skew_rows(
    panel: Panel, rankings: dict[str, Ranking], axes: dict[str, Axis], top_k: int
) -> Iterator[dict[str, Any]]:
    if not panel.references:
        return
    levels, subsets = _levels(panel, axes), panel.subsets()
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
            (share, chance), (models_share, models_chance) = (_by_text(c, axis, panel) for c in (own, models))
            lean = models_share - models_chance
            for subset, chosen in subsets.items():
                if not (texts := chosen & compared).any():
                    continue
                columns = {"share": share, "chance": chance, "reference": chance + lean}
                columns["blurred"] = chance + (1 - straying) * lean
                means = {name: values[texts].mean(0) for name, values in columns.items()}
                means |= _paired((share - chance - lean)[texts], panel.units[texts], level)
                yield from _by_place(axis, means, method=method, subset=subset, n=int(texts.sum()))


def models_lean(
    panel: Panel, axes: dict[str, Axis], top_k: int, by_sentence: bool
) -> Iterator[dict[str, Any]]:
    """For each place, the reference's share of picks, and its `difference` from chance with an interval."""
    if not panel.references or (by_sentence and "sentence" not in axes):
        return
    reference = rank(np.fmax.reduce([*panel.references.values()]), panel.text)
    credit = reference.credit(1, top_k).sum(0) / reference.present.sum(0).clip(1)
    texts = reference.present[:, panel.starts].any(0)
    levels = [(axis, level) for axis, level in _levels(panel, axes) if axis.name != "sentence"]
    if by_sentence:
        levels = [(axes["sentence"], rs.LEVEL / len(axes["sentence"].labels))]
    for axis, level in levels:
        share, chance = (part[texts] for part in _by_text(credit, axis, panel))
        means = {"share": share.mean(0), "chance": chance.mean(0)}
        means |= _paired(share - chance, panel.units[texts], level)
        yield from _by_place(axis, means, n=int(texts.sum()))


def _levels(panel: Panel, axes: dict[str, Axis]) -> list[tuple[Axis, float]]:
    """The intervals hold together: each end of a text has a quarter of the level, and the rest share half."""
    inner = [axes["position"], thirds(panel), *([axes["sentence"]] if "sentence" in axes else [])]
    levels = [(axes[name], rs.LEVEL / 4) for name in _ENDS]
    return levels + [(axis, rs.LEVEL / 2 / len(inner) / len(axis.labels)) for axis in inner]


def _by_place(axis: Axis, means: dict[str, np.ndarray], **key: Any) -> Iterator[dict[str, Any]]:
    for index, category in enumerate(axis.labels[: 1 if axis.name in _ENDS else None]):
        yield {
            **key,
            "axis": axis.name,
            "category": category,
            **{name: of[index] for name, of in means.items()},
        }


def _straying(shared: np.ndarray, both: np.ndarray, panel: Panel, top_k: int) -> float:
    """The share of a method's picks that would be random, were that why they differ from the reference's."""
    compared = both[:, panel.starts]
    missed = (compared - np.add.reduceat(shared, panel.starts, axis=1)).sum()
    by_chance = (compared * (1 - top_k / panel.lengths).clip(0)).sum()
    return float(np.clip(missed / by_chance, 0, 1)) if by_chance else 0.0


def _by_text(credit: np.ndarray, axis: Axis, panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The credit [texts, categories], and what random picks would give."""
    spread = (np.add.reduceat(credit, axis.starts) / axis.sizes)[axis.block]
    share, chance = (
        rs.dense(rs.tally(weights, panel.text, axis.category, (len(panel.starts), len(axis.labels))))
        for weights in (credit, spread)
    )
    return share, chance


def _paired(differences: np.ndarray, units: np.ndarray, level: float) -> dict[str, np.ndarray]:
    """Student's interval, with one more text's worth of spread: picks that never differed may yet."""
    mean, codes = differences.mean(0), np.unique(units, return_inverse=True)[1]
    residuals = np.zeros((codes.max() + 1, len(mean)))
    np.add.at(residuals, codes, differences - mean)
    error = np.sqrt((residuals**2).sum(0) + 1) / len(units)
    reach = error * stdtrit(len(residuals) - 1, 1 - level / 2)
    return {"difference": mean, "ci_low": mean - reach, "ci_high": mean + reach}


def whose(rows: pd.DataFrame, cited: Place | None, margin: float, unit: str = "token") -> dict[str, Any]:
    """The scorecard's columns on a skew that shows, from the rows of the skew table that bear on it.

    Noise draws a method's shares from the model's towards chance, as far as `blurred`. That is no skew of
    its own. What lies outside that range is, even where the model leans the other way.
    """
    if rows.empty:
        return {"skew_source": Source.UNKNOWN, "skew_place": str(cited or "")}
    ends = rows[["reference", "blurred"]]
    own = rows["share"] - rows["share"].clip(ends.min(axis=1), ends.max(axis=1))
    excess, spread = rows["share"] - rows["chance"], np.sqrt(rows["chance"] * (1 - rows["chance"]) + 1e-9)

    sizes = _sizes(rows, own, upward=own > 0)
    proven = (sizes["own_skew_low"] > 0) & (sizes["own_skew"] >= margin)
    if proven.any():
        index, source = (sizes["own_skew"] / spread)[proven].idxmax(), Source.METHOD
    else:
        places = (Place(*key, unit) for key in zip(rows["axis"], rows["category"], strict=True))
        there = rows.index[[place == cited for place in places]]
        index = there[0] if len(there) else (excess.abs() / spread).idxmax()
        sizes = _sizes(rows, own, upward=excess >= 0)
        if sizes.at[index, "own_skew"] < abs(excess[index]) / 2:
            source = Source.MODEL
        else:
            source = Source.METHOD if sizes.at[index, "own_skew_low"] > 0 else Source.UNKNOWN
    place = Place(rows.at[index, "axis"], rows.at[index, "category"], unit)
    about = {"skew_source": source, "skew_place": str(place), "own_skew_n": rows.at[index, "n"]}
    return about | sizes.loc[index].to_dict()


def _sizes(rows: pd.DataFrame, own: pd.Series, upward: pd.Series) -> pd.DataFrame:
    """A method's own skew, counted in one direction, with an interval as wide as the paired one."""
    low, high = (own + rows[end] - rows["difference"] for end in ("ci_low", "ci_high"))
    return pd.DataFrame(
        {
            "skew_direction": upward.map({True: "favours", False: "shuns"}),
            "own_skew": own.where(upward, -own),
            "own_skew_low": low.where(upward, -high),
            "own_skew_high": high.where(upward, -low),
        }
    )
