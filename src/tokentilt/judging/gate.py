"""The conditions of `judge --fail-on`: any fault of the judge, or one kind."""

from collections.abc import Callable
from functools import partial

from tokentilt.core import conditions
from tokentilt.core.gates import Judgement, of_all_diagnostics, of_diagnostic
from tokentilt.judging.wording import JudgeSummary
from tokentilt.store.results import Tables


def gate(condition: str) -> Callable[[Tables], Judgement]:
    """Return a function that judges a result by "finding" or by one kind of fault. Refuse any other."""
    return partial(_judge, conditions.of_judge(condition))


def _judge(kind: str, result: Tables) -> Judgement:
    summary = JudgeSummary(result)

    def judge_row(row: dict[str, str]) -> Judgement:
        step = row["remedy"] or f"To settle it, {summary.more_texts}."
        return of_diagnostic(row, step if row["applies"] else "So it cannot be ruled out.")

    if kind == "finding":
        return of_all_diagnostics(summary.rows, judge_row)
    return next(judge_row(row) for row in summary.rows if row["kind"] == kind)
