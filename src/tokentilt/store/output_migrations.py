"""Upgrading the model outputs that an earlier release stored, since a server's replies were paid for."""

import json
import sqlite3

import numpy as np

from tokentilt.store import outputs


def upgrade(database: sqlite3.Connection) -> None:
    """Move the cached outputs of release 0567889 from its table `answers` into today's table `outputs`.

    The old rows have no checksums, and get them here. A row with a value of the wrong type is damaged, and is
    dropped. A database without the old table is left as it is.
    """
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'answers'").fetchone():
        return
    query = (
        "SELECT key, logits, seconds, input, cited FROM answers "
        "WHERE typeof(key) = 'blob' AND typeof(logits) = 'blob' AND typeof(seconds) = 'real' ORDER BY rowid"
    )
    rows = [outputs.new_row(key, _value(logits), *rest) for key, logits, *rest in database.execute(query)]
    with database:
        outputs.insert(database, rows)
        database.execute("DROP TABLE answers")


def _value(logits: bytes) -> bytes:
    """Convert the `logits` column of an old cache row to the bytes that today's cache stores.

    Real logits (float64) are returned unchanged. The old cache kept the token ids of a generated answer
    (int64) in the same column, and those are returned as JSON. The two cannot be confused: an integer below
    2**32 has the bits of a subnormal float64, which no logit is.
    """
    ids = np.frombuffer(logits, np.int64, len(logits) // 8)
    are_ids = ids.any() and ((ids >= 0) & (ids < 2**32)).all()
    return json.dumps(ids.tolist()).encode() if are_ids else logits
