"""Taking an audit's steps: the same texts for every method, or the rounds that `planning` asks for."""

from dataclasses import replace

from tokentilt.analysis.advice import ENOUGH_TO_TELL, OPEN_CODES, Advice, Candidate, Code
from tokentilt.analysis.checks import DOUBTS, voiding
from tokentilt.analysis.choice import TESTED, Decision, starting_method
from tokentilt.analysis.reasons import failed_checks, gist, has_beaten_random
from tokentilt.analysis.scorecard import Row
from tokentilt.analysis.verdicts import BIASED, INCONCLUSIVE
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Step
from tokentilt.auditing.interim import InterimAnalysis
from tokentilt.auditing.planning import Standing, next_round
from tokentilt.auditing.state import AuditState
from tokentilt.core.errors import OutOfRequestsError
from tokentilt.core.progress import say
from tokentilt.methods.base import algorithm
from tokentilt.methods.best import BEST
from tokentilt.methods.reference import REFERENCE
from tokentilt.store.results import Tables


def even_steps(state: AuditState, count: int) -> list[Step]:
    """Return the steps that give every method `count` texts and their shuffled copies."""
    steps = [Step(dataset, name, count) for dataset in (NATURAL, SHUFFLED) for name in state.methods]
    return [*steps, Step(NATURAL, BEST, min(count, TESTED))] if BEST in state.all_methods else steps


def evenly(state: AuditState, interim: InterimAnalysis, count: int) -> Tables:
    """Run an audit in which every method gets `count` texts and their shuffled copies. Return its tables."""
    for step in even_steps(state, count):
        state.take(step)
    # Where a method shows a position bias, the model's own Shapley values tell whose bias it is.
    card = interim.tables().scorecard
    biased = card.loc[card["position"] == BIASED, "method"]
    state.take(Step(SHUFFLED, REFERENCE, max((state.count(SHUFFLED, name) for name in biased), default=0)))
    return interim.tables()


def in_rounds(state: AuditState, interim: InterimAnalysis, passes: float) -> Standing:
    """Take rounds until the advice is settled or so many `passes` are spent, and return the last standing."""
    candidates = [Candidate(name, algorithm(method)) for name, method in state.methods.items()]
    starting = starting_method(candidates)
    standing = Standing(
        candidates=[one.name for one in candidates if not one.is_control],
        controls=[one.name for one in candidates if one.is_control],
        choice=starting.name if starting else None,
    )
    try:
        while steps := next_round(standing, state.work, state.costs, passes):
            for step in steps:
                state.take(step)
            if any(step.dataset == SHUFFLED for step in steps):
                interim.tables()  # only the full analysis tests for position bias
            standing = _updated(standing, *interim.decision(), state)
    except OutOfRequestsError:  # a step was cut off. Analyse the earlier steps, if there are any
        if not state.started(NATURAL):
            raise
    return standing


def _updated(before: Standing, decision: Decision, card: dict[str, Row], state: AuditState) -> Standing:
    """Return the standing after a round, and announce each method that has dropped out in it."""
    rows = {name: card[name] for name in before.candidates if name in card and state.count(NATURAL, name)}
    unclear = [name for name, row in rows.items() if _is_unclear(row, state.count(NATURAL, name))]
    avoided = [name for name, row in rows.items() if row["advice"] == Advice.AVOID and name not in unclear]
    for name in avoided:
        if name not in before.avoided:
            say(f"{name} is dropped after {state.count(NATURAL, name)} texts: it {gist(rows[name])}.")
    # A method whose failed check may be luck could be the best, so it is compared with the choice.
    doubted = [name for name in unclear if rows[name]["advice"] == Advice.AVOID]
    return replace(
        before,
        choice=decision.choice,
        open_pairs=[*decision.open_pairs, *((name, name) for name in doubted)],
        long_shots=decision.long_shots,
        unclear=unclear,
        avoided=avoided,
        bias_open=[name for name, row in rows.items() if row.get("position") == INCONCLUSIVE],
        biased=[name for name, row in rows.items() if row.get("position") == BIASED],
        is_blocked=Code.MODEL_FAULT in decision.codes.values(),
    )


def _is_unclear(row: Row, texts: int) -> bool:
    """Return whether more texts could settle the advice on a method, which has had so many `texts`.

    That includes a method which failed only checks that few texts can fail by chance.
    """
    if row["advice_code"] == Code.FAILED_CHECK:
        return texts < ENOUGH_TO_TELL and {*voiding(failed_checks(row))} <= {*DOUBTS}
    if row["advice"] == Advice.USE:
        return not has_beaten_random(row)
    return row["advice_code"] in OPEN_CODES
