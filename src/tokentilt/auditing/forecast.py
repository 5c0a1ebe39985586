"""What an audit says before its work: that sentences would be quicker, or how many requests it will send."""

from dataclasses import replace

import numpy as np

from tokentilt.analysis.choice import TESTED
from tokentilt.auditing.budget import Budget, Limit
from tokentilt.auditing.costs import NATURAL, SHUFFLED, Costs, Step
from tokentilt.auditing.planning import FIRST_ROUND, PRECISE, SHUFFLED_ROUNDS
from tokentilt.auditing.state import AuditState


def passes_to_judge(costs: Costs, names: list[str]) -> float:
    """Return the passes with which these methods explain `PRECISE` texts, and as many shuffled ones."""
    return costs.of([Step(dataset, name, PRECISE) for name in names for dataset in (NATURAL, SHUFFLED)], {})


def warning(state: AuditState, budget: Budget) -> str:
    """Return a warning that suggests `--unit sentence` if the budget is too small to judge all methods.

    Return "" if the budget is enough, or if the texts are too short, or are already explained by sentence.
    """
    late = _over_budget(state, budget.passes) if state.suits_sentences else []
    if not late:
        return ""
    names = list(state.methods)
    engine = state.runners[NATURAL].engine.with_options(unit="sentence", windows=None)
    sizes = np.array([text.size for text in engine.read(state.texts[:PRECISE])])
    by_sentence = 2 * passes_to_judge(replace(state.costs, sizes=sizes, fillers=1), names)
    flags = "--unit sentence"
    if by_sentence > budget.passes or budget.limit == Limit.MINUTES:
        flags += f" {budget.flag(by_sentence)}"
    return (
        "These texts are long. By token, judging all methods would take about "
        f"{budget.amount(passes_to_judge(state.costs, names))}, so {budget.amount(budget.passes)} will "
        f"probably not do for {', '.join(late)}. By sentence it would take up to "
        f"{budget.amount(by_sentence)}. For that, stop now, and add {flags}."
    )


def _over_budget(state: AuditState, passes: float) -> list[str]:
    """Return the methods whose `PRECISE` texts no longer fit into so many passes, from the cheapest up."""
    steps = [Step(NATURAL, name, PRECISE) for name in state.methods]
    steps.sort(key=lambda step: state.costs.of([step], {}))
    return [
        step.method for index, step in enumerate(steps) if state.costs.of(steps[: index + 1], {}) > passes
    ]


def most_passes(state: AuditState) -> float:
    """Return the passes of an audit under a budget, if every method got every round."""
    steps = [Step(NATURAL, name, TESTED) for name in state.methods]
    steps += [Step(SHUFFLED, name, SHUFFLED_ROUNDS[-1]) for name in state.methods]
    return state.costs.of(steps, {})


def fewest_passes(state: AuditState) -> float:
    """Return the fewest passes that give any result: those for the cheapest method's first texts."""
    return min(
        state.costs.of([Step(NATURAL, name, FIRST_ROUND)], {}) for name in state.rivals or state.methods
    )
