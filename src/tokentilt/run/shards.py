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

    def __init__(self, folder: Path | None, texts: Sequence[Document]) -> None:
        self.folder = folder
        self.done = 0
        self.seconds = 0.0
        self.record: dict[str, Any] = {}
        self._texts = texts
        self._digests: list[str] = []  # of each text whose scores are saved
        self._pieces: list[pa.Table] = []
        while folder and (files := sorted(folder.glob(f"{self.done:08d}-*.parquet"))):
            try:
                is_loaded = self._load(files[-1])
            except DamagedFileError:
                log.warning("%s is damaged, so its texts are explained again.", files[-1])
                is_loaded = False
            if not is_loaded:
                files[-1].unlink()

    def _load(self, file: Path) -> bool:
        """Hold a saved piece if it is of the next texts, and return whether it is."""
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
        self._hold(table, record["stop"], record["seconds"], record["about"])
        return True

    def _digests_up_to(self, stop: int) -> list[str]:
        return [digest(text) for text in self._texts[self.done : stop]]

    def add(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        start = self.done
        if self.folder:
            self._digests += self._digests_up_to(stop)
        self._hold(table, stop, seconds, record)
        self._save(table, start, seconds)

    def _hold(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        self._pieces.append(table)
        self.done = stop
        self.seconds += seconds
        self.record = record

    def _save(self, table: pa.Table, start: int, seconds: float) -> Path | None:
        if self.folder is None:
            return None
        path = self.folder / f"{start:08d}-{self.done:08d}.parquet"
        record = {"stop": self.done, "seconds": seconds, "about": self.record, "texts": self._digests[start:]}
        parquet.write(path, table, record | {"checksum": _checksum(table, record)})
        return path

    def rows(self, texts: Sequence[Document], **constants: Any) -> tuple[pa.Table, dict[str, Any]]:
        """The rows of `texts`, and the record to store with them. The saved pieces are merged into one."""
        table = pa.concat_tables(self._pieces, promote_options="default").combine_chunks()
        if self.folder and len(self._pieces) > 1:
            merged = self._save(table, 0, self.seconds)
            for piece in set(self.folder.glob("*.parquet")) - {merged}:
                piece.unlink()
        self._pieces = [table]
        wanted = pa.array([text.instance for text in texts], pa.int64())
        table = table.filter(pc.is_in(table["instance"], wanted)).sort_by("instance")
        explained = pc.count_distinct(table["instance"]).as_py()
        ids = pa.array([text.id for text in texts], pa.string()).take(pc.index_in(table["instance"], wanted))
        return attributions.fill(table, **constants, id=ids), {
            **self.record,
            "texts": explained,
            "skipped": len(wanted) - explained,
            "truncated": pc.count_distinct(table.filter(table["truncated"])["instance"]).as_py(),
            "seconds_per_text": self.seconds / self.done,
        }


def _checksum(table: pa.Table, record: dict[str, Any]) -> str:
    """Digest what lies in a piece's footer, since Parquet's own checksums cover only its pages."""
    return digest(
        table.column_names, len(table), [record.get(key) for key in ("stop", "seconds", "about", "texts")]
    )
