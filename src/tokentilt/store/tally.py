"""The count of the requests to a server, and of its incomplete answers.

Its file gains one byte for each event, so a kill loses none, and a limit holds over all runs in one folder.
"""

import threading
from collections import Counter
from enum import IntEnum
from pathlib import Path

from tokentilt.config.serving import Serving
from tokentilt.store.files import digest


class Event(IntEnum):
    SENT = ord("s")
    ANSWERED = ord("a")
    BOUNDED = ord("b")  # an answer in which a class was not among the returned tokens
    UNSURE = ord("u")  # an answer in which what is not known may move a probability by over a point


class Tally:
    def __init__(self, file: Path | None = None) -> None:
        self._file, self._lock = file, threading.Lock()
        self.counts = Counter(file.read_bytes() if file and file.exists() else b"")

    def add(self, event: Event, most: int | None = None) -> bool:
        """Count the event, unless it has happened `most` times already."""
        with self._lock:
            if most is not None and self.counts[event] >= most:
                return False
            if self._file:
                with self._file.open("ab") as stream:
                    stream.write(bytes([event]))
            self.counts[event] += 1
            return True

    def note(self) -> str:
        """What a reader of the scores must know, if anything."""
        answered, bounded, unsure = (
            self.counts[one] for one in (Event.ANSWERED, Event.BOUNDED, Event.UNSURE)
        )
        missing = (
            f"In {bounded:,} of the server's {answered:,} answers, a class was not among the tokens that it "
            "returned. Such a class was given the most that it can have had. "
        )
        if not unsure:
            return f"{missing}That moves no probability by more than 1 point." if bounded else ""
        return (
            f"{missing * bool(bounded)}In {unsure:,} of {answered:,} answers, a probability may be off by "
            "more than 1 point, since a class was missing or its first token may also begin another class. "
            "Name the answers in the prompt, and choose ones that begin differently."
        )


def tally_in(folder: Path, model: str, options: Serving) -> Tally:
    """Another question to the same model is other work, with a count of its own."""
    asked = options.model_dump(include={"base_url", "prompt", "system", "classes", "top_logprobs"})
    return Tally(folder / f"requests-{digest(model, sorted(asked.items()))}")
