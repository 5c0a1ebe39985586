"""The one cache of a model's outputs. Methods, tests and `reliance` all ask through it.

It is a SQLite table, in this process or in a file. Each batch is committed as it is done, so a run that is
killed loses at most the batch that it was at. A damaged row is dropped, and so is computed again.
"""

import hashlib
import json
import sqlite3
import weakref
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tokentilt.backends.base import Generation, Outputs
from tokentilt.core.progress import say
from tokentilt.store import output_migrations, outputs

T = TypeVar("T")

MOST_BYTES = 100_000_000  # about a million outputs. Beyond it, the oldest quarter is forgotten
SAMPLED = 25  # one output in this many keeps its input, so that it can be asked again
_KEYS_IN_A_QUERY = 900  # older versions of SQLite take 999
_GENERATED = b"generated"  # keeps the keys of generations apart from those of outputs


class CachedOutput(NamedTuple):
    value: bytes  # an output's float64 entries, or a generation as JSON
    seconds: float  # its share of the time that its batch took

    @property
    def output(self) -> np.ndarray:
        return np.frombuffer(self.value)


def key_of(model_input: bytes, draw: bytes = b"") -> bytes:
    """Return the key of an input's output. A noisy model is asked again under another `draw`."""
    return hashlib.blake2b(model_input, digest_size=16, person=draw).digest()


class OutputCache:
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

    def recall(self, keys: Iterable[bytes]) -> dict[bytes, CachedOutput]:
        """Return the outputs that are known, by key."""
        wanted = list(set(keys))
        return self._repairing(lambda: self._recall(wanted))

    def _recall(self, keys: list[bytes]) -> dict[bytes, CachedOutput]:
        known = {}
        for start in range(0, len(keys), _KEYS_IN_A_QUERY):
            some = keys[start : start + _KEYS_IN_A_QUERY]
            slots = ",".join("?" * len(some))
            query = f"SELECT key, value, seconds, checksum FROM outputs WHERE key IN ({slots})"
            for key, value, seconds, checksum in self._db.execute(query, some).fetchall():
                if self._file and not outputs.is_sound(key, value, seconds, checksum):
                    raise sqlite3.DatabaseError("a row does not match its checksum")
                known[key] = CachedOutput(value, seconds)
        return known

    def keep(
        self, inputs: Iterable[bytes], batch: Outputs, seconds: float, draw: bytes = b""
    ) -> dict[bytes, CachedOutput]:
        """Add the outputs of one batch, which took `seconds`, and return them by key."""
        kept = {}
        rows = []
        for model_input, output in zip(inputs, batch, strict=True):
            key = key_of(model_input, draw)
            kept[key] = CachedOutput(np.asarray(output, np.float64).tobytes(), seconds / len(batch))
            is_sampled = key[0] < 256 / SAMPLED and not draw
            rows.append(outputs.new_row(key, *kept[key], model_input if is_sampled else None))
        self._repairing(lambda: self._insert(rows))
        return kept

    def generation(self, prompt: bytes, generate: Callable[[], Generation]) -> Generation:
        """Return what the model wrote for a prompt. It is generated only the first time."""
        key = key_of(prompt, _GENERATED)
        if known := self.recall([key]):
            return json.loads(known[key].value)  # type: ignore[no-any-return]
        written = generate()
        row = outputs.new_row(key, json.dumps(written).encode(), 0.0, None)
        self._repairing(lambda: self._insert([row]))
        return written

    def take_over(self, other: "OutputCache") -> None:
        """Add another cache's outputs. Where both have one, this one's stays."""
        rows = other._select(f"SELECT {outputs.COLUMNS} FROM outputs")
        self._repairing(lambda: self._insert(rows))

    def clear(self) -> None:
        self._repairing(lambda: self._db.executescript("DELETE FROM outputs; DELETE FROM latest"))

    def cite(self, inputs: Iterable[bytes], instead_of: Iterable[bytes] = ()) -> None:
        """Mark the outputs that a result rests on, so that a resumed run asks for them again."""
        marked = [(model_input, key_of(model_input)) for model_input in inputs]
        replaced = [(key_of(model_input),) for model_input in instead_of]

        def mark() -> None:
            with self._db:
                self._db.executemany("UPDATE outputs SET input = NULL, cited = 0 WHERE key = ?", replaced)
                self._db.executemany("UPDATE outputs SET input = ?, cited = 1 WHERE key = ?", marked)

        self._repairing(mark)

    def begin_step(self, inputs: Iterable[bytes]) -> None:
        """Note the inputs that the model is about to get. No result cites them until all are done."""
        if not self._keeps_all:
            return
        rows = [(model_input,) for model_input in inputs]

        def replace() -> None:
            with self._db:
                self._db.execute("DELETE FROM latest")
                self._db.executemany("INSERT INTO latest VALUES (?)", rows)

        self._repairing(replace)

    def cited(self) -> list[bytes]:
        """Return the inputs of all cited outputs."""
        return self._with_outputs("SELECT input FROM outputs WHERE cited")

    def sample(self, count: int) -> list[bytes]:
        """Return the inputs of a random few of the outputs that are not cited."""
        return self._with_outputs("SELECT input FROM outputs WHERE input IS NOT NULL AND NOT cited")[:count]

    def latest(self, count: int) -> list[bytes]:
        """Return the inputs of a random few of the outputs of the last step."""
        return self._with_outputs("SELECT input FROM latest")[:count]

    def _with_outputs(self, query: str) -> list[bytes]:
        """Return the selected inputs that have an output, by key. Keys are digests, so that is at random."""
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
