"""The one cache of a model's outputs. Methods, tests and `reliance` all ask through it.

It is a SQLite table, in this process or in a file. Each batch is committed as it is done, so a run that is
killed loses at most the batch that it was at. A damaged row is dropped, and so is computed again.
"""

import hashlib
import json
import sqlite3
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tokentilt.backends.base import Generation, Outputs
from tokentilt.core.progress import say
from tokentilt.core.replies import Reply
from tokentilt.store import output_migrations, outputs

T = TypeVar("T")

MOST_BYTES = 100_000_000  # about a million outputs. Beyond it, the oldest quarter is forgotten
SAMPLED = 25  # one output in this many keeps its input, so that it can be asked again
_KEYS_IN_A_QUERY = 900  # older versions of SQLite take 999
_GENERATED = b"generated"  # keeps the keys of generations apart from those of outputs


class CachedOutput(NamedTuple):
    value: bytes  # an output's float64 entries, or a generation or a reply as JSON
    seconds: float  # its share of the time that its batch took

    @property
    def output(self) -> np.ndarray:
        """The model's output, decoded from the stored bytes as a vector of float64."""
        return np.frombuffer(self.value)


def key_of(model_input: bytes, draw: bytes = b"") -> bytes:
    """Return the hash under which the model's output for this input is cached.

    Each `draw` gives the same input a different key, so that a noisy model can be asked again.
    """
    return hashlib.blake2b(model_input, digest_size=16, person=draw).digest()


class OutputCache:
    """A model's outputs and generations, by the key of their input."""

    def __init__(self, file: Path | None = None, keeps_all: bool = False) -> None:
        """Open the cache in a SQLite file, or in memory if `file` is None.

        The oldest outputs are evicted when it grows too large, unless `keeps_all` is set. With `keeps_all`,
        it also records the inputs that were last sent to the model (see `begin_step`).
        """
        self._file = file
        self._keeps_all = keeps_all
        self.was_damaged = False  # set once the file has had to be rebuilt
        self._connect()
        self._with_repair(self._set_up)

    def _connect(self) -> None:
        """Open the database, and arrange for it to be closed when this object is garbage-collected."""
        self._db = outputs.connect(self._file)
        self._close = weakref.finalize(self, self._db.close)

    def _set_up(self) -> None:
        """Create the tables, and upgrade those that an earlier release wrote."""
        outputs.set_up(self._db)
        output_migrations.upgrade(self._db)

    def _with_repair(self, operation: Callable[[], T]) -> T:
        """Run a database operation and return its result, repairing the file if it is corrupt.

        The file is then rebuilt from its intact rows, and the operation is run once more. A disk failure, or
        an error of an in-memory cache, is raised as it is.
        """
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
        """Close the database connection."""
        self._close()

    def __len__(self) -> int:
        return int(self._select("SELECT count(*) FROM outputs")[0][0])

    def recall(self, keys: Iterable[bytes]) -> dict[bytes, CachedOutput]:
        """Return the cached output for each of these keys. Keys that are not in the cache are left out."""
        wanted = list(set(keys))
        return self._with_repair(lambda: self._recall(wanted))

    def _recall(self, keys: list[bytes]) -> dict[bytes, CachedOutput]:
        """Return the cached outputs of these keys, by key, leaving out keys that have none.

        Raise a `DatabaseError` if a row that was read from a file fails its checksum.
        """
        known = {}
        for start in range(0, len(keys), _KEYS_IN_A_QUERY):
            some = keys[start : start + _KEYS_IN_A_QUERY]
            placeholders = ",".join("?" * len(some))
            query = f"SELECT key, value, seconds, checksum FROM outputs WHERE key IN ({placeholders})"
            for key, value, seconds, checksum in self._db.execute(query, some).fetchall():
                if self._file and not outputs.is_sound(key, value, seconds, checksum):
                    raise sqlite3.DatabaseError("a row does not match its checksum")
                known[key] = CachedOutput(value, seconds)
        return known

    def keep(
        self, inputs: Iterable[bytes], batch: Outputs | Sequence[Reply], seconds: float, draw: bytes = b""
    ) -> dict[bytes, CachedOutput]:
        """Store the outputs of one batch, and return them by key.

        `inputs` are the batch's serialised inputs, and `seconds` is its run time, which is split evenly among
        the outputs. About one output in `SAMPLED` is stored with its input, so that a resumed run can check
        that the model still gives that output. No input is stored for a named `draw`.
        """
        kept = {}
        rows = []
        for model_input, output in zip(inputs, batch, strict=True):
            key = key_of(model_input, draw)
            value = output.to_bytes() if isinstance(output, Reply) else np.asarray(output, float).tobytes()
            kept[key] = CachedOutput(value, seconds / len(batch))
            is_sampled = key[0] < 256 / SAMPLED and not draw  # a hash's first byte is uniformly random
            rows.append(outputs.new_row(key, *kept[key], model_input if is_sampled else None))
        self._with_repair(lambda: self._insert(rows))
        return kept

    def generations(
        self, prompts: Sequence[bytes], generate: Callable[[list[int]], Iterable[tuple[int, Generation]]]
    ) -> list[Generation]:
        """Return the model's answer to each prompt. A repeated prompt is answered once.

        `generate` gets the indices of the prompts that are not in the cache. It yields their answers in any
        order, each with its place among those indices.
        """
        keys = [key_of(prompt, _GENERATED) for prompt in prompts]
        known = {key: json.loads(cached.value) for key, cached in self.recall(keys).items()}
        missing = {key: index for index, key in enumerate(keys) if key not in known}
        missing_keys = list(missing)
        for place, written in generate(list(missing.values())):
            key = missing_keys[place]
            known[key] = written
            row = outputs.new_row(key, json.dumps(written).encode(), 0.0, None)
            self._with_repair(partial(self._insert, [row]))
        return [known[key] for key in keys]

    def take_over(self, other: "OutputCache") -> None:
        """Copy another cache's outputs into this cache. Keys that this cache has keep their outputs."""
        rows = other._select(f"SELECT {outputs.COLUMNS} FROM outputs")
        self._with_repair(lambda: self._insert(rows))

    def clear(self) -> None:
        """Forget all outputs."""
        self._with_repair(lambda: self._db.executescript("DELETE FROM outputs; DELETE FROM latest"))

    def cite(self, inputs: Iterable[bytes], instead_of: Iterable[bytes] = ()) -> None:
        """Mark the outputs of these inputs as cited, which means that a reported result depends on them.

        A cited output is stored with its input, so that a resumed run can check that the model still gives
        that output. The outputs of `instead_of` lose their mark and their stored input.
        """
        marked = [(model_input, key_of(model_input)) for model_input in inputs]
        replaced = [(key_of(model_input),) for model_input in instead_of]

        def update_marks() -> None:
            """Clear the `cited` flag and input of the replaced outputs, then set those of the newly cited."""
            with self._db:
                self._db.executemany("UPDATE outputs SET input = NULL, cited = 0 WHERE key = ?", replaced)
                self._db.executemany("UPDATE outputs SET input = ?, cited = 1 WHERE key = ?", marked)

        self._with_repair(update_marks)

    def begin_step(self, inputs: Iterable[bytes]) -> None:
        """Record the inputs that the model is about to get, in place of those recorded before.

        If the run is interrupted, no result cites their outputs yet, so a resumed run finds them through
        `latest` to check them. Only a cache with `keeps_all` records them.
        """
        if not self._keeps_all:
            return
        rows = [(model_input,) for model_input in inputs]

        def replace_latest() -> None:
            """Replace the contents of the table `latest` by the new inputs, in one transaction."""
            with self._db:
                self._db.execute("DELETE FROM latest")
                self._db.executemany("INSERT INTO latest VALUES (?)", rows)

        self._with_repair(replace_latest)

    def cited(self) -> list[bytes]:
        """Return the inputs of all outputs that `cite` has marked as ones that a result depends on."""
        return self._inputs_with_outputs("SELECT input FROM outputs WHERE cited")

    def sample(self, count: int) -> list[bytes]:
        """Return up to `count` stored inputs, in pseudo-random order, leaving out those marked by `cite`."""
        query = "SELECT input FROM outputs WHERE input IS NOT NULL AND NOT cited"
        return self._inputs_with_outputs(query)[:count]

    def latest(self, count: int) -> list[bytes]:
        """Return up to `count` of the inputs that were last sent to the model, in pseudo-random order.

        `begin_step` recorded them. Those whose output never reached the cache are left out.
        """
        return self._inputs_with_outputs("SELECT input FROM latest")[:count]

    def _inputs_with_outputs(self, query: str) -> list[bytes]:
        """Run a query that selects model inputs, and return those whose output is in the cache.

        They are sorted by their keys. Keys are hashes, so that order is pseudo-random and repeatable.
        """
        inputs = {key_of(one): one for (one,) in self._select(query) if isinstance(one, bytes)}
        return [inputs[key] for key in sorted(self.recall(inputs))]

    def _select(self, query: str) -> list[Any]:
        """Return all rows of a query, after repairing the file if need be."""
        return self._with_repair(lambda: self._db.execute(query).fetchall())

    def _insert(self, rows: Iterable[outputs.Row]) -> None:
        """Add rows in one transaction, and keep the cache within its size unless it `keeps_all`."""
        with self._db:
            outputs.insert(self._db, rows)
            if not self._keeps_all:
                self._evict_oldest()

    def _evict_oldest(self) -> None:
        """Delete the oldest quarter of the rows, again and again, until the rest fit into `MOST_BYTES`."""
        oldest = "SELECT rowid FROM outputs ORDER BY rowid LIMIT ?"
        while self._bytes_in_use() > MOST_BYTES:
            quarter = self._select_number("SELECT count(*) FROM outputs") // 4 + 1
            deleted = self._db.execute(f"DELETE FROM outputs WHERE rowid IN ({oldest})", [quarter])
            if not deleted.rowcount:
                return

    def _bytes_in_use(self) -> int:
        """Return the size of the database without its free pages."""
        pages = self._select_number("PRAGMA page_count") - self._select_number("PRAGMA freelist_count")
        return pages * self._select_number("PRAGMA page_size")

    def _select_number(self, query: str) -> int:
        """Return the one number that a query gives."""
        return int(self._db.execute(query).fetchone()[0])
