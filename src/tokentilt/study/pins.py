"""The commit or the checksum that each download first had. A later download must be the same one.

A key holds only a Hub id or a URL, so other content under that name would be credited with the old results.
"""

from collections.abc import Callable
from pathlib import Path

from tokentilt.store import layout
from tokentilt.store.files import digest, file_digest, if_sound, read_record, write_record


def pinned(results: Path, name: str, find: Callable[[], str | None] = lambda: None) -> str | None:
    """Return the version that is pinned under `name`. If there is none yet, pin what `find` gives, if any."""
    note = results / layout.PINS / f"{digest(name)}.json"
    if not note.exists() and (version := find()):
        write_record(note, {"file": name, "pinned": version})
    return str(read_record(note)["pinned"]) if note.exists() else None


def pin(results: Path, file: str) -> str | None:
    """Return the checksum or commit that a download first had. If there is none yet, pin the one on disk."""

    def on_disk() -> str | None:
        if not file.startswith(layout.CHECKPOINTS):
            return file_digest(results / file) if (results / file).exists() else None
        record = if_sound(read_record, results / file)
        return commit_of(Path(record["folder"])) if record else None

    return pinned(results, file, on_disk)


def commit_of(folder: Path) -> str | None:
    """Return the commit of a checkpoint in the Hub's cache, which names its folder; None for a local one."""
    return folder.name if folder.parent.name == "snapshots" else None
