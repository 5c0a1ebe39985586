"""The one clock: a run's time budget, the speed of each kind of work, and how far each stage came."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tokentilt.core.progress import Progress
from tokentilt.store.files import if_sound, read_record, write_record

USUAL = ""  # the kind of work whose rate stands for any that has not been timed
_TELLING_SECONDS = 5  # a shorter step is mostly overhead


class Clock:
    """With a `file`, a later clock goes on from this one, so that a resumed run takes the same steps."""

    def __init__(self, minutes: float | None, file: Path | None = None) -> None:
        earlier, self._file = if_sound(read_record, file) or {}, file
        self.budget = math.inf if minutes is None else 60 * minutes
        self.reached: dict[str, int] = earlier.get("reached", {})  # each stage's count of texts or phrases
        self.rates: dict[str, float] = earlier.get("rates", {})  # seconds for a token through the model
        self._started = time.monotonic() - earlier.get("spent", 0)
        self.cut_short = False

    @property
    def spent(self) -> float:
        return float(time.monotonic() - self._started)

    def left(self, share: float = 1) -> float:
        """The seconds until this share of the budget is spent."""
        return share * self.budget - self.spent

    def seconds(self, kind: str, tokens: float) -> float:
        return self.rates.get(kind, self.rates[USUAL]) * tokens

    @contextmanager
    def timing(self, kind: str, tokens: float, typical: bool = False) -> Iterator[None]:
        """A `typical` step sets the usual rate too, so that a machine that has got busy is noticed."""
        before = self.spent
        yield
        if tokens:
            self.rates[kind] = (self.spent - before) / tokens
            if typical and self.spent - before > _TELLING_SECONDS:
                self.rates[USUAL] = self.rates[kind]

    def reach(self, stage: str, count: int) -> None:
        if count > self.reached.get(stage, 0):
            self.reached[stage] = count
            if self._file:
                write_record(self._file, {"reached": self.reached, "rates": self.rates, "spent": self.spent})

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
            work(items)
            count = items.stop
            if stage not in self.reached:
                rounds_left = int(min(goal, max(self.left(until), 0) / max(self.spent - before, 1e-9)))
                within_reach = min(goal, max(2 * step, count + step * rounds_left))
        progress(stage, count, count)
        self.cut_short |= count < most
        self.reach(stage, count)
        return count
