"""Reading attributions that were computed elsewhere, or by an earlier run."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.cells import normal
from tokentilt.readers.rows import complete
from tokentilt.readers.tables import Format, read_table
from tokentilt.store import attributions, parquet
from tokentilt.store.attributions import CELL, REQUIRED, SCHEMA
from tokentilt.store.files import DamagedFileError
from tokentilt.store.results import attribution_files, read_tables

_NAMES = {normal(name): name for name in SCHEMA.names}


def read_attributions(paths: Sequence[Path], form: Format) -> pd.DataFrame:
    """Read files of attributions, and folders of parquet files, into one checked DataFrame.

    `form` says how to read a file that is not parquet. In the result, `attrs["tokentilt"]` holds the notes on
    what was read, and the record of settings that tokentilt stored for each cell (a run and a method).
    """
    files = [file for path in paths for file in _files(path)]
    frames = []
    notes: list[Note] = []
    records: dict[tuple[Any, ...], Any] = {}
    for file in files:
        record = None
        lines = None
        if file.suffix.lower() in (".parquet", ".pq"):
            rows, record = _parquet(file)
            if record and rows.empty:  # a cell whose method skipped every text
                continue
        else:
            sheet = read_table(file, form, REQUIRED)
            columns = {name: cells for name, cells in sheet.columns.items() if normal(name) in _NAMES}
            rows = pd.DataFrame({name: cells for name, cells in columns.items() if any(cells)}, dtype="str")
            lines = sheet.rows
            notes += [note.about(file.name) for note in sheet.notes]
        try:
            frames.append(complete(rows.rename(columns=lambda n: _NAMES.get(normal(n), n)), notes, lines))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
        if record and "settings" in record:
            cell = tuple(frames[-1].iloc[0][list(CELL)])
            records[cell] = {name: part for name, part in record.items() if name not in ("key", "weights")}
    if not frames:
        raise InputError("These files have no rows. Give attributions of at least one text.")
    rows = pd.concat(frames, ignore_index=True)
    # If some files have numbers in these columns and others have names, use strings for all.
    for name in ("instance", "seed"):
        if len({frame[name].dtype.kind in "iuf" for frame in frames}) > 1:
            rows[name] = rows[name].astype("str")
    rows.attrs["tokentilt"] = {"coded_notes": [asdict(note) for note in notes], "cells": records}
    return rows


def _files(path: Path) -> list[Path]:
    """Return the attribution files that a path stands for: the file itself, or a folder's parquet files."""
    if not path.exists():
        raise InputError(f"There is no file {path}. Check the path.")
    if path.is_file():
        return [path]
    folder = path / "attributions" if (path / "attributions").is_dir() else path
    if (path / "tables" / "analysis.json").is_file():  # a result: only the files behind its tables
        return attribution_files(path, read_tables(path).metadata)
    if not (found := sorted(folder.rglob("*.parquet"))):
        raise InputError(f"{path} holds no parquet file. Name the files.")
    return found


def _parquet(file: Path) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """Return a parquet file's rows, and the metadata that tokentilt stored in it, or None if it has none."""
    try:
        return attributions.read([file]), parquet.find_record(file)
    except (DamagedFileError, UnicodeError, pa.ArrowException):
        raise InputError(f"{file} is damaged, or no parquet file. Write it again.") from None


def describe_scores(rows: pd.DataFrame) -> str:
    """Return a message with the numbers of scores and texts, the methods, and the first text's start."""
    texts = rows.groupby(["dataset", "instance"]).ngroups
    methods = ", ".join(map(repr, rows["method"].unique()))
    first = next(iter(rows.head(12).groupby([*CELL, "instance"], sort=False)))[1]["token"]
    return f"Read {len(rows)} scores of {texts} texts, by {methods}. The first starts {' '.join(first)!r}."
