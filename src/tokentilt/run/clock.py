"""The one clock: a run's time budget, the speed of each kind of work, and how far each stage came."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokentilt.core.errors import OutOfRequestsError
from tokentilt.core.progress import Progress, duration
from tokentilt.models.server import Server
from tokentilt.store.files import if_sound, read_record, write_record

USUAL = ""  # the kind of work whose rate stands for any that has not been timed
_TELLING_SECONDS = 5  # a shorter step is mostly overhead
_NO_LIMIT = 1e12  # seconds. It is finite, so that a request has a share of it


class Clock:
    """With a `file`, a later clock goes on from this one, so that a resumed run takes the same steps.

    Where a `server` allows only so many requests, each counts as its share of the time. So a plan that fits
    the seconds fits the requests too.
    """

    def __init__(self, minutes: float | None, file: Path | None = None, server: Server | None = None) -> None:
        earlier, self._file, self._server = if_sound(read_record, file) or {}, file, server
        self.budget = _NO_LIMIT if minutes is None else 60 * minutes
        self.reached: dict[str, int] = earlier.get("reached", {})  # each stage's count of texts or phrases
        self.rates: dict[str, float] = earlier.get("rates", {})  # seconds for a unit of `Task.cost`
        self._started = time.monotonic() - earlier.get("spent", 0)
        limit = server and server.options.max_requests
        self._per_request = self.budget / limit if limit else 0
        self.cut_short = False
        self.ran_out_of_requests = False  # a server refused one, be it that of a second model

    @property
    def elapsed(self) -> float:
        return float(time.monotonic() - self._started)

    @property
    def spent_on_requests(self) -> float:
        """The seconds that the requests sent so far count as."""
        return self._server.sent * self._per_request if self._server else 0

    @property
    def spent(self) -> float:
        return max(self.elapsed, self.spent_on_requests)

    @property
    def counts_requests(self) -> bool:
        """Whether they run out before the time does."""
        if USUAL in self.rates:
            return self._per_request > self.rates[USUAL]
        return self.elapsed < self.spent_on_requests

    def amount(self, seconds: float) -> str:
        """For a reader, in whichever runs out first."""
        return f"{seconds / self._per_request:,.0f} requests" if self.counts_requests else duration(seconds)

    def flag(self, seconds: float) -> str:
        """What gives a run such a budget."""
        if self.counts_requests:
            return f"--max-requests {math.ceil(round(seconds / self._per_request, 6))}"
        return f"--minutes {math.ceil(seconds / 60)}"

    def left(self, share: float = 1) -> float:
        """The seconds until this share of the budget is spent."""
        return share * self.budget - self.spent

    def seconds(self, kind: str, tokens: float) -> float:
        return max(self.rates.get(kind, self.rates[USUAL]), self._per_request) * tokens

    @contextmanager
    def timing(self, kind: str, tokens: float, typical: bool = False) -> Iterator[None]:
        """A `typical` step sets the usual rate too, so that a machine that has got busy is noticed."""
        before = self.elapsed
        yield
        if tokens:
            self.rates[kind] = (self.elapsed - before) / tokens
            if typical and self.elapsed - before > _TELLING_SECONDS:
                self.rates[USUAL] = self.rates[kind]

    def reach(self, stage: str, count: int) -> None:
        if count > self.reached.get(stage, 0):
            self.reached[stage] = count
            if self._file:
                write_record(
                    self._file, {"reached": self.reached, "rates": self.rates, "spent": self.elapsed}
                )

    def in_rounds(
        self,
        stage: str,
        until: float,
        step: int,
        most: int,
        work: Callable[[slice], None],
        progress: Progress,
    ) -> int:
        """Give `work` one `step` of the items after another, two at least, and return how many it got.

        It stops at `most`, or where one more round would pass the share `until` of the budget. The time
        ends a stage, and never its results, so tests on those stay valid.
        """
        goal = within_reach = self.reached.get(stage, most)
        count = 0
        while count < within_reach:
            progress(stage, count, within_reach)
            before, items = self.spent, slice(count, min(count + step, goal))
            try:
                work(items)
            except OutOfRequestsError:  # this round was dearer than those before it
                if not count:
                    raise
                self.ran_out_of_requests = True
                break
            count = items.stop
            if stage not in self.reached:
                rounds_left = int(min(goal, max(self.left(until), 0) / max(self.spent - before, 1e-9)))
                within_reach = min(goal, max(2 * step, count + step * rounds_left))
        progress(stage, count, count)
        self.cut_short |= count < most
        self.reach(stage, count)
        return count

    def in_growing_rounds(
        self,
        stage: str,
        until: float,
        largest: int,
        most: int,
        work: Callable[[slice], None],
        progress: Progress,
    ) -> int:
        """Do as `in_rounds` does, for items of which even a few may take the whole budget.

        The first round has two items. Each later one has at most twice as many as the last, at most
        `largest`, and at most half of those that the budget still allows.
        """
        goal = self.reached.get(stage, most)
        count = 0
        size = 2
        while count < goal and size:
            progress(stage, count, goal)
            before = self.spent
            items = slice(count, min(count + size, goal))
            try:
                work(items)
            except OutOfRequestsError:
                if not count:
                    raise
                self.ran_out_of_requests = True
                break
            per_item = max(self.spent - before, 1e-9) / (items.stop - count)
            count = items.stop
            size = min(2 * size, largest)
            if stage not in self.reached:
                affordable = int(max(self.left(until), 0) / per_item)
                size = min(size, math.ceil(affordable / 2))
        progress(stage, count, count)
        self.cut_short |= count < most
        self.reach(stage, count)
        return count
