"""Upgrading the model outputs that an earlier release stored, since a server's replies were paid for."""

import sqlite3

from tokentilt.store import outputs


def upgrade(database: sqlite3.Connection) -> None:
    """Move the rows of release 0567889, which have no checksums, into the present table."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'answers'").fetchone():
        return
    query = (
        "SELECT key, logits, seconds, input, cited FROM answers "
        "WHERE typeof(key) = 'blob' AND typeof(logits) = 'blob' AND typeof(seconds) = 'real' ORDER BY rowid"
    )
    rows = [outputs.new_row(*stored) for stored in database.execute(query)]
    with database:
        outputs.insert(database, rows)
        database.execute("DROP TABLE answers")
