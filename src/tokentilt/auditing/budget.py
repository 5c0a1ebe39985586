"""An audit's budget of forward passes, and how to name an amount of them in the user's own terms."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from tokentilt.core.progress import duration
from tokentilt.models.server import Server

_FOR_PASSES = 0.87  # of the minutes. The rest is for starting, the analysis and the report
_FOR_PLANNED_REQUESTS = 0.9  # of a limit on requests. The rest is for the trial and for retries


class Limit(StrEnum):
    """The flag that sets the budget."""

    MINUTES = "--minutes"
    PASSES = "--passes"
    REQUESTS = "--max-requests"


@dataclass(frozen=True)
class Budget:
    """The forward passes that an audit plans for. For a server, each is one or more requests."""

    passes: int
    limit: Limit
    passes_per_unit: float = 1  # that one more of the limit's unit, such as a minute, would add

    @classmethod
    def of_minutes(cls, minutes: float, seconds_per_pass: float) -> Self:
        """Return the budget that takes about so many minutes."""
        per_minute = 60 * _FOR_PASSES / seconds_per_pass
        return cls(max(1, int(minutes * per_minute)), Limit.MINUTES, per_minute)

    def within_limit_of(self, server: Server | None) -> "Budget":
        """Return this budget, or the smaller one that a server's limit on requests allows."""
        if not (server and server.outputs_allowed):
            return self
        passes = _FOR_PLANNED_REQUESTS * server.outputs_allowed
        if passes >= self.passes:
            return self
        return Budget(int(passes), Limit.REQUESTS, _FOR_PLANNED_REQUESTS / server.most_per_output)

    def flag(self, passes: float) -> str:
        """Return the flag that gives an audit so many passes, such as "--minutes 5"."""
        return f"{self.limit} {math.ceil(passes / self.passes_per_unit)}"

    def amount(self, passes: float) -> str:
        """Return so many passes in words: as a duration, or as a number of passes or of requests."""
        if self.limit == Limit.MINUTES:
            return duration(60 * passes / self.passes_per_unit)
        noun = "passes" if self.limit == Limit.PASSES else "requests"
        return f"{passes / self.passes_per_unit:,.0f} {noun}"
