"""Progress reports, as log lines that suit both a terminal and a cluster's log file."""

import logging
import time
from collections.abc import Callable

# Called with a task's name, the steps done and the steps in all.
Progress = Callable[[str, int, int], None]

log = logging.getLogger(__name__)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class LoggedProgress:
    """Logs a line at most every `interval` seconds, and one when a task ends."""

    def __init__(self, interval: float = 15) -> None:
        self._interval = interval
        self._starts: dict[str, tuple[float, int]] = {}
        self._logged = time.monotonic()

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        started, first = self._starts.setdefault(task, (now, done))
        if done == total:
            log.info("%s: %d/%d", task, done, total)
        elif now - self._logged >= self._interval and done > first:
            left = (now - started) / (done - first) * (total - done)
            log.info("%s: %d/%d, about %s left", task, done, total, duration(left))
            self._logged = now
