"""The clock of a run that works against the time: its budget, and how far each stage came."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from tokentilt.core.errors import OutOfRequestsError
from tokentilt.core.progress import Progress
from tokentilt.models.server import Server
from tokentilt.store.files import if_sound, read_record, write_record

_NO_LIMIT = 1e12  # seconds. It is finite, so that a request has a share of it


class Clock:
    """Keeps a run within its budget.

    With a `file`, a later clock goes on from this one, so that a resumed run takes the same steps.

    Where a `server` allows only so many requests, each counts as its share of the time. So a plan that fits
    the seconds fits the requests too.
    """

    def __init__(self, minutes: float | None, file: Path | None = None, server: Server | None = None) -> None:
        """Start the clock with a budget of `minutes`, or with no limit if that is None.

        If an earlier run saved its state in `file`, go on with that run's elapsed time and progress.
        If `server` has a limit on requests, each request uses up an equal share of the budget.
        """
        self._file = file
        self._server = server
        earlier = if_sound(read_record, file) or {}
        self.budget = _NO_LIMIT if minutes is None else 60 * minutes
        self.reached: dict[str, int] = earlier.get("reached", {})  # each stage's count of texts or phrases
        self._started = time.monotonic() - earlier.get("spent", 0)
        max_requests = server.options.max_requests if server else None
        # The seconds of the budget that one request uses up.
        self._per_request = self.budget / max_requests if max_requests else 0
        self.cut_short = False  # a stage ended before its last item
        self.ran_out_of_requests = False  # a request was refused for the limit, to any model of this run

    @property
    def elapsed(self) -> float:
        """The seconds since the start, including those of the run that is resumed."""
        return float(time.monotonic() - self._started)

    @property
    def spent_on_requests(self) -> float:
        """The seconds of the budget that the requests sent so far have used up.

        With a limit of N requests, each counts as 1/N of the budget. Without a limit this is 0.
        """
        return self._server.sent * self._per_request if self._server else 0

    @property
    def spent(self) -> float:
        """The seconds of the budget that are used up, by time or by requests."""
        return max(self.elapsed, self.spent_on_requests)

    @property
    def counts_requests(self) -> bool:
        """Whether a server's limit on requests will be reached before the time limit."""
        return self.elapsed < self.spent_on_requests

    def left(self, share: float = 1) -> float:
        """Return the seconds left until `share` of the budget is spent; negative if it is overspent."""
        return share * self.budget - self.spent

    def reach(self, stage: str, count: int) -> None:
        """Record that a stage has finished `count` items, if that is more than before.

        The clock's state is then saved to its file, if any, so that a resumed run goes just as far.
        """
        if count > self.reached.get(stage, 0):
            self.reached[stage] = count
            if self._file:
                record = {"reached": self.reached, "spent": self.elapsed}
                write_record(self._file, record)

    def in_rounds(
        self,
        stage: str,
        until: float,
        step: int,
        most: int,
        work: Callable[[slice], None],
        progress: Progress,
    ) -> int:
        """Call `work` on consecutive slices of `step` items, and return how many items were done.

        Stop at `most` items, when a server's requests run out, or when another round would pass the share
        `until` of the budget. The time never stops the first two rounds. A `stage` that an earlier run
        finished is repeated up to the same count, whatever the time.

        Stopping never depends on the results of `work`, so statistical tests on them stay valid.
        """
        goal = self.reached.get(stage, most)
        within_reach = goal
        count = 0
        while count < within_reach:
            progress(stage, count, within_reach)
            before = self.spent
            items = slice(count, min(count + step, goal))
            if not self._try_round(work, items):
                break
            count = items.stop
            if stage not in self.reached:
                seconds_left = max(self.left(until), 0)
                per_round = max(self.spent - before, 1e-9)
                rounds_left = int(min(goal, seconds_left / per_round))
                within_reach = min(goal, max(2 * step, count + step * rounds_left))
        self._end_stage(stage, count, most, progress)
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
        """Call `work` on consecutive, growing slices of items, and return how many items were done.

        This is for items so expensive that a few may take the whole budget. The first round has two items.
        Each later round has at most twice as many as the last, at most `largest`, and at most half of the
        items that still fit into the share `until` of the budget.

        Stop at `most` items, or when the time or a server's requests run out. A `stage` that an earlier run
        finished is repeated up to the same count, whatever the time.
        """
        goal = self.reached.get(stage, most)
        count = 0
        size = 2
        while count < goal and size:
            progress(stage, count, goal)
            before = self.spent
            items = slice(count, min(count + size, goal))
            if not self._try_round(work, items):
                break
            per_item = max(self.spent - before, 1e-9) / (items.stop - count)
            count = items.stop
            size = min(2 * size, largest)
            if stage not in self.reached:
                affordable = int(max(self.left(until), 0) / per_item)
                size = min(size, math.ceil(affordable / 2))
        self._end_stage(stage, count, most, progress)
        return count

    def _try_round(self, work: Callable[[slice], None], items: slice) -> bool:
        """Call `work` on a slice of items, and return False if a server's requests ran out meanwhile.

        In the first round that error is raised instead, since there is no result to go on with.
        """
        try:
            work(items)
        except OutOfRequestsError:  # this round was more expensive than those before it
            if items.start == 0:
                raise
            self.ran_out_of_requests = True
            return False
        return True

    def _end_stage(self, stage: str, count: int, most: int, progress: Progress) -> None:
        """Show and record that a stage has ended after `count` of its `most` items."""
        progress(stage, count, count)
        if count < most:
            self.cut_short = True
        self.reach(stage, count)
