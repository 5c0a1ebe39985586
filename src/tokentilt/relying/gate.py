"""`--fail-on effect>LIMIT`: whether any tested phrase moves any class by more than a limit."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.core.gates import Judgement, Status, worst
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.relying import wording
from tokentilt.relying.tables import RelianceTables
from tokentilt.report.templating import counted

_UNSEEN = 0.01  # the chance that no text shows an effect of twice the limit, which few texts may carry
_WHERE = {"all": "on {}", "removed": "in the {} from which it was removed", "inserted": "when put into {}"}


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
    judgements = [_too_few(row, fewest) for row in whole[whole["n"] < fewest].itertuples()]
    by_size = rows.sort_values("effect", key=abs, ascending=False, kind="stable").itertuples()
    judgements += [_of_row(row, limit, found.about["scores"]) for row in by_size]
    if rows.empty or wording.untested(found):
        judgements.append(Judgement(Status.UNDECIDED, "Not every phrase could be tested. Give more texts."))
    if found.about["cut_short"] and not found.are_named:
        judgements.append(
            Judgement(Status.UNDECIDED, "The search was cut short, so phrases may be untested.")
        )
    status, reason = worst(judgements)
    return Judgement(status, " ".join([reason, *found.about["misspelt"]]))


def _too_few(row: Any, fewest: int) -> Judgement:
    texts = (
        f"texts that have “{row.in_place_of}”, “{row.phrase}” or another of their set"
        if row.in_place_of
        else "texts"
    )
    return Judgement(Status.UNDECIDED, f"This limit takes {fewest} {texts}, and there were {row.n}.")


def _of_row(row: Any, limit: float, scores: bool) -> Judgement:
    """A control may not be idle. So a phrase that hardly moves the output by itself passes too."""
    bound = wording.effect(limit, scores).removeprefix("+") + " points" * (not scores)
    effect, move = (row.effect, row.effect_low, row.effect_high), (row.move, row.move_low, row.move_high)
    size, texts = wording.sized(*effect, scores), _WHERE[row.edit].format(counted(row.n, "text"))
    told = f"{wording.quoted(row)} adds {size} to {row.class_name}, {texts}"
    if row.n >= FEWEST_TRIALS and row.at_least > limit:
        return Judgement(Status.FAILED, f"{told}. That is beyond the limit of {bound}.")
    # A handful of removals can speak against passing, but their interval would never allow it.
    counting = slice(None) if row.n >= FEWEST_TRIALS else slice(1)
    if max(map(abs, effect[counting])) > limit:
        if max(map(abs, move[counting])) > limit:
            more = "more texts that have it" if row.edit == "removed" or row.in_place_of else "more texts"
            return Judgement(Status.UNDECIDED, f"{told}. Whether that exceeds {bound} takes {more} to tell.")
        told += f", but only {wording.sized(*move, scores)} if its control is left out"
    return Judgement(Status.PASSED, f"Every effect is within {bound}. The largest: {told}.")
