"""How a run tells of itself: notes, and bars in a terminal or log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 15


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


class Progress:
    """Call it with a task's name, the steps done and the steps in all. Bars end with its `with`."""

    def __init__(self, show_note: Callable[[str], None] = say) -> None:
        self.notes: list[str] = []
        self._show_note = show_note
        self._starts: dict[str, tuple[float, int]] = {}
        self._logged = time.monotonic()

    def note(self, line: str) -> None:
        """Something that a reader of the result must know. It is shown once, and stored with the result."""
        if line not in self.notes:
            self.notes.append(line)
            self._show_note(line)

    def __call__(self, task: str, done: int, total: int) -> None:
        now = time.monotonic()
        started, first = self._starts.setdefault(task, (now, done))
        if bars := self._bars:
            known = next((bar.id for bar in bars.tasks if bar.description == task), None)
            bars.update(bars.add_task(task) if known is None else known, completed=done, total=total)
        elif done == total:
            log.info("%s: %d/%d", task, done, total)
        elif now - self._logged >= _SECONDS_BETWEEN_LINES and done > first:
            left = (now - started) / (done - first) * (total - done)
            log.info("%s: %d/%d, about %s left", task, done, total, duration(left))
            self._logged = now

    @cached_property
    def _bars(self) -> Any:
        """None where there is no terminal or notebook. The caller's logging then decides what is shown."""
        from rich import progress as rich
        from rich.console import Console

        console = Console(stderr=True)
        if not (console.is_terminal or (console.is_jupyter and "ipywidgets" in sys.modules)):
            return None
        name = rich.TextColumn("{task.description}", markup=False)
        columns = name, rich.BarColumn(), rich.MofNCompleteColumn(), rich.TimeElapsedColumn()
        bars = rich.Progress(*columns, console=console, transient=True, refresh_per_second=2)
        bars.start()
        return bars

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._starts and self._bars:
            self._bars.stop()
