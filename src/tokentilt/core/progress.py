"""How a run tells of itself: notes, and a bar with the time left."""

import logging
import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

from tokentilt.core.escaping import spelled_out
from tokentilt.core.notes import Note, ShowNote, ignore

log = logging.getLogger(__name__)

Show = Callable[[str], None]
_FIRST_LINE = 15.0  # seconds into a task. Each later line waits until the time has doubled
_PATIENCE = 30  # seconds without a sign of life, before the wait is first told


def say(line: str) -> None:
    """Print a line on the standard error, with its control characters spelled out."""
    print(spelled_out(line), file=sys.stderr, flush=True)


def tell(outcome: object) -> None:
    """Print a command's outcome on the standard output, with its control characters spelled out."""
    print(spelled_out(outcome))


def duration(seconds: float) -> str:
    """Return a time in seconds, minutes or hours, whichever reads best."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def waiting(source: str) -> Iterator[Callable[[], None]]:
    """Say so while `source` keeps us waiting, ever more rarely. Call the result on each sign of life."""
    ended = threading.Event()
    last_heard = time.monotonic()

    def heard() -> None:
        """Record a sign of life."""
        nonlocal last_heard
        last_heard = time.monotonic()

    def watch() -> None:
        """Say that we are still waiting, each time that the silence has doubled."""
        told = 0.0  # how long the silence was when it was last told
        while not ended.wait(_PATIENCE / 10):
            silence = time.monotonic() - last_heard
            if silence < told:  # there was a sign of life
                told = 0
            if silence >= max(_PATIENCE, 2 * told):
                say(f"Still waiting for {source}, after {duration(silence)}. Ctrl-C stops the run.")
                told = silence

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield heard
    finally:
        ended.set()


class Progress:
    """Shows how far a task is, and keeps a run's notes.

    A terminal or a notebook has a bar until the `with` ends. Elsewhere `show_line` gets a few plain lines.
    The entry point gives `show_note`, since the words of a note are in `report/`.
    """

    def __init__(self, show_note: ShowNote = ignore, show_line: Show = log.info) -> None:
        self.notes: list[Note] = []
        self._show_note = show_note
        self._show_line = show_line
        self._task: str | None = None  # the one that is under way

    def note(self, note: Note) -> None:
        """Show once what a reader of the result must know, and keep it to be stored with the result."""
        if note not in self.notes:
            self.notes.append(note)
            self._show_note(note)

    def __call__(self, task: str, done: int, total: int, share: float | None = None) -> None:
        """Show that `done` steps of `total` are done. If they differ in size, `share` is that of the work."""
        if share is None:
            share = done / max(total, 1)
        (row,) = self._bar.tasks
        count = f"{done}/{total}"
        if task != self._task:
            self._bar.reset(row.id, completed=share, description=spelled_out(task), visible=True, count=count)
            self._next_line = _FIRST_LINE
        is_finished = done == total
        self._task = None if is_finished else task
        self._bar.update(row.id, completed=share, count=count, refresh=is_finished)
        if self._bar.disable and (is_finished or row.elapsed >= self._next_line):
            self._next_line = 2 * row.elapsed
            self._show_line(_plain_line(row, is_finished))

    @cached_property
    def _bar(self) -> Any:
        """The display of rich, with one row. Where it cannot be drawn, it still estimates the time left."""
        from rich import progress
        from rich.console import Console

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        has_widgets = console.is_jupyter and "ipywidgets" in sys.modules
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[count]}, time left"),
            progress.TimeRemainingColumn(),
            console=console,
            disable=not (console.is_interactive or has_widgets),
            get_time=time.monotonic,
            speed_estimate_period=math.inf,  # one step may take hours
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=1, visible=False)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Take the bar away, if one was ever made."""
        if bar := vars(self).get("_bar"):
            bar.live.stop()


def _plain_line(row: Any, is_finished: bool) -> str:
    """Return a row of the bar as text, such as "lime: 40%  8/20, about 2 min left"."""
    line = f"{row.description}: {int(row.percentage)}%  {row.fields['count']}"
    if is_finished:
        return f"{line}, in {duration(row.elapsed)}"
    return f"{line}, about {duration(row.time_remaining)} left" if row.time_remaining else line
