"""The diagnostic of the model's own position bias, in texts whose parts stand in random order."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tokentilt.analysis.places import Place
from tokentilt.analysis.verdicts import ENOUGH
from tokentilt.diagnostics import base
from tokentilt.diagnostics.base import Conclusion, Diagnostic, Finding, Measured, Row, Setup, Subject
from tokentilt.diagnostics.shares import at_most
from tokentilt.methods.reference import REFERENCE

_IN_VARIED_ORDER = "If place should not matter, train it on texts in varied order."
_ALREADY_VARIED = (
    "Its training texts already stand in random order, so more such training would not remove it. When you "
    "read its explanations, expect such places to be favoured, whatever the method."
)


class Position(Diagnostic):
    """Finds the model's own position bias. Only its Shapley values can show that, and they are expensive.

    A method that passed the faithfulness tests stands in for them as long as it favours no place either.
    """

    kind = "position"
    is_on_demand = True

    def why_not(self, setup: Setup) -> str | None:
        if setup.has_focus:
            return "The output is about a span, and is meant to depend on what stands near it."
        return base.TURNS_KEEP_THEIR_ORDER if setup.has_conversations else None

    def measure(self, subject: Subject, count: int) -> Iterable[Row]:
        """Return the rows of the model's own Shapley values on `count` shuffled texts."""
        return subject.reference(count)

    def conclude(self, measured: Measured) -> Conclusion:
        """Report a fault if the model's own Shapley values favour a position in shuffled texts.

        Otherwise take an upper bound on the bias from those values or from a faithful method, whichever is
        tighter. The fault is ruled out if that bound is small and nothing else hints at a bias.
        """
        if measured.leans is None:  # it says how often each method's top token falls on each position
            reason = "No texts in random order were explained."
            return base.not_run(reason, "Set `shuffle: words` for this dataset." if measured.is_study else "")
        by_method = dict(list(measured.leans.groupby("method")))
        finding = _favoured_place(by_method[REFERENCE], measured) if REFERENCE in by_method else None
        if finding:
            is_natural = measured.setup.design == "natural"
            return base.found([finding], _IN_VARIED_ORDER if is_natural else _ALREADY_VARIED)
        usable_methods = [name for name in (REFERENCE, measured.faithful_method) if name in by_method]
        if not usable_methods:
            return base.not_run("It needs the scores of a faithful method on shuffled texts.")
        method = min(usable_methods, key=lambda name: _upper_bound(by_method[name]))
        places = by_method[method]
        count = int(places["n"].max())
        source = "its Shapley values" if method == REFERENCE else method
        stand_in_is_biased = method != REFERENCE and (places["ci_low"] > 0).any()
        if measured.skew_is_traced_to_model or stand_in_is_biased:
            return base.undecided("There are signs of a position bias, but they could be chance.", count)
        limit = min(_upper_bound(places), 1)
        if not limit <= ENOUGH:
            reason = (
                f"On {count} independent shuffled texts, a position may still be favoured by up to "
                f"{at_most(limit)} percentage points. "
                f"To rule the fault out, that must be {at_most(ENOUGH)} or less."
            )
            return base.undecided(reason, count)
        reason = (
            f"No position is favoured by more than {at_most(limit)} percentage points "
            f"(measured with {source}, on {count} independent shuffled texts)."
        )
        return base.ruled_out(reason, count, limit)


def _upper_bound(places: pd.DataFrame) -> float:
    """Return the highest upper bound, over all positions, on the share of top tokens beyond chance.

    `places` has a row for each position. A missing bound counts as 1, the worst case.
    """
    return float(places["at_most"].fillna(1).max())


def _favoured_place(places: pd.DataFrame, measured: Measured) -> Finding | None:
    """Return a finding for the position that the model's Shapley values favour most clearly, or None.

    `places` has a row for each position: its share of the top tokens, the share expected by chance, and their
    difference with its interval. A favoured position exceeds chance surely, and by the set margin.
    """
    favoured = places[(places["ci_low"] > 0) & (places["difference"] >= measured.settings.skew_margin)]
    if favoured.empty:
        return None
    # Standardise the excess, so that positions with different chance levels can be compared.
    clearness = favoured["ci_low"] / np.sqrt(favoured["chance"] * (1 - favoured["chance"]))
    row = favoured.loc[clearness.idxmax()]
    place = Place(row["axis"], row["category"], row["unit"])
    low = row["chance"] + row["ci_low"]
    high = min(row["chance"] + row["ci_high"], 1)
    detail = (
        f"In {row['n']} independent shuffled texts, the "
        f"{place.unit} that it depends on most was there {row['share']:.0%} of the time ({low:.0%} to "
        f"{high:.0%}), where chance is {row['chance']:.0%}."
    )
    return Finding(
        str(place),
        f"It has a position bias for {place}.",
        detail,
        row["share"],
        row["chance"],
        row["n"],
        low,
        high,
        place.axis,
        place.category,
    )
