"""The outcome of a condition of --fail-on."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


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
