"""The conditions of `judge --fail-on`: any fault of the judge, or one kind."""

from collections.abc import Callable
from functools import partial

from tokentilt.core.errors import InputError, suggest
from tokentilt.core.gates import Judgement, of_all_diagnostics, of_diagnostic
from tokentilt.judging.concluding import KINDS
from tokentilt.judging.wording import JudgeSummary
from tokentilt.store.results import Tables


def gate(condition: str) -> Callable[[Tables], Judgement]:
    """Return a function that judges a result by "finding" or by one kind of fault. Refuse any other."""
    kind = condition.removeprefix("finding:").replace("-", "_")
    if kind not in ("finding", *KINDS):
        hint = suggest(condition, ["finding", *KINDS])
        raise InputError(f"--fail-on {condition} is not a condition of `judge`; {hint}")
    return partial(_judge, kind)


def _judge(kind: str, result: Tables) -> Judgement:
    summary = JudgeSummary(result)

    def judge_row(row: dict[str, str]) -> Judgement:
        step = row["remedy"] or f"To settle it, {summary.more_texts}."
        return of_diagnostic(row, step if row["applies"] else "So it cannot be ruled out.")

    if kind == "finding":
        return of_all_diagnostics([row for row in summary.rows if row["applies"]], judge_row)
    return next(judge_row(row) for row in summary.rows if row["kind"] == kind)
