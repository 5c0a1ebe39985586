"""`--fail-on effect>LIMIT`: whether any tested phrase moves any class by more than a limit."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tokentilt.core.errors import InputError
from tokentilt.core.gates import Judgement, Status, worst
from tokentilt.phrases import wording
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.phrases.tables import RelianceTables
from tokentilt.report.templating import counted

_UNSEEN = 0.01  # the chance that no text shows an effect of twice the limit, which few texts may carry
_HOW = {"all": "", "removed": " by removal", "inserted": " by insertion"}


class _Size(NamedTuple):
    """An effect with its interval, which is that of its absolute value in `least` and `most`."""

    value: float
    low: float
    high: float

    @property
    def least(self) -> float:
        return max(self.low, -self.high, 0) if self.low <= self.high else 0

    @property
    def most(self) -> float:
        return max(-self.low, self.high) if self.low <= self.high else math.inf


def gate(condition: str, scores: bool) -> Callable[[RelianceTables], Judgement]:
    """It refuses a bad condition at once, before any work."""
    match = re.fullmatch(r"\s*effect\s*>\s*(\d*\.?\d+(?:[eE]-?\d+)?)\s*", condition)
    if not match or not float(match[1]):
        raise InputError(
            f"--fail-on {condition}: `reliance` takes a limit above 0, such as 'effect>0.05'. Put it in "
            "quotes, or the shell takes the > for itself."
        )
    if float(match[1]) >= 1 and not scores:
        raise InputError(
            f"--fail-on {condition}: an effect on a probability is at most 1. Write 5 points as 0.05; for a "
            "model that gives scores, add --score."
        )
    return partial(_judge, float(match[1]))


def fewest_texts(limit: float, span: float) -> int:
    """With fewer, an effect of twice the limit may lie wholly in texts that were not drawn."""
    share = 2 * limit / span if span else 1
    return max(FEWEST_TRIALS, math.ceil(math.log(_UNSEEN) / math.log1p(-share)) if share < 1 else 0)


def _judge(limit: float, found: RelianceTables) -> Judgement:
    """Of the first model."""
    rows = found.effects[found.effects["model"] == found.about["models"][0]["name"]]
    fewest, whole = fewest_texts(limit, found.about["span"]), rows[rows["edit"] == "all"]
    judgements = [
        Judgement(
            Status.UNDECIDED,
            f"To pass this limit takes {fewest} texts, and {wording.quoted(row)} had {row.n}.",
        )
        for row in whole[whole["n"] < fewest].itertuples()
    ]
    by_size = rows.sort_values("effect", key=abs, ascending=False, kind="stable").itertuples()
    judgements += [_of_row(row, limit, found) for row in by_size]
    if rows.empty or wording.untested(found):
        judgements.append(Judgement(Status.UNDECIDED, "Not every phrase could be tested. Give more texts."))
    if found.about["cut_short"] and not found.are_named:
        judgements.append(
            Judgement(Status.UNDECIDED, "The search was cut short, so phrases may be untested.")
        )
    return worst(judgements)


def _of_row(row: Any, limit: float, found: RelianceTables) -> Judgement:
    """To fail, a phrase must exceed the limit with its control and without, as that may not be idle."""
    scores = found.about["scores"]
    sizes = _Size(row.effect, row.effect_low, row.effect_high), _Size(row.move, row.move_low, row.move_high)
    size = sizes[0] if sizes[0].most <= limit else min(sizes, key=lambda one: abs(one.value))
    bound = wording.effect(limit, scores).removeprefix("+") + " points" * (not scores)
    told = (
        f"{wording.quoted(row)} moves {row.class_name} by {wording.sized(*size, scores)}{_HOW[row.edit]}, "
        f"on {counted(row.n, 'text')}"
    )
    if row.n >= FEWEST_TRIALS and min(one.least for one in sizes) > limit:
        return Judgement(Status.FAILED, f"{told}. That is beyond the limit of {bound}.")
    # A handful of removals can speak against passing, but their interval would never allow it.
    if min(one.most if row.n >= FEWEST_TRIALS else abs(one.value) for one in sizes) > limit:
        return Judgement(
            Status.UNDECIDED, f"{told}. That may lie on either side of {bound}; give more texts."
        )
    return Judgement(Status.PASSED, f"No effect passes {bound}. The largest: {told}.")
