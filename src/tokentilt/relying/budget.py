"""How the stages of a run share its minutes and requests, and which of the two ended it."""

from collections.abc import Callable, Sequence
from typing import Any

from tokentilt.config.reliance import SearchOptions
from tokentilt.core.progress import Progress
from tokentilt.phrases.models import ComparedModel

Work = Callable[[slice], None]

_TO_TEST_ANEW = 1.5  # times the requests that were sent so far


class Budget:
    """Each stage ends by a share `until` of the budget.

    Requests count over all runs in a folder, so the shares are of those that were left at the start.
    """

    def __init__(
        self, models: Sequence[ComparedModel], options: SearchOptions, progress: Progress, *plan: Any
    ) -> None:
        """`plan` is all else that decides which steps the run takes."""
        first = models[0].loaded
        servers = [one.loaded.server for one in models if one.loaded.server]
        limits = [server.options.max_requests for server in servers]
        self.clock = first.clock(options.minutes, *plan, options, *limits)
        self.ended_by: str | None = None  # the flag of the limit that left some of the test undone
        self._progress = progress
        self._used = self.clock.spent_on_requests / self.clock.budget
        self._can_test_anew = all(one.requests_left >= _TO_TEST_ANEW * one.sent for one in servers)
        self._under_any_limit = first.clock(None, *plan, options.model_dump(exclude={"minutes"}))

    @property
    def binding(self) -> str:
        """The flag of the limit that runs out first."""
        if self.clock.counts_requests or self.clock.ran_out_of_requests:
            return "max-requests"
        return "minutes"

    def check(self, count: int, most: int) -> None:
        """Record the limit that ended a stage, if that stopped short of `most` items."""
        if count < most:
            self.ended_by = self.binding

    def prepare(self, stage: str, until: float, step: int, most: int, work: Work) -> int:
        """Run a stage that decides the controls, and return how many items it got.

        Other controls make the stored trials useless. So where too few requests are left to pay for the
        trials again, it stops where the earlier run did.
        """
        earlier = self._under_any_limit.reached.get(stage)
        if earlier and not self._can_test_anew:
            self.clock.reached.setdefault(stage, earlier)
        count = self.clock.in_rounds(stage, self._share(until), step, most, work, self._progress)
        self._under_any_limit.reach(stage, count)
        return count

    def in_rounds(self, stage: str, until: float, step: int, most: int, work: Work) -> int:
        count = self.clock.in_rounds(stage, self._share(until), step, most, work, self._progress)
        self.check(count, most)
        return count

    def in_growing_rounds(self, stage: str, until: float, largest: int, most: int, work: Work) -> int:
        count = self.clock.in_growing_rounds(stage, self._share(until), largest, most, work, self._progress)
        self.check(count, most)
        return count

    def _share(self, until: float) -> float:
        return self._used + until * (1 - self._used)
