"""Upgrading the model outputs that an earlier release stored, since a server's replies were paid for."""

import json
import sqlite3

import numpy as np

from tokentilt.store import outputs


def upgrade(database: sqlite3.Connection) -> None:
    """Move the rows of release 0567889, which have no checksums, into the present table."""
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
    """Return a stored row's logits as they are, or as JSON if they are the token ids of a generated answer.

    Those were int64 in the same column. Read as float64 they are subnormal, which no logit is.
    """
    ids = np.frombuffer(logits, np.int64, len(logits) // 8)
    are_ids = ids.any() and ((ids >= 0) & (ids < 2**32)).all()
    return json.dumps(ids.tolist()).encode() if are_ids else logits
