"""The one memory of a model's answers. Methods, tests and `reliance` all ask through it.

It is a SQLite table, in this process or in a file. Each batch is committed as it is answered, so a run
that is killed loses at most the batch that it was at.
"""

import hashlib
import sqlite3
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

MOST_BYTES = 100_000_000  # about a million answers. Beyond it, the oldest quarter is forgotten
SAMPLED = 25  # one answer in this many keeps its input, so that it can be asked again
_KEYS_IN_A_QUERY = 900  # older versions of SQLite take 999


class Answer(NamedTuple):
    logits: bytes  # one float64 for each class
    seconds: float  # its share of the time that its batch took


def key_of(model_input: bytes, draw: bytes = b"") -> bytes:
    """A noisy model is asked the same input again under another `draw`."""
    return hashlib.blake2b(model_input, digest_size=16, person=draw).digest()


class Memory:
    def __init__(self, file: Path | None = None) -> None:
        """A damaged file raises `sqlite3.DatabaseError`. Its folder's lock keeps other runs out of it."""
        place = f"{file.absolute().as_uri()}?nolock=1" if file else ":memory:"
        self._db = sqlite3.connect(place, uri=True, check_same_thread=False)
        self.close = weakref.finalize(self, self._db.close)
        if self._value("PRAGMA quick_check") != "ok":
            raise sqlite3.DatabaseError("its pages do not fit together")
        self._db.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE; CREATE TABLE IF NOT EXISTS answers "
            "(key BLOB PRIMARY KEY, logits BLOB, seconds REAL, input BLOB, cited INTEGER)"
        )

    def __len__(self) -> int:
        return int(self._value("SELECT count(*) FROM answers"))

    def recall(self, keys: Iterable[bytes]) -> dict[bytes, Answer]:
        """The answers that are known, by key."""
        wanted, known = list(set(keys)), dict[bytes, Answer]()
        for start in range(0, len(wanted), _KEYS_IN_A_QUERY):
            some = wanted[start : start + _KEYS_IN_A_QUERY]
            query = f"SELECT key, logits, seconds FROM answers WHERE key IN ({','.join('?' * len(some))})"
            known |= {key: Answer(logits, seconds) for key, logits, seconds in self._db.execute(query, some)}
        return known

    def keep(
        self, inputs: Iterable[bytes], logits: np.ndarray, seconds: float, draw: bytes = b""
    ) -> dict[bytes, Answer]:
        """Add the answers to one batch, which took `seconds`, and return them by key."""
        answers, rows = {}, []
        for model_input, row in zip(inputs, logits, strict=True):
            key = key_of(model_input, draw)
            answers[key] = Answer(row.tobytes(), seconds / len(logits))
            is_sampled = key[0] < 256 / SAMPLED and not draw
            rows.append((key, *answers[key], model_input if is_sampled else None, False))
        self._insert(rows)
        return answers

    def take_over(self, other: "Memory") -> None:
        """Add another memory's answers. Where both have one, this one's stays."""
        self._insert(other._db.execute("SELECT * FROM answers"))

    def clear(self) -> None:
        self._db.executescript("DELETE FROM answers")

    def cite(self, inputs: Iterable[bytes]) -> None:
        """Mark the answers that a result rests on, so that `sample` gives them first."""
        with self._db:
            marked = ((model_input, key_of(model_input)) for model_input in inputs)
            self._db.executemany("UPDATE answers SET input = ?, cited = 1 WHERE key = ?", marked)

    def sample(self, count: int) -> list[bytes]:
        """The inputs of some answers. Keys are digests, so their order is a random one."""
        query = "SELECT input FROM answers WHERE input IS NOT NULL ORDER BY cited DESC, key LIMIT ?"
        return [model_input for (model_input,) in self._db.execute(query, [count])]

    def _insert(self, rows: Iterable[tuple[object, ...]]) -> None:
        with self._db:
            self._db.executemany("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?)", rows)
            while self._bytes_in_use() > MOST_BYTES:
                oldest = "SELECT rowid FROM answers ORDER BY rowid LIMIT ?"
                self._db.execute(f"DELETE FROM answers WHERE rowid IN ({oldest})", [len(self) // 4 + 1])

    def _bytes_in_use(self) -> int:
        pages = int(self._value("PRAGMA page_count")) - int(self._value("PRAGMA freelist_count"))
        return pages * int(self._value("PRAGMA page_size"))

    def _value(self, query: str) -> int | str:
        return self._db.execute(query).fetchone()[0]  # type: ignore[no-any-return]
