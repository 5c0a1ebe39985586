"""What ended an audit that shared out a budget, and what a larger budget would add."""

from statistics import median

import pandas as pd

from tokentilt.analysis.advice import SURELY_KEEPS, Advice
from tokentilt.auditing.costs import NATURAL
from tokentilt.auditing.rounds import FOR_THE_REST, PRECISE, SHUFFLED_ROUNDS
from tokentilt.auditing.state import AuditState
from tokentilt.core.notes import Note
from tokentilt.core.units import LARGE
from tokentilt.report.notes import say_note
from tokentilt.store.results import Tables

_OPENING = 64  # tokens: the length to suggest where long texts leave no time


def record_ending(result: Tables, state: AuditState, ran_out_of_budget: bool) -> None:
    """Write into `result.metadata` why the audit ended, and what a larger budget would add.

    If the audit took longer than its budget, also print a note on that and store it.
    """
    clock = state.clock
    metadata = result.metadata
    if clock.elapsed > clock.budget:
        overrun = Note("audit_overran", seconds=clock.elapsed, budget=clock.budget, texts=PRECISE)
        say_note(overrun)
        metadata.notes.append(overrun)
    metadata.minutes = clock.budget / 60
    if ran_out_of_budget:
        metadata.ended = "the requests ran out" if clock.counts_requests else "the time ran out"
        unjudged = _short_of_texts(result.scorecard, state)
        metadata.out_of_time = [] if clock.counts_requests else unjudged
        sentences = _to_judge(unjudged, state) if unjudged else _to_confirm(result.scorecard, state)
    else:
        metadata.ended = "no method was left that needed more texts"
        sentences = []
    if len(state.texts) < SHUFFLED_ROUNDS[0]:
        needed = f"a test of position bias needs about {SHUFFLED_ROUNDS[0]}"
        sentences.append(f"There are only {len(state.texts)} texts; {needed}.")
    metadata.budget = " ".join(sentences)


def _short_of_texts(card: pd.DataFrame, state: AuditState) -> list[str]:
    """Return the methods that the scorecard `card` leaves unjudged because they got too few texts."""
    unjudged = card.loc[card["advice"] == Advice.NOT_JUDGED, "method"]
    return [name for name in unjudged if state.counts[NATURAL][name] < min(PRECISE, state.costs.most(name))]


def _to_confirm(card: pd.DataFrame, state: AuditState) -> list[str]:
    """Return a sentence that suggests twice the budget, if more texts could confirm a provisional advice.

    They could if the method's estimated share of the best faithfulness gain (`kept` in the scorecard `card`)
    is high enough, and only its interval is too wide. Otherwise the list is empty.
    """
    if not (card["provisional"] & (card["kept"] > SURELY_KEEPS)).any():
        return []
    flag = state.clock.flag(2 * state.clock.budget)
    return [
        f"To test the advice on more texts, run it again with {flag}; the same --out keeps the work done."
    ]


def _to_judge(unjudged: list[str], state: AuditState) -> list[str]:
    """Return sentences on the budget needed to judge the `unjudged` methods, and on cheaper options.

    The options are to judge only the cheaper half of them, to explain by sentence, or to cut the texts short.
    """
    clock = state.clock
    seconds = _seconds_to_judge(unjudged, state)
    lack = "were too few requests" if clock.counts_requests else "was too little time"
    sentences = [
        f"There {lack} to judge {', '.join(unjudged)}. Run it again with {clock.flag(seconds)}; the same "
        "--out keeps the work done."
    ]
    by_cost = sorted(unjudged, key=lambda name: _seconds_to_judge([name], state))
    cheaper = by_cost[: len(by_cost) // 2]
    if cheaper and (fewer := _seconds_to_judge(cheaper, state)) <= seconds / 2:
        sentences.append(f"For {', '.join(cheaper)} alone, {clock.flag(fewer)} will do.")
    if state.suits_sentences:
        sentences.append("These texts are long, and --unit sentence is far quicker.")
    elif state.unit not in LARGE and (size := median(state.whole_sizes)) > 2 * _OPENING:
        sentences.append(
            f"A typical text has {size:.0f} tokens; --max-length {_OPENING} is far quicker, but its "
            "advice holds for the openings only."
        )
    return sentences


def _seconds_to_judge(names: list[str], state: AuditState) -> float:
    """Estimate the total budget, in seconds, with which the audit would also have judged these methods.

    Their cost on the natural texts is doubled, to cover the shuffled texts. The share of a budget that is
    reserved for starting, the analysis and the report is added.
    """
    more = sum(state.costs.seconds(NATURAL, name, PRECISE) for name in names)
    return (state.clock.spent + 2 * more) / (1 - FOR_THE_REST)
