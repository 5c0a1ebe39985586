"""The count of the requests to a server, and of its incomplete replies.

Its file gains one byte for each event, so a kill loses none, and a limit holds over all runs in one folder.
"""

import threading
from collections import Counter
from enum import IntEnum
from pathlib import Path

from tokentilt.config.serving import Serving
from tokentilt.core.notes import Note
from tokentilt.core.progress import say
from tokentilt.store.files import atomic, digest

_PREFIX = "requests-"


class Event(IntEnum):
    SENT = ord("s")
    ANSWERED = ord("a")
    BOUNDED = ord("b")  # a reply in which a class was not among the returned tokens
    UNSURE = ord("u")  # a reply in which what is not known may move a probability by over a point


class RequestCounter:
    """Counts each kind of event. With a `file`, the counts go on from those of earlier runs."""

    def __init__(self, file: Path | None = None) -> None:
        self.file = file
        self._lock = threading.Lock()
        stored = file.read_bytes() if file and file.exists() else b""
        self.counts = Counter(stored)
        # Any two events differ in two bits or more. A byte that is none may have been a request.
        self._unreadable = 0
        for byte in set(self.counts) - set(Event):
            self._unreadable += self.counts.pop(byte)
        self.counts[Event.SENT] += self._unreadable
        self._of_earlier_runs = self.counts.copy()

    @property
    def sent_by_earlier_runs(self) -> int:
        return self._of_earlier_runs[Event.SENT]

    def repair(self, stored_replies: int) -> bool:
        """Rewrite a count that is damaged, or lower than the stored replies allow. Return whether it was."""
        at_least = Counter[int]({Event.SENT: stored_replies, Event.ANSWERED: stored_replies})
        missing = at_least - self.counts
        if not (missing or self._unreadable):
            return False
        self.counts += missing
        self._of_earlier_runs += missing
        self._unreadable = 0
        self._rewrite()
        say(
            f"{self.file} is damaged or incomplete. From it and the stored replies, "
            f"{self.counts[Event.SENT]:,} requests count as sent."
        )
        return True

    def forget_earlier_runs(self) -> None:
        """Start a new count, which holds only what this run has sent."""
        if self._of_earlier_runs.total():
            self.counts -= self._of_earlier_runs
            self._of_earlier_runs = Counter()
            self._rewrite()

    def _rewrite(self) -> None:
        """Replace the file by one that has the present counts."""
        if self.file:
            with atomic(self.file) as scratch:
                scratch.write_bytes(bytes(self.counts.elements()))

    def add(self, event: Event, most: int | None = None) -> bool:
        """Count the event, unless it has happened `most` times already. Return whether it was counted."""
        with self._lock:
            if most is not None and self.counts[event] >= most:
                return False
            if self.file:
                with self.file.open("ab") as stream:
                    stream.write(bytes([event]))
            self.counts[event] += 1
            return True

    def note(self) -> Note | None:
        """Return a note on the incomplete replies, or None if there were none."""
        bounded = self.counts[Event.BOUNDED]
        unsure = self.counts[Event.UNSURE]
        if not (bounded or unsure):
            return None
        return Note("incomplete_replies", total=self.counts[Event.ANSWERED], bounded=bounded, unsure=unsure)


def counter_in(folder: Path, model: str, options: Serving) -> RequestCounter:
    """Return the counter of a served model in this folder.

    Another question to the same model is other work, with a count of its own.
    """
    asked = options.model_dump(include={"base_url", "prompt", "system", "classes", "top_logprobs"})
    return RequestCounter(folder / f"{_PREFIX}{digest(model, sorted(asked.items()))}")


def has_counts(folder: Path) -> bool:
    """Return whether any run in this folder has sent a request."""
    return any(folder.glob(f"{_PREFIX}*"))


def move_counts(source: Path, folder: Path) -> None:
    """Add the counts in `source` to those in `folder`, and remove them from `source`."""
    for file in list(source.glob(f"{_PREFIX}*")):
        with (folder / file.name).open("ab") as stream:
            stream.write(file.read_bytes())
        file.unlink()
