"""Writing the rows of `explain` or `cite` to one file: parquet, CSV or a page."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from tokentilt.core.errors import InputError
from tokentilt.report.highlights import show
from tokentilt.store import parquet, tables
from tokentilt.store.attributions import REQUIRED
from tokentilt.store.files import DamagedFileError

# What our files of each kind say near their start. Parquet files carry a record instead.
_MARKS = {
    "explain": {".csv": ",".join(REQUIRED), ".html": "<title>tokentilt: explanations</title>"},
    "cite": {".csv": "instance,id,statement,statement_text", ".html": "<title>tokentilt: citations</title>"},
}


def check(path: Path, command: str = "explain") -> None:
    """Refuse a file that could not be written, or that holds anything but an earlier export."""
    if path.suffix.lower() not in (".parquet", *_MARKS[command]) or path.is_dir():
        raise InputError(f"--out {path}: name a file that ends in .parquet, .csv or .html.")
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not parent.is_dir():
        raise InputError(f"{parent} is a file, not a folder. Choose another place with --out.")
    if path.exists() and path.stat().st_size and not _is_export(path, command):
        raise InputError(
            f"{path} exists, and `tokentilt {command}` did not write it. Choose another name with --out."
        )


def _is_export(path: Path, command: str) -> bool:
    if mark := _MARKS[command].get(path.suffix.lower()):
        with path.open("rb") as file:
            return mark.encode() in file.read(400)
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
