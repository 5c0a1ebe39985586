"""How a run tells of itself: notes, and a bar with the time left."""

import logging
import math
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Self

from tokentilt.core.escaping import spelled_out
from tokentilt.core.notes import Note, ShowNote, ignore

log = logging.getLogger(__name__)

Show = Callable[[str], None]
_FIRST_LINE = 15.0  # seconds into a task. Each later line waits until the time has doubled
# Until a task has passed one of these, its start-up inflates the time left.
_EARLY_PERCENT = 5
_EARLY_SECONDS = 100
_PATIENCE = 30  # seconds without a sign of life, before the wait is first told
_NOTES: ContextVar[list[Note]] = ContextVar("notes")  # of the `Progress` whose `with` is open


def say(line: str) -> None:
    """Print a line on the standard error, with its control characters spelled out."""
    print(spelled_out(line), file=sys.stderr, flush=True)


def tell(outcome: object) -> None:
    """Print a command's outcome on the standard output, with its control characters spelled out."""
    print(spelled_out(outcome))


def warn(message: str) -> None:
    """Give a warning, and store it with the result of the run that is under way."""
    warnings.warn(message, stacklevel=3)
    notes = _NOTES.get(None)
    note = Note("warning", message=message)
    if notes is not None and note not in notes:
        notes.append(note)


def duration(seconds: float) -> str:
    """Return a time in seconds, minutes or hours, whichever reads best."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    if seconds < 5400:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


@contextmanager
def waiting(source: str) -> Iterator[Callable[[], None]]:
    """Print "Still waiting for `source`" from a background thread, while the block is silent for long.

    Yields a function to call whenever `source` makes progress, which restarts the timer. The first message
    comes after `_PATIENCE` seconds without such a call, and another each time that the wait has doubled.
    """
    ended = threading.Event()
    last_heard = time.monotonic()

    def heard() -> None:
        """Restart the timer of the wait, because the source has just made progress."""
        nonlocal last_heard
        last_heard = time.monotonic()

    def watch() -> None:
        """Print "Still waiting" after `_PATIENCE` seconds without progress, and whenever that time doubles.

        It runs in a background thread until `ended` is set.
        """
        told = 0.0  # the seconds of silence at the last message
        while not ended.wait(_PATIENCE / 10):
            silence = time.monotonic() - last_heard
            if silence < told:  # there was progress since that message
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

    def __init__(
        self, show_note: ShowNote = ignore, show_line: Show = log.info, longest_silence: float = math.inf
    ) -> None:
        """Take the callbacks that show a note, and a plain line of progress where no bar can be drawn.

        The time between two such lines doubles, up to `longest_silence` seconds.
        """
        self._longest_silence = longest_silence
        self.notes: list[Note] = []  # all that were shown, to be stored with the result
        self._show_note = show_note
        self._show_line = show_line
        self._task: str | None = None  # the name of the task that is under way, if any
        self._stages: set[str] = set()  # those that were told

    def note(self, note: Note) -> None:
        """Show a note and add it to `notes`, to be stored with the result. A repeated note is ignored."""
        if note not in self.notes:
            self.notes.append(note)
            self._show_note(note)

    def stage(self, line: str) -> None:
        """Tell of a stage of many short tasks, once. From then on, no line says that a task is finished."""
        if line not in self._stages and self._bar.disable:
            self._show_line(line)
        self._stages.add(line)

    def __call__(self, task: str, done: int, total: int, share: float | None = None) -> None:
        """Show that `done` of a task's `total` steps are finished. A new `task` name restarts the bar.

        `share` is the fraction of the work that is finished, for steps of unequal size. It defaults to done /
        total. Where no bar can be drawn, a plain line is shown at doubling intervals and at the end.
        """
        if share is None:
            share = done / max(total, 1)
        (row,) = self._bar.tasks
        count = f"{done}/{total}"
        if task != self._task:
            self._bar.reset(row.id, completed=share, description=spelled_out(task), visible=True, count=count)
            self._next_line = _FIRST_LINE  # seconds into the task at which the next plain line is due
        is_finished = done == total
        self._task = None if is_finished else task
        self._bar.update(row.id, completed=share, count=count, refresh=is_finished)
        is_told = (is_finished and not self._stages) or row.elapsed >= self._next_line
        if self._bar.disable and is_told:
            self._next_line = row.elapsed + min(row.elapsed, self._longest_silence)
            self._show_line(_plain_line(row, is_finished))

    @cached_property
    def _bar(self) -> Any:
        """The progress bar of the `rich` library, with a single row. It is started on first use.

        Outside a terminal or a notebook with widgets it draws nothing, but still estimates the time left.
        """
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
            speed_estimate_period=math.inf,  # average over the whole task, as one step may take hours
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=1, visible=False)
        bar.start()
        return bar

    def __enter__(self) -> Self:
        self._entered = _NOTES.set(self.notes)
        return self

    def __exit__(self, *_: object) -> None:
        """Take the bar away, if one was ever made."""
        _NOTES.reset(self._entered)
        if bar := vars(self).get("_bar"):  # reading `self._bar` would create it
            bar.live.stop()


def _plain_line(row: Any, is_finished: bool) -> str:
    """Return a row of the bar as text, such as "lime: 40%  8/20, about 2 min left"."""
    line = f"{row.description}: {int(row.percentage)}%  {row.fields['count']}"
    if is_finished:
        return f"{line}, in {duration(row.elapsed)}"
    if row.time_remaining and (row.percentage >= _EARLY_PERCENT or row.elapsed >= _EARLY_SECONDS):
        return f"{line}, about {duration(row.time_remaining)} left"
    return line
