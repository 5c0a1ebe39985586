"""Progress reports, as log lines for a cluster's log file, and as bars for a terminal."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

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


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    handler, level = logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def terminal_progress(quiet: bool = False) -> Iterator[Progress]:
    """Bars in a terminal or a notebook. Elsewhere log lines, which `quiet` leaves to the caller's logging."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_terminal or (console.is_jupyter and "ipywidgets" in sys.modules)):
        with nullcontext() if quiet or log.handlers else _logging_to_stderr():
            yield LoggedProgress()
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
    )
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=console, transient=True, refresh_per_second=2
    ) as display:
        tasks: dict[str, bars.TaskID] = {}

        def show(task: str, done: int, total: int) -> None:
            if task not in tasks:
                tasks[task] = display.add_task(task, total=total)
            display.update(tasks[task], completed=done)

        yield show
