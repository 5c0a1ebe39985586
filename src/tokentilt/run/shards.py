"""Explaining in saved pieces, so that an interrupted or extended job repeats no finished text."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokentilt.core.documents import Document
from tokentilt.store import attributions, parquet
from tokentilt.store.files import DamagedFileError, damaged, digest

log = logging.getLogger(__name__)


class Shards:
    """One method's scores for the first `done` texts.

    `folder` keeps the pieces, each named by the range of texts that it holds. Its name must change
    with anything that moves a score. A piece counts only for the very texts that it was made from.
    Without a folder the pieces stay in memory.
    """

    def __init__(self, folder: Path | None, documents: Sequence[Document]) -> None:
        self.folder = folder
        self.done = 0
        self.seconds = 0.0
        self.record: dict[str, Any] = {}
        self._documents = documents
        self._digests: list[str] = []  # of each text whose scores are saved
        self._pieces: list[pa.Table] = []
        if folder:
            self._load_saved(folder)

    def _load_saved(self, folder: Path) -> None:
        """Load the saved pieces in order, the longest first. Delete any that is damaged or of other texts."""
        while files := sorted(folder.glob(f"{self.done:08d}-*.parquet")):
            longest = files[-1]
            try:
                is_loaded = self._load(longest)
            except DamagedFileError:
                log.warning("%s is damaged, so its texts are explained again.", longest)
                is_loaded = False
            if not is_loaded:
                longest.unlink()

    def _load(self, file: Path) -> bool:
        """Load a saved piece if it is of the next texts, and return whether it is."""
        record = parquet.read_record(file)
        if "texts" not in record:
            return False
        table = parquet.read(file).replace_schema_metadata()
        if record.get("checksum") != _checksum(table, record):
            raise damaged(file, "its record does not match its checksum")
        wanted = self._digests_up_to(record["stop"])  # a piece may go on past this run's texts
        if record["texts"][: len(wanted)] != wanted:
            return False
        self._digests += record["texts"]
        self._append(table, record["stop"], record["seconds"], record["about"])
        return True

    def _digests_up_to(self, stop: int) -> list[str]:
        """Return the digest of each document from the next one up to `stop`."""
        return [digest(document) for document in self._documents[self.done : stop]]

    def add(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        """Add and save the rows of the next documents, up to `stop`."""
        start = self.done
        if self.folder:
            self._digests += self._digests_up_to(stop)
        self._append(table, stop, seconds, record)
        self._save(table, start, seconds)

    def _append(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        """Count a piece as done, without saving it."""
        self._pieces.append(table)
        self.done = stop
        self.seconds += seconds
        self.record = record

    def _save(self, table: pa.Table, start: int, seconds: float) -> Path | None:
        """Write the rows from document `start` on as a piece, and return its file if there is one."""
        if self.folder is None:
            return None
        path = self.folder / f"{start:08d}-{self.done:08d}.parquet"
        record = {"stop": self.done, "seconds": seconds, "about": self.record, "texts": self._digests[start:]}
        parquet.write(path, table, record | {"checksum": _checksum(table, record)})
        return path

    def rows(self, documents: Sequence[Document], **constants: Any) -> tuple[pa.Table, dict[str, Any]]:
        """Return the rows of these documents, with `constants` as columns, and their record."""
        table = self._merged()
        wanted = pa.array([document.instance for document in documents], pa.int64())
        table = table.filter(pc.is_in(table["instance"], wanted)).sort_by("instance")
        ids = pa.array([document.id for document in documents], pa.string())
        id_of_row = ids.take(pc.index_in(table["instance"], wanted))
        explained = pc.count_distinct(table["instance"]).as_py()
        record = self.record | {
            "texts": explained,
            "skipped": len(wanted) - explained,
            "truncated": pc.count_distinct(table.filter(table["truncated"])["instance"]).as_py(),
            "seconds_per_text": self.seconds / self.done,
        }
        return attributions.fill(table, **constants, id=id_of_row), record

    def _merged(self) -> pa.Table:
        """Merge the pieces into one, on disk too, and return it."""
        table = pa.concat_tables(self._pieces, promote_options="default").combine_chunks()
        if self.folder and len(self._pieces) > 1:
            merged = self._save(table, 0, self.seconds)
            for piece in set(self.folder.glob("*.parquet")) - {merged}:
                piece.unlink()
        self._pieces = [table]
        return table


def _checksum(table: pa.Table, record: dict[str, Any]) -> str:
    """Digest what lies in a piece's footer, since Parquet's own checksums cover only its pages."""
    contents = [record.get(key) for key in ("stop", "seconds", "about", "texts")]
    return digest(table.column_names, len(table), contents)
