"""How a run tells of itself: notes, and a bar with the time left."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

from tokentilt.core.escaping import spelled_out

log = logging.getLogger(__name__)

Show = Callable[[str], None]
_WIDTH = 30  # of a bar
_FIRST_LINE = 15  # seconds into a task. Each later line waits until the time has doubled
_PATIENCE = 30  # seconds without an answer, before the wait is first told


def say(line: str) -> None:
    print(spelled_out(line), file=sys.stderr, flush=True)


def tell(outcome: object) -> None:
    """On the standard output. It may quote a file's name."""
    print(spelled_out(outcome))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


@contextmanager
def waiting(source: str) -> Iterator[Callable[[], None]]:
    """Say so while `source` keeps us waiting, ever more rarely. Call the result on each sign of life."""
    ended, last_heard = threading.Event(), time.monotonic()

    def heard() -> None:
        nonlocal last_heard
        last_heard = time.monotonic()

    def watch() -> None:
        told = 0.0
        while not ended.wait(_PATIENCE / 10):
            if (silence := time.monotonic() - last_heard) < told:
                told = 0
            if silence >= max(_PATIENCE, 2 * told):
                say(f"Still waiting for {source}, after {duration(silence)}. Ctrl-C stops the run.")
                told = silence

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield heard
    finally:
        ended.set()


def bar(task: str, done: int, total: int, share: float, gained: float, elapsed: float) -> str:
    """`share` of the work is done, and `gained` of it in the last `elapsed` seconds."""
    filled = int(share * _WIDTH)
    task = spelled_out(task)
    line = f"{task}: [{'#' * filled}{'.' * (_WIDTH - filled)}] {int(share * 100):3d}%  {done}/{total}"
    if done == total:
        return f"{line}, in {duration(elapsed)}"
    if gained < 0.02 and (gained <= 0 or elapsed < 120):  # so far it is mostly the time of starting
        return line
    return f"{line}, about {duration(elapsed * (1 - share) / gained)} left"


class Progress:
    """A terminal or notebook shows the bar until the `with` ends. Elsewhere `show_line` gets it at times."""

    def __init__(self, show_note: Show = say, show_line: Show = log.info) -> None:
        self.notes: list[str] = []
        self._show_note, self._show_line = show_note, show_line
        self._task: str | None = None

    def note(self, line: str) -> None:
        """Something that a reader of the result must know. It is shown once, and stored with the result."""
        if line not in self.notes:
            self.notes.append(line)
            self._show_note(spelled_out(line))

    def __call__(self, task: str, done: int, total: int, share: float | None = None) -> None:
        """Where the steps differ in size, `share` says how much of the work is done."""
        share = done / max(total, 1) if share is None else share
        if task != self._task:
            self._started, self._first_share, self._next_line = time.monotonic(), share, float(_FIRST_LINE)
        self._task, elapsed = None if done == total else task, time.monotonic() - self._started
        line = bar(task, done, total, share, share - self._first_share, elapsed)
        if self._live:
            self._live.update(line, refresh=True)
        elif done == total or elapsed >= self._next_line:
            self._next_line = 2 * elapsed
            self._show_line(line)

    @cached_property
    def _live(self) -> Any:
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        if not (console.is_interactive or (console.is_jupyter and "ipywidgets" in sys.modules)):
            return None
        live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        live.start()
        return live

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if live := vars(self).get("_live"):
            live.stop()
