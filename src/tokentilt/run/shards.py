"""Explaining in saved pieces, so that an interrupted or extended job repeats no finished text."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tokentilt.core.texts import Text
from tokentilt.store import attributions, parquet
from tokentilt.store.files import DamagedFileError

log = logging.getLogger(__name__)


class Shards:
    """One method's scores for the first `done` texts.

    `folder` keeps the pieces, each named by the range of texts that it holds. Its name must change
    with anything that moves a score. Without a folder the pieces stay in memory.
    """

    def __init__(self, folder: Path | None) -> None:
        self.folder, self.done, self.seconds = folder, 0, 0.0
        self.record: dict[str, Any] = {}
        self._pieces: list[pa.Table] = []
        while folder and (files := sorted(folder.glob(f"{self.done:08d}-*.parquet"))):
            try:
                table, record = parquet.read(files[-1]), parquet.read_record(files[-1])
                self._hold(
                    table.replace_schema_metadata(), record["stop"], record["seconds"], record["about"]
                )
            except DamagedFileError:
                log.warning("%s is damaged, so its texts are explained again.", files[-1])
                files[-1].unlink()

    def add(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        start = self.done
        self._hold(table, stop, seconds, record)
        self._save(table, start, seconds)

    def _hold(self, table: pa.Table, stop: int, seconds: float, record: dict[str, Any]) -> None:
        self._pieces.append(table)
        self.done, self.seconds, self.record = stop, self.seconds + seconds, record

    def _save(self, table: pa.Table, start: int, seconds: float) -> Path | None:
        if path := self.folder and self.folder / f"{start:08d}-{self.done:08d}.parquet":
            parquet.write(path, table, {"stop": self.done, "seconds": seconds, "about": self.record})
        return path

    def rows(self, texts: Sequence[Text], **constants: Any) -> tuple[pa.Table, dict[str, Any]]:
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
