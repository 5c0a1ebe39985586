"""The outcome of a condition of --fail-on."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from tokentilt.core import diagnostics


class Status(StrEnum):
    """From the one that decides over the others."""

    FAILED = "failed"
    UNDECIDED = "undecided"
    PASSED = "passed"

    @property
    def exit_code(self) -> int:
        return {Status.FAILED: 3, Status.UNDECIDED: 4, Status.PASSED: 0}[self]


class Judgement(NamedTuple):
    status: Status
    reason: str


def worst(judgements: Iterable[Judgement]) -> Judgement:
    """Of several with the same status, the first."""
    return min(judgements, key=lambda one: list(Status).index(one.status))


def of_diagnostic(row: Mapping[str, Any], next_step: str) -> Judgement:
    """Turn one row of the `diagnostics` table into a judgement.

    It passes if the fault is ruled out, fails if it was found, and is otherwise undecided, with `next_step`.
    """
    if row["status"] == diagnostics.Status.RULED_OUT:
        return Judgement(Status.PASSED, row["reason"])
    if row["status"] == diagnostics.Status.FOUND:
        return Judgement(Status.FAILED, f"{row['reason']} {row['remedy']}")
    return Judgement(Status.UNDECIDED, f"`{row['kind']}`, {row['status']}: {row['reason']} {next_step}")


def of_all_diagnostics(rows: Sequence[Any], judge: Callable[[Any], Judgement]) -> Judgement:
    """Judge `--fail-on finding`: pass only if each diagnostic that applies has ruled its fault out."""
    judgements = [judge(row) for row in rows if row["applies"]]
    status = worst(judgements).status
    if status == Status.PASSED:
        ruled_out = ", ".join(row["kind"] for row in rows if row["applies"])
        reason = f"Ruled out, within the limits that the summary lists: {ruled_out}."
        if untested := ", ".join(row["kind"] for row in rows if not row["applies"]):
            reason += f" Not tested on this model and data: {untested}."
        return Judgement(status, reason)
    return Judgement(status, " ".join(one.reason for one in judgements if one.status == status))
