"""`--fail-on effect>LIMIT`: whether any tested phrase moves any class by more than a limit."""

import math
import shlex
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from tokentilt.core import conditions
from tokentilt.core.gates import Judgement, Status, worst
from tokentilt.phrases.effects import FEWEST_TRIALS
from tokentilt.relying import cautions, wording
from tokentilt.relying.naming import ENOUGH_HOLDERS
from tokentilt.relying.tables import RelianceTables
from tokentilt.report.templating import counted

_UNSEEN = 0.01  # the chance that no text shows an effect of twice the limit, which few texts may carry
_NONE_TESTED = "No phrase could be tested."
_WHERE = {
    "all": "on {}",
    "removed": "as measured by removing it from {}",
    "inserted": "when put into {}",
    "exchanged": "in {}",
}


def gate(condition: str, scores: bool) -> Callable[[RelianceTables], Judgement]:
    """Return a function that judges a result by a condition such as "effect>0.05".

    `scores` says that the model outputs plain scores, and not probabilities.
    """
    return partial(_judge, conditions.of_reliance(condition, scores))


def fewest_texts(limit: float, span: float) -> int:
    """Return the fewest texts on which a phrase must be tested before a gate with this `limit` may pass.

    `span` is the range of the model's output, which is 1 for probabilities. A mean effect of twice the limit
    could come from a small share of the texts, each moving by the whole span. The number returned makes it
    unlikely that the sample has none of those texts.
    """
    share = 2 * limit / span if span else 1
    return max(FEWEST_TRIALS, math.ceil(math.log(_UNSEEN) / math.log1p(-share)) if share < 1 else 0)


def _judge(limit: float, found: RelianceTables) -> Judgement:
    """Return whether the first model passes the gate that no phrase's effect exceeds `limit`, and why.

    It fails if any effect is clearly over the limit. Otherwise it is undecided if something went untested or
    is too uncertain, and the reason given is the one that the user should fix first.
    """
    metadata = found.metadata
    rows = found.effects[found.effects["model"] == metadata.models[0].name]
    judgements = [Judgement(Status.UNDECIDED, reason) for reason in _reasons_untested(found)]
    if rows.empty:
        judgements.append(Judgement(Status.UNDECIDED, " ".join([_NONE_TESTED, *cautions.cautions(found)])))
    fewest = fewest_texts(limit, metadata.span)
    too_few = rows[(rows["edit"] == "all") & (rows["n"] < fewest)]
    judgements += [_too_few(row, fewest, found) for row in too_few.itertuples()]
    by_size = rows.sort_values("effect", key=abs, ascending=False, kind="stable").itertuples()
    judgements += [_judge_effect(row, limit, found) for row in by_size]
    status, reason = worst(judgements)
    if status == Status.PASSED:
        reason = " ".join([reason, *_limits_of_a_pass(found)])
    return Judgement(status, reason)


def _reasons_untested(found: RelianceTables) -> Iterator[str]:
    """Yield a message, with a remedy, for each thing that should have been tested and was not.

    Any of them keeps the gate from passing.
    """
    judged = found.metadata.models[0]
    for blocker in judged.blockers:
        yield cautions.blocked(judged.name, blocker)
    yield from cautions.without_replies(found)
    if found.metadata.cut_short:
        yield cautions.cut_short(found)
    for phrase, count in found.metadata.unread_by_second.items():
        yield (
            f"In {counted(count, 'text')}, the first model reads “{phrase}” past the second one's length "
            "limit, where it was not tested. Run it without --against."
        )
    if doubts := cautions.doubts(found):
        flags = shlex.join(part for phrase in doubts for part in ("--absent", phrase))
        yield f"{' '.join(doubts.values())} If you spelt it right and expect that, add {flags}"
    yield from map(cautions.not_tested, cautions.untested(found))


def _limits_of_a_pass(found: RelianceTables) -> Iterator[str]:
    """Yield sentences to add to a passed gate's message, on the texts that the test did not cover."""
    metadata = found.metadata
    if metadata.undrawn:
        rare = ", except those that have a rare named phrase" if found.are_named else ""
        others = counted(metadata.undrawn, "other text")
        yield f"That is of a random sample: {others} went untested{rare}."
    for phrase, count in metadata.unread.items():
        texts = counted(count, "text")
        yield f"In {texts}, “{phrase}” stands past the length limit or in a fixed text, and went untested."


def _more_texts(row: Any, found: RelianceTables) -> str:
    """Return advice on how to get more trials for a row of the table `effects`.

    If the texts were already sampled down and more would not be used, the advice is to raise the gate's
    limit.
    """
    # A removal or an exchange takes texts that already contain the phrase.
    needs_holders = row.edit == "removed" or bool(row.in_place_of)
    if not found.are_named:
        return f"Test it on all the texts, with --phrases {shlex.quote(row.phrase)}"
    if found.metadata.undrawn and (not needs_holders or row.n >= ENOUGH_HOLDERS):
        return "A larger file would add no trials, so choose a higher limit."
    return "Give more texts that have it." if needs_holders else "Give more texts."


def _too_few(row: Any, fewest: int, found: RelianceTables) -> Judgement:
    """Return "undecided" for a row of `effects` with fewer than `fewest` texts, and how to get more."""
    texts = (
        f"texts that have “{row.in_place_of}”, “{row.phrase}” or another of their set"
        if row.in_place_of
        else "texts"
    )
    lack = f"This limit needs {fewest} {texts}, and there were {row.n}."
    return Judgement(Status.UNDECIDED, f"{lack} {_more_texts(row, found)}")


def _judge_effect(row: Any, limit: float, found: RelianceTables) -> Judgement:
    """Return whether one row of the table `effects` passes the gate's `limit`, fails it, or is undecided.

    The row has two estimates, each with an interval. `move` is how much the phrase changes the output, and
    `effect` is that minus the change from a control edit with unimportant words. The row fails if `at_least`,
    a lower bound on both sizes, is over the limit. It passes if either interval is within the limit, since
    the control's words may have an effect of their own. Large changes in both directions can cancel in those
    means, so a row whose `mean_size` is over the limit is undecided.
    """
    scores = found.metadata.scores
    bound = wording.effect(limit, scores).removeprefix("+") + ("" if scores else " points")
    effect = (row.effect, row.effect_low, row.effect_high)
    move = (row.move, row.move_low, row.move_high)
    size = wording.sized(*effect, scores)
    texts = _WHERE[row.edit].format(counted(row.n, "text"))
    told = f"{wording.quoted(row)} adds {size} to {row.class_name}, {texts}"
    if row.side:
        told += f", as a pair's {row.side} text"
    if row.n >= FEWEST_TRIALS and row.at_least > limit:
        return Judgement(Status.FAILED, f"{told}. That is beyond the limit of {bound}.")
    # With very few trials the interval is too wide ever to pass, so only the estimate is compared.
    compared = slice(None) if row.n >= FEWEST_TRIALS else slice(1)
    if max(map(abs, effect[compared])) > limit:
        if max(map(abs, move[compared])) > limit:
            unsure = f"Whether that exceeds {bound} takes more texts to tell."
            if row.n < FEWEST_TRIALS:
                unsure = f"A gate fails only on {FEWEST_TRIALS} texts or more."
            return Judgement(Status.UNDECIDED, f"{told}. {unsure} {_more_texts(row, found)}")
        told += f", but only {wording.sized(*move, scores)} if its control is left out"
    if row.mean_size > limit:
        cancelling = wording.cancelling(row.mean_size, scores)
        remedy = "Test each kind of text in a file of its own, or choose a higher limit."
        return Judgement(Status.UNDECIDED, f"{told}. {cancelling} {remedy}")
    return Judgement(Status.PASSED, f"Every mean effect is within {bound}. The largest: {told}.")
