"""The diagnostic of the model's own position bias, in texts whose parts stand in random order."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tokentilt.analysis.places import Place
from tokentilt.analysis.verdicts import ENOUGH
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Subject
from tokentilt.diagnostics.shares import at_most
from tokentilt.methods.reference import REFERENCE

_IN_VARIED_ORDER = "If place should not matter, train it on texts in varied order."
_ALREADY_VARIED = (
    "Its training texts already stand in random order, so more such training would not remove it. When you "
    "read its explanations, expect such places to be favoured, whatever the method."
)


class Position(Diagnostic):
    """Only the model's Shapley values can show the fault, and they are expensive.

    A method that passed the faithfulness tests stands in for them as long as it favours no place either.
    """

    kind = "position"
    is_on_demand = True

    def measure(self, subject: Subject, count: int) -> Iterable[Row]:
        return subject.reference(count)

    def conclude(self, measured: Measured) -> Conclusion:
        if measured.leans is None:
            reason = "No texts in random order were explained."
            return base.not_run(reason, "Set `shuffle: words` for this dataset." if measured.is_study else "")
        by_method = dict(list(measured.leans.groupby("method")))
        if REFERENCE in by_method and (finding := _lean(by_method[REFERENCE], measured)):
            is_natural = measured.setup.design == "natural"
            return base.found([finding], _IN_VARIED_ORDER if is_natural else _ALREADY_VARIED)
        witnesses = [name for name in (REFERENCE, measured.faithful_method) if name in by_method]
        if not witnesses:
            return base.not_run("No faithful method has explained texts in random order.")
        witness = min(witnesses, key=lambda name: _upper_bound(by_method[name]))
        places = by_method[witness]
        count = int(places["n"].max())
        unit = measured.setup.unit
        source = "its Shapley values" if witness == REFERENCE else witness
        if measured.skew_is_traced_to_model or (witness != REFERENCE and (places["ci_low"] > 0).any()):
            return base.undecided(
                "There are signs that it leans on a place, but they could be chance.", count
            )
        if not (limit := _upper_bound(places)) <= ENOUGH:
            reason = (
                f"On {count} independent texts in random order, a place may still hold its most important "
                f"{unit} up to {at_most(limit)} points more often than chance. "
                f"To rule the fault out, that must be {at_most(ENOUGH)} or less."
            )
            return base.undecided(reason, count)
        reason = (
            f"No place holds its most important {unit} over {at_most(limit)} points more often than chance "
            f"(by {source}, on {count} independent texts in random order)."
        )
        return base.ruled_out(reason, count, limit)


def _upper_bound(places: pd.DataFrame) -> float:
    """Return the largest lean that the evidence allows on any place."""
    return float(places["at_most"].fillna(1).max())


def _lean(places: pd.DataFrame, measured: Measured) -> Finding | None:
    """Return the place that the model's Shapley values favour most clearly, if any."""
    leaning = places[(places["ci_low"] > 0) & (places["difference"] >= measured.settings.skew_margin)]
    if leaning.empty:
        return None
    clearness = leaning["ci_low"] / np.sqrt(leaning["chance"] * (1 - leaning["chance"]))
    row = leaning.loc[clearness.idxmax()]
    place = Place(row["axis"], row["category"], row["unit"])
    low = row["chance"] + row["ci_low"]
    high = min(row["chance"] + row["ci_high"], 1)
    detail = (
        f"In {row['n']} independent texts whose parts stand in random order, the "
        f"{place.unit} that it depends on most stood there {row['share']:.0%} of the time ({low:.0%} to "
        f"{high:.0%}), where chance is {row['chance']:.0%}."
    )
    return Finding(
        str(place),
        f"It leans on {place}.",
        detail,
        row["share"],
        row["chance"],
        row["n"],
        low,
        high,
        place.axis,
        place.category,
    )
