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
        """Load the shards that `folder` already has for `documents`. Without a folder, nothing is saved."""
        self.folder = folder
        self.done = 0  # how many of the documents, from the first on, are explained
        self.seconds = 0.0  # the time that explaining them took
        self.record: dict[str, Any] = {}  # the metadata to store with the scores
        self._documents = documents
        self._digests: list[str] = []  # of each text whose scores are saved
        self._pieces: list[pa.Table] = []  # the attribution rows of each shard
        if folder:
            self._load_saved(folder)

    def _load_saved(self, folder: Path) -> None:
        """Load consecutive shard files from `folder`, until none starts at the next unexplained document.

        Files are named "<start>-<stop>.parquet". Of several with the same start, the longest is tried first.
        A file that is damaged, or was made from other texts, is deleted.
        """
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
        """Load a shard file if it was made from the next unexplained documents, and return whether it was.

        Raise `DamagedFileError` if the file fails its checksum.
        """
        record = parquet.read_record(file)
        if "texts" not in record:  # without the digests of its texts, it cannot be checked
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
        """Return the digest of each document from the first unexplained one up to index `stop`."""
        return [digest(document) for document in self._documents[self.done : stop]]

    def add(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        """Add and save a shard: the attribution rows of the next unexplained documents, up to index `stop`.

        `seconds` is the time that they took, and `record` the metadata to store with them.
        """
        start = self.done
        if self.folder:
            self._digests += self._digests_up_to(stop)
        self._append(table, stop, seconds, record)
        self._save(table, start, seconds)

    def _append(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        """Add a shard's rows in memory only, and count the documents up to index `stop` as done."""
        self._pieces.append(table)
        self.done = stop
        self.seconds += seconds
        self.record = record

    def _save(self, table: pa.Table, start: int, seconds: float) -> Path | None:
        """Write `table`, the rows of the documents from `start` to `self.done`, as a shard file.

        Return the file's path, or None if there is no folder to save in.
        """
        if self.folder is None:
            return None
        path = self.folder / f"{start:08d}-{self.done:08d}.parquet"
        record = {"stop": self.done, "seconds": seconds, "about": self.record, "texts": self._digests[start:]}
        parquet.write(path, table, record | {"checksum": _checksum(table, record)})
        return path

    def rows(self, documents: Sequence[Document], **constants: Any) -> tuple[pa.Table, dict[str, Any]]:
        """Return the attribution rows of `documents`, and their metadata with counts of texts and the speed.

        Each of `constants` becomes a column with that one value. The shards are merged on disk along the way.
        """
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
        """Return the rows of all shards as one table, and replace the shard files by a single file."""
        table = pa.concat_tables(self._pieces, promote_options="default").combine_chunks()
        if self.folder and len(self._pieces) > 1:
            merged = self._save(table, 0, self.seconds)
            for piece in set(self.folder.glob("*.parquet")) - {merged}:
                piece.unlink()
        self._pieces = [table]
        return table


def _checksum(table: pa.Table, record: dict[str, Any]) -> str:
    """Return a checksum of a shard's metadata: its column names, its number of rows and its `record`.

    These lie in the Parquet file's footer, and Parquet's own checksums cover only the data pages.
    """
    contents = [record.get(key) for key in ("stop", "seconds", "about", "texts")]
    return digest(table.column_names, len(table), contents)
