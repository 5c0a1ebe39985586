"""The one memory of a model's answers. Methods, tests and `reliance` all ask through it.

It is a SQLite table, in this process or in a file. Each batch is committed as it is answered, so a run
that is killed loses at most the batch that it was at. A damaged answer is dropped, and so is asked again.
"""

import hashlib
import sqlite3
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tokentilt.core.progress import say
from tokentilt.store import output_migrations, outputs

T = TypeVar("T")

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
    def __init__(self, file: Path | None = None, keeps_all: bool = False) -> None:
        """With `keeps_all` it forgets nothing, and also keeps the inputs of the `latest` step."""
        self._file = file
        self._keeps_all = keeps_all
        self.was_damaged = False
        self._connect()
        self._repairing(self._set_up)

    def _connect(self) -> None:
        self._db = outputs.connect(self._file)
        self._close = weakref.finalize(self, self._db.close)

    def _set_up(self) -> None:
        outputs.set_up(self._db)
        output_migrations.upgrade(self._db)

    def _repairing(self, operation: Callable[[], T]) -> T:
        """Do the operation. If it meets damage, rebuild the file from what is sound, and do it again."""
        try:
            return operation()
        except outputs.READ_ERRORS as error:
            if self._file is None or outputs.is_disk_failure(error):
                raise
        say(f"{self._file} is damaged, so what is lost of it is computed again.")
        self.was_damaged = True
        outputs.rebuild(self._file, self._db)
        self._connect()
        self._set_up()
        return operation()

    def close(self) -> None:
        self._close()

    def __len__(self) -> int:
        return int(self._select("SELECT count(*) FROM outputs")[0][0])

    def recall(self, keys: Iterable[bytes]) -> dict[bytes, Answer]:
        """Return the answers that are known, by key."""
        wanted = list(set(keys))
        return self._repairing(lambda: self._recall(wanted))

    def _recall(self, keys: list[bytes]) -> dict[bytes, Answer]:
        known = {}
        for start in range(0, len(keys), _KEYS_IN_A_QUERY):
            some = keys[start : start + _KEYS_IN_A_QUERY]
            slots = ",".join("?" * len(some))
            query = f"SELECT key, logits, seconds, checksum FROM outputs WHERE key IN ({slots})"
            for key, logits, seconds, checksum in self._db.execute(query, some).fetchall():
                if self._file and not outputs.is_sound(key, logits, seconds, checksum):
                    raise sqlite3.DatabaseError("a row does not match its checksum")
                known[key] = Answer(logits, seconds)
        return known

    def keep(
        self, inputs: Iterable[bytes], logits: np.ndarray, seconds: float, draw: bytes = b""
    ) -> dict[bytes, Answer]:
        """Add the answers to one batch, which took `seconds`, and return them by key."""
        answers = {}
        rows = []
        for model_input, row in zip(inputs, logits, strict=True):
            key = key_of(model_input, draw)
            answers[key] = Answer(row.tobytes(), seconds / len(logits))
            is_sampled = key[0] < 256 / SAMPLED and not draw
            rows.append(outputs.new_row(key, *answers[key], model_input if is_sampled else None))
        self._repairing(lambda: self._insert(rows))
        return answers

    def take_over(self, other: "Memory") -> None:
        """Add another memory's answers. Where both have one, this one's stays."""
        rows = other._select(f"SELECT {outputs.COLUMNS} FROM outputs")
        self._repairing(lambda: self._insert(rows))

    def clear(self) -> None:
        self._repairing(lambda: self._db.executescript("DELETE FROM outputs; DELETE FROM latest"))

    def cite(self, inputs: Iterable[bytes], instead_of: Iterable[bytes] = ()) -> None:
        """Mark the answers that a result rests on, so that a resumed run asks for them again."""
        marked = [(model_input, key_of(model_input)) for model_input in inputs]
        replaced = [(key_of(model_input),) for model_input in instead_of]

        def mark() -> None:
            with self._db:
                self._db.executemany("UPDATE outputs SET input = NULL, cited = 0 WHERE key = ?", replaced)
                self._db.executemany("UPDATE outputs SET input = ?, cited = 1 WHERE key = ?", marked)

        self._repairing(mark)

    def begin_step(self, inputs: Iterable[bytes]) -> None:
        """Note the inputs that the model is about to get. No result cites them until all are answered."""
        if not self._keeps_all:
            return
        rows = [(model_input,) for model_input in inputs]

        def replace() -> None:
            with self._db:
                self._db.execute("DELETE FROM latest")
                self._db.executemany("INSERT INTO latest VALUES (?)", rows)

        self._repairing(replace)

    def cited(self) -> list[bytes]:
        """Return the inputs of all cited answers."""
        return self._answered("SELECT input FROM outputs WHERE cited")

    def sample(self, count: int) -> list[bytes]:
        """Return the inputs of a random few of the answers that are not cited."""
        return self._answered("SELECT input FROM outputs WHERE input IS NOT NULL AND NOT cited")[:count]

    def latest(self, count: int) -> list[bytes]:
        """Return the inputs of a random few of the answers of the last step."""
        return self._answered("SELECT input FROM latest")[:count]

    def _answered(self, query: str) -> list[bytes]:
        """Return the selected inputs that have an answer, by key. Keys are digests, so that is at random."""
        inputs = {key_of(one): one for (one,) in self._select(query) if isinstance(one, bytes)}
        return [inputs[key] for key in sorted(self.recall(inputs))]

    def _select(self, query: str) -> list[Any]:
        return self._repairing(lambda: self._db.execute(query).fetchall())

    def _insert(self, rows: Iterable[outputs.Row]) -> None:
        with self._db:
            outputs.insert(self._db, rows)
            while not self._keeps_all and self._bytes_in_use() > MOST_BYTES:
                quarter = self._value("SELECT count(*) FROM outputs") // 4 + 1
                oldest = "SELECT rowid FROM outputs ORDER BY rowid LIMIT ?"
                if not self._db.execute(f"DELETE FROM outputs WHERE rowid IN ({oldest})", [quarter]).rowcount:
                    break

    def _bytes_in_use(self) -> int:
        pages = self._value("PRAGMA page_count") - self._value("PRAGMA freelist_count")
        return pages * self._value("PRAGMA page_size")

    def _value(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0])
