"""The commit or the checksum that each download first had. A later download must be the same one.

A key holds only a Hub id or a URL, so other content under that name would be credited with the old results.
"""

from pathlib import Path

from tokentilt.store import layout
from tokentilt.store.files import digest, file_digest, if_sound, read_record, write_record


def pin(results: Path, file: str) -> str | None:
    """Note what the downloaded `file` is, unless that is noted already, and return it."""
    note, download = results / layout.PINS / f"{digest(file)}.json", results / file
    if not note.exists() and download.exists():
        if not file.startswith(layout.CHECKPOINTS):
            write_record(note, {"file": file, "pinned": file_digest(download)})
        elif record := if_sound(read_record, download):  # the Hub's cache names a folder by its commit
            write_record(note, {"file": file, "pinned": Path(record["folder"]).name})
    return str(read_record(note)["pinned"]) if note.exists() else None
