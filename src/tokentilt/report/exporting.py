"""Writing the rows of `explain` or `cite` to one file: parquet, CSV or a page."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from tokentilt.core.errors import InputError
from tokentilt.report.highlights import show
from tokentilt.store import parquet, tables
from tokentilt.store.attributions import REQUIRED
from tokentilt.store.files import DamagedFileError

TABLE_SUFFIXES = (".parquet", ".csv")
# What our files of each kind say near their start. Parquet files carry a record instead.
_MARKS: dict[str, dict[str, tuple[str, ...]]] = {
    "explain": {".csv": (",".join(REQUIRED),), ".html": ("<title>tokentilt: explanations</title>",)},
    "cite": {
        ".csv": (
            "instance,id,statement,statement_text",
            "instance,id,start,end,text",
            "instance,id,removed,outcome",
        ),
        ".html": ("<title>tokentilt: citations</title>",),
    },
}


def check(path: Path, command: str = "explain", flag: str = "--out") -> None:
    """Refuse a file that could not be written, or that holds anything but an earlier export.

    `flag` named the file. Only --out may name a page.
    """
    suffixes = (*TABLE_SUFFIXES, ".html") if flag == "--out" else TABLE_SUFFIXES
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(
            f"{flag} {path}: name a file that ends in {', '.join(suffixes[:-1])} or {suffixes[-1]}."
        )
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"{parent} is a file, not a folder. Choose another place with {flag}.")
    if path.exists() and path.stat().st_size and not _is_export(path, command):
        raise InputError(
            f"{path} exists, and `tokentilt {command}` did not write it. Choose another name with {flag}."
        )


def _is_export(path: Path, command: str) -> bool:
    if marks := _MARKS[command].get(path.suffix.lower()):
        with path.open("rb") as file:
            start = file.read(400)
        return any(mark.encode() in start for mark in marks)
    try:
        return ("methods" if command == "explain" else "citing") in (parquet.find_record(path) or {})
    except DamagedFileError:
        return False


def write(rows: pd.DataFrame, path: Path) -> None:
    match path.suffix.lower():
        case ".parquet":
            parquet.write(path, pa.Table.from_pandas(rows, preserve_index=False), rows.attrs["tokentilt"])
        case ".csv":
            tables.write_csv(path, rows)
        case _:
            show(rows).save(path)
