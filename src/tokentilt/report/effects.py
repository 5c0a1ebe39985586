"""An explanation's effect: what removing its top units did, and how strong its colours may be."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.analysis.examples import PAIR_MARK, Outcome, surfaces
from tokentilt.analysis.rates import Rate
from tokentilt.core.units import LARGE
from tokentilt.methods import METHODS
from tokentilt.methods.base import Perturbation
from tokentilt.readers.rows import has, unit_of
from tokentilt.report.templating import listing, number, percent, shorten

# The smallest effect that gets the full colour.
_LARGE_IN_PROBABILITY = 0.1
_LARGE_IN_LOGITS = 1.0
_LARGE_OF_RANGE = 0.1  # of the range of a model's scores
_LARGE_OF_SCORE = 1e-3  # of the score itself, where there is no range
_CONFIRMED = 0.01  # the p-value of a fall in a rate
_LONGEST_WORD = 60  # characters
_SPAN_STAYS = " Its own words stay in place."
_OUTPUTS = {  # by task
    "answer": "the answer's log-probability",
    "answer span": "the answer's probability",
    "entity": "the entity's probability",
}


class Removal(NamedTuple):
    """A sentence on what removing the top units did. It lists the `names` between its two parts."""

    opening: str
    names: list[str]
    closing: str

    def __str__(self) -> str:
        return self.opening + (listing(self.names) if self.names else "") + self.closing


def removal_of(rows: pd.DataFrame, whole: Outcome, settings: Mapping[str, Any]) -> Removal | None:
    """Return the sentence on the removal in one explanation's `rows`, or None if none was tried.

    `whole` is the outcome with nothing removed, and `settings` are the method's.
    """
    if not has(rows, "removed"):
        return None
    unit = unit_of(rows) if unit_of(rows) in LARGE else "word"
    count, names = _names(rows, unit)
    if not names:
        return Removal(f"No {unit} has a score above 0, so none was removed.", [], "")
    without = rows.iloc[0].dropna()
    which = f"{unit}{'s' if len(names) > 1 else ''} " if unit in LARGE else ""
    if "replies" in without:
        return Removal(f"Without {which}", names, _in_replies(without, str(whole.target)))
    outputs = [whole.probability, without.get("probability_without", math.nan)]
    are_probabilities = settings.get("head") != "identity" and all(0 <= output <= 1 for output in outputs)
    spelled: Callable[[float], str] = percent if are_probabilities else number
    change = f"goes from {spelled(outputs[0])} to {spelled(outputs[1])}"
    if "predicted_without" not in without:
        what = _OUTPUTS.get(settings.get("task", ""), "the output")
        # A word or a sentence may contain the explained span, which is never removed.
        may_hold_span = has(rows, "text_instance") and unit_of(rows) != "token"
        return Removal(f"Without {which}", names, f" {what} {change}.{_SPAN_STAYS if may_hold_span else ''}")
    predicted = str(without["predicted_without"])
    says = f"says {predicted} ({spelled(without['predicted_probability_without'])})"
    if whole.target not in (whole.predicted, predicted):
        says += f", and {whole.target} {change}"
    if predicted != whole.predicted:
        return Removal(f"Without {which}", names, f" it {says}.")
    top = f"{count} {unit}s" if count > 1 else unit
    return Removal(
        f"Removing its top {top} does not change the prediction: without {which}", names, f" it still {says}."
    )


def _in_replies(row: pd.Series, target: str) -> str:
    """Return how many fresh replies have the explained class without the removed units, and with them."""
    count = int(row["replies"])
    before, after = (
        Rate(round(row[name] * count), count) for name in ("probability_with", "probability_without")
    )
    chance = "" if before.p_above(after) <= _CONFIRMED else " That is no clear fall."
    without = f"it says {target} in {after.hits} of {count} fresh replies"
    return f" {without}. On the whole text, it does in {before.hits} of {count}.{chance}"


def _names(rows: pd.DataFrame, unit: str) -> tuple[int, list[str]]:
    """Return how many words or larger units were removed, and their names in the text's order.

    A larger unit goes by its number. A word that the text has several times is told apart from its copies.
    """
    is_removed = rows["removed"].isin([True, "True"])
    if unit in LARGE:
        return int(is_removed.sum()), [str(place + 1) for place in np.flatnonzero(is_removed)]
    spellings = surfaces(rows).groupby(rows["word"]).sum().str.removeprefix(PAIR_MARK).str.strip()
    removed = is_removed.groupby(rows["word"]).any()
    names = []
    for word, spelling in spellings[removed].items():
        copies = removed[spellings == spelling]
        name = f"“{shorten(spelling, _LONGEST_WORD)}”"
        if len(copies) > 1:
            which = "every" if copies.all() else f"the {_ordinal(copies.index.get_loc(word) + 1)}"
            name = f"{which} {name}"
        names.append(name)
    return int(removed.sum()), list(dict.fromkeys(names))


def _ordinal(place: int) -> str:
    """Return a place as in "1st" or "12th"."""
    ending = "th" if 11 <= place % 100 <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"{place}{ending}"


def intensity(rows: pd.DataFrame, settings: Mapping[str, Any], output_range: float) -> float:
    """Return the strength, from 0 to 1, of the strongest colour in one explanation's `rows`.

    It falls with the effect. A method that hides units states its effects in its scores. For another, the
    effect is what removing its top units did, and without that the strength is 1. `output_range` is how far
    the outputs of the shown texts lie apart, which is the yardstick for a model that gives plain scores.
    """
    if not {"method", "head"} <= settings.keys():  # scores from elsewhere, on an unknown scale
        return 1
    first = rows.iloc[0]
    if issubclass(METHODS.get(settings["method"], object), Perturbation):
        effect = rows["score"].abs().max()
        scale = settings["output"]
    elif has(rows, "probability_without"):
        effect = abs(first["probability"] - first["probability_without"])
        scale = "probability"
    else:
        return 1
    if settings.get("task") == "answer":
        large = _LARGE_IN_LOGITS
    elif settings["head"] == "identity":
        large = max(_LARGE_OF_RANGE * output_range, _LARGE_OF_SCORE * abs(first["probability"]))
    else:
        is_probability = scale == "probability" or settings["head"] == "rate"
        large = _LARGE_IN_PROBABILITY if is_probability else _LARGE_IN_LOGITS
    return float(effect / large) if effect < large else 1


def output_range(rows: pd.DataFrame) -> float:
    """Return how far the explained outputs in these rows lie apart, with any after a removal."""
    outputs = rows.reindex(columns=["probability", "probability_without"]).astype(float)
    return float(np.nan_to_num(outputs.max().max() - outputs.min().min()))
