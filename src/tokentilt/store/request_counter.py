"""The count of the requests to a server, and of its incomplete or unreadable replies.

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
    UNREADABLE = ord("n")  # a reply that gives no class or number
    BLOCKED = ord("k")  # a request or a reply that a content filter stopped


class RequestCounter:
    """Counts each kind of event. With a `file`, the counts go on from those of earlier runs."""

    def __init__(self, file: Path | None = None) -> None:
        """Start from the counts that earlier runs left in `file`, which has one byte for each event.

        With no file, the counts start at zero and are kept only in memory.
        """
        self.file = file
        self._lock = threading.Lock()  # requests are sent from several threads
        stored = file.read_bytes() if file and file.exists() else b""
        self.counts = Counter(stored)
        # The codes of any two events differ in two bits or more, so a flipped bit gives an unknown byte.
        # Such a byte may have been a request, so it counts as one, and a limit is never exceeded.
        self._unreadable = 0  # how many of the file's bytes are unknown
        for byte in set(self.counts) - set(Event):
            self._unreadable += self.counts.pop(byte)
        self.counts[Event.SENT] += self._unreadable
        self._of_earlier_runs = self.counts.copy()

    @property
    def sent_by_earlier_runs(self) -> int:
        return self._of_earlier_runs[Event.SENT]

    def repair(self, stored_replies: int) -> bool:
        """Correct the counts and their file if they are wrong, tell the user, and return whether they were.

        They are wrong if the file had damaged bytes, or if fewer requests count as sent or as answered than
        `stored_replies`, the number of the server's replies that are in the cache.
        """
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
        """Subtract the events of earlier runs from the counts and the file, so only this run's remain."""
        if self._of_earlier_runs.total():
            self.counts -= self._of_earlier_runs
            self._of_earlier_runs = Counter()
            self._rewrite()

    def _rewrite(self) -> None:
        """Rewrite the counter's file, if it has one, from the present counts: one byte for each event."""
        if self.file:
            with atomic(self.file) as scratch:
                scratch.write_bytes(bytes(self.counts.elements()))

    def add(self, event: Event, most: int | None = None) -> bool:
        """Add one to an event's count, in memory and in the file, and return True.

        If the count has already reached the limit `most`, add nothing and return False. None means no limit.
        """
        with self._lock:
            if most is not None and self.counts[event] >= most:
                return False
            if self.file:
                with self.file.open("ab") as stream:
                    stream.write(bytes([event]))
            self.counts[event] += 1
            return True

    def notes(self) -> list[Note]:
        """Return notes on how many replies were incomplete, unreadable or blocked, if any was.

        `bounded` counts the replies in which some class was not among the returned top tokens. `unsure`
        counts those in which the missing tokens could move a probability by over a percentage point.
        """
        total = self.counts[Event.ANSWERED]
        bounded = self.counts[Event.BOUNDED]
        unsure = self.counts[Event.UNSURE]
        notes = []
        if bounded or unsure:
            notes.append(Note("incomplete_replies", total=total, bounded=bounded, unsure=unsure))
        if unreadable := self.counts[Event.UNREADABLE]:
            notes.append(Note("unreadable_replies", count=unreadable, total=total))
        if blocked := self.counts[Event.BLOCKED]:
            notes.append(Note("blocked_replies", count=blocked, total=total))
        return notes


def counter_in(folder: Path, model: str, options: Serving) -> RequestCounter:
    """Return the request counter of a served model, which keeps its counts in a file in `folder`.

    The file is named by a digest of the model, its address and its prompt options, so the same model with
    another prompt has a separate count.
    """
    asked = options.model_dump(include={"base_url", "prompt", "system", "classes", "top_logprobs"})
    return RequestCounter(folder / f"{_PREFIX}{digest(model, sorted(asked.items()))}")


def has_counts(folder: Path) -> bool:
    """Return whether any run in this folder has sent a request."""
    return any(folder.glob(f"{_PREFIX}*"))


def move_counts(source: Path, folder: Path) -> None:
    """Append each request count file in the folder `source` to its namesake in `folder`, and delete it."""
    for file in list(source.glob(f"{_PREFIX}*")):
        with (folder / file.name).open("ab") as stream:
            stream.write(file.read_bytes())
        file.unlink()
