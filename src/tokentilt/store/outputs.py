"""The SQLite table of a model's outputs. Each row has a checksum, so that a damaged one is never believed."""

import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from tokentilt.store.files import atomic

# What reading a damaged file can raise. SQLite's message may quote bytes that are no longer UTF-8.
READ_ERRORS = (sqlite3.DatabaseError, UnicodeDecodeError)
COLUMNS = "key, value, seconds, input, cited, checksum"

_DISK_FAILURES = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_PERM", "SQLITE_BUSY")
_SET_UP = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = TRUNCATE;
CREATE TABLE IF NOT EXISTS outputs
    (key BLOB PRIMARY KEY, value BLOB, seconds REAL, input BLOB, cited INTEGER, checksum INTEGER);
CREATE TABLE IF NOT EXISTS latest (input BLOB);
"""


class Row(NamedTuple):
    key: bytes
    value: bytes
    seconds: float
    input: bytes | None  # kept only where the model may be asked again. The key is its checksum
    cited: bool
    checksum: int


def new_row(key: bytes, value: bytes, seconds: float, model_input: bytes | None, cited: bool = False) -> Row:
    """Return a row for the cache of model outputs, with its checksum computed.

    `value` is the encoded output, and `seconds` the time that it took. `model_input` is None unless the input
    is kept, so that the model can be asked again. `cited` marks an output that a result rests on.
    """
    return Row(key, value, seconds, model_input, cited, _checksum(key, value, seconds))


def _checksum(key: bytes, value: bytes, seconds: float) -> int:
    return zlib.crc32(key + value + struct.pack("<d", seconds))


def is_sound(key: Any, value: Any, seconds: Any, checksum: Any) -> bool:
    """Return whether a stored cache row is undamaged: its values have the right types and checksum."""
    has_its_types = isinstance(key, bytes) and isinstance(value, bytes) and isinstance(seconds, float)
    return has_its_types and checksum == _checksum(key, value, seconds)


def is_disk_failure(error: Exception) -> bool:
    """Return whether a SQLite error comes from the disk (full, locked, unreadable), not from file damage."""
    return getattr(error, "sqlite_errorname", "").startswith(_DISK_FAILURES)


def connect(file: Path | None) -> sqlite3.Connection:
    """Open the SQLite database in `file`, or one in memory if `file` is None.

    SQLite's own locking is turned off, since a lock on the file's folder already keeps other runs out.
    """
    place = f"{file.absolute().as_uri()}?nolock=1" if file else ":memory:"
    database = sqlite3.connect(place, uri=True, check_same_thread=False)
    # Never decode text: damage can mark any bytes as text, and decoding those would raise an error.
    database.text_factory = bytes
    return database


def set_up(database: sqlite3.Connection) -> None:
    """Check the cache database for damage, and create the tables that are missing.

    Raise one of `READ_ERRORS` if SQLite's integrity check fails, or if any row does not match its checksum.
    """
    if database.execute("PRAGMA quick_check").fetchone()[0] != b"ok":
        raise sqlite3.DatabaseError("its pages do not fit together")
    database.executescript(_SET_UP)
    for stored in database.execute("SELECT key, value, seconds, checksum FROM outputs"):
        if not is_sound(*stored):
            raise sqlite3.DatabaseError("a row does not match its checksum")


def insert(database: sqlite3.Connection, rows: Iterable[Row]) -> None:
    """Insert rows into the output cache, skipping any whose key is there already. The caller commits."""
    database.executemany("INSERT OR IGNORE INTO outputs VALUES (?, ?, ?, ?, ?, ?)", rows)


def rebuild(file: Path, damaged: sqlite3.Connection) -> None:
    """Replace a damaged cache file by a new one that holds the rows which can still be read and verified.

    `damaged` is the open connection to `file`. It is closed here.
    """
    with closing(damaged):
        rows = list(_sound_rows(damaged))
    with atomic(file) as scratch, closing(connect(scratch)) as database:
        set_up(database)
        database.execute("PRAGMA journal_mode = OFF")
        with database:
            insert(database, rows)
        # SQLite would apply a leftover journal of the damaged file to the new file.
        _journal_of(scratch).unlink(missing_ok=True)
        _journal_of(file).unlink(missing_ok=True)


def _journal_of(file: Path) -> Path:
    """Return the path of SQLite's journal for a database file."""
    return file.with_name(f"{file.name}-journal")


def _sound_rows(damaged: sqlite3.Connection) -> Iterator[Row]:
    """Yield the rows of a damaged cache database that can still be read and that match their checksums.

    The table is read forwards. If that hits a damaged page, it is also read backwards from its end, to
    recover the rows beyond the damage. A row may then be yielded twice.
    """
    with suppress(*READ_ERRORS):
        damaged.execute("PRAGMA writable_schema = ON")  # or a file that was cut short is not read at all
    for order in ("ASC", "DESC"):
        with suppress(*READ_ERRORS):
            for row in map(
                Row._make, damaged.execute(f"SELECT {COLUMNS} FROM outputs ORDER BY rowid {order}")
            ):
                if is_sound(row.key, row.value, row.seconds, row.checksum):
                    yield row
            return  # the whole table was read without an error
