"""Reading a file or a folder as a sheet. No string is ever turned into a number or a missing value."""

import io
import json
import re
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from tokentilt.config.datasets import Format
from tokentilt.core.errors import InputError
from tokentilt.readers import delimited, layouts, lines
from tokentilt.readers.cells import Row, cell_text, normal
from tokentilt.readers.decoding import MAX_BYTES, decode, read_bytes
from tokentilt.readers.folders import read_folder
from tokentilt.readers.header import from_rows
from tokentilt.readers.messages import are_messages
from tokentilt.readers.sheets import Sheet, from_columns, from_frame

_MARKUP = re.compile(r"(?i)\s*(<\?xml|<!doctype|<html|%PDF-|\{\\rtf|version https://git-lfs)")
_CODE_FENCE = re.compile(r"(?s)```\w*(\n.*\n)```\n*")
_OPENS_JSON = re.compile(r'\[?\s*\{\s*"|[\[{]$')
_WHITE_SPACE = re.compile(r"\s*")


def read_table(path: Path, form: Format, names: Iterable[str], max_bytes: int = MAX_BYTES) -> Sheet:
    """Read a file or a folder of documents as a sheet. A file's format is detected from its content.

    `form` has the user's settings, such as the encoding and the separator. `names` are the column names to
    expect, by which the header row is recognised.
    """
    if path.is_dir():
        return read_folder(path, form.encoding)
    known = {normal(name) for name in names if not name.isdigit()}
    data = read_bytes(path, max_bytes)
    if data.startswith(b"PAR1"):
        sheet = _parquet(path, data, known)
    elif data.startswith(b"PK\x03\x04"):  # a zip archive, as an .xlsx file is
        sheet = from_rows(path, _workbook_rows(path, data, form.sheet, max_bytes), form.header, known)
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    elif _MARKUP.match(data[:200].decode("utf-8-sig", "ignore")):
        raise InputError(
            f"{path} is not a text file or a table: it has markup. Save it as CSV, xlsx or .txt."
        )
    else:
        sheet = _from_text(path, decode(path, data, form.encoding), form, known)
    if sheet.frame.empty:
        raise InputError(f"{path} has no rows. Give a file with at least one text.")
    return sheet


def _from_text(path: Path, text: str, form: Format, known: Collection[str]) -> Sheet:
    """Return the sheet in a text file: one document, JSON, sentiment trees, fastText lines, or CSV.

    The file's suffix and first line decide the format, unless the user gave a separator. `known` are the
    column names by which a header row is recognised.
    """
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if form.separator == "document" or (suffix in (".md", ".markdown") and not form.separator):
        return from_columns(path, {"text": [text]})
    if fenced := _CODE_FENCE.fullmatch(text):  # as copied from a chat
        text = fenced[1]
    first_line = "" if form.separator else text.lstrip().partition("\n")[0].strip()
    is_plain = suffix not in (".csv", ".tsv", ".tab")
    if first_line and (suffix in (".json", ".jsonl", ".ndjson") or _OPENS_JSON.match(first_line)):
        return _json(path, text, form.header, known)
    if lines.TREE.fullmatch(first_line):
        return lines.read_labelled(path, text, lines.parse_tree)
    if lines.FASTTEXT_LABEL.match(first_line) or (is_plain and lines.FASTTEXT_LABEL.search(first_line)):
        return lines.read_labelled(path, text, lines.parse_fasttext)
    rows = delimited.split_cells(path, text, form.separator, is_plain, known)
    return from_rows(path, rows, form.header, known, is_plain)


def _parquet(path: Path, data: bytes, known: Collection[str]) -> Sheet:
    """Return a parquet file's table. Its cells become Python's own values, so whole numbers stay whole."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        frame = pd.DataFrame(dict(enumerate(column.to_pylist() for column in table.columns)), dtype=object)
        frame.columns = table.column_names
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} is a damaged parquet file ({error}). Save it again.") from None
    return from_frame(path, frame, known)


def _workbook_rows(path: Path, data: bytes, name: str | None, limit: int) -> list[Row]:
    """Return the numbered rows of one worksheet of an .xlsx file, with their cells as strings.

    That is the worksheet called `name`, or if `name` is None the only visible one that is not empty. `limit`
    is the most bytes that the file may unpack to.
    """
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > limit:
            raise ValueError(f"it unpacks to more than {limit >> 20} MB")
        with pd.ExcelFile(io.BytesIO(data), engine="openpyxl") as file:
            titles = [sheet.title for sheet in file.book.worksheets if name or sheet.sheet_state == "visible"]
            frames = {
                title: pd.read_excel(file, title, header=None, dtype=object, na_filter=False)
                for title in titles
            }
    except Exception as error:  # of zipfile, zlib, the XML parser, or any that openpyxl runs into
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV.") from None
    titles = [title for title, frame in frames.items() if not frame.empty]
    if not titles:
        return []
    chosen = [title for title in titles if name is None or normal(title) == normal(name)]
    if len(chosen) != 1:
        raise InputError(
            f"{path} has the sheets {', '.join(titles)}. Choose one with --sheet (`sheet` in a study)."
        )
    rows = frames[chosen[0]].to_numpy().tolist()
    return [(number, [_excel_text(cell) for cell in cells]) for number, cells in enumerate(rows, 1)]


def _excel_text(cell: Any) -> str:
    """Return an Excel cell as a string, with escapes such as _x000D_ decoded, and \\n as the line end."""
    from openpyxl.utils.escape import unescape

    return re.sub("\r\n?", "\n", unescape(cell_text(cell)))


def _json(path: Path, text: str, header: bool | None, known: Collection[str]) -> Sheet:
    """Return the text of a JSON or JSON Lines file as a sheet.

    It may hold records, lists of cells, or one mapping, such as of columns. For lists of cells, `header` says
    whether the first is a header row; None means to detect that by the `known` column names and the contents.
    """
    items = _json_values(path, text)
    if len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    elif len(items) == 1 and isinstance(items[0], dict) and ".jsonl" not in path.suffixes:
        return layouts.from_mapping(path, items[0], known)
    if all(isinstance(item, list) and not are_messages(item) for item in items):
        rows = [(number, [cell_text(cell) for cell in cells]) for number, cells in enumerate(items, 1)]
        return from_rows(path, rows, header, known)
    return layouts.from_records(path, items, known)


def _json_values(path: Path, text: str) -> list[Any]:
    """Return each JSON value in a text, whether it takes one line or several."""
    decoder = json.JSONDecoder()
    values = []
    end = 0
    try:
        while (start := _WHITE_SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            value, end = decoder.raw_decode(text, start)
            values.append(value)
    except (ValueError, RecursionError) as error:
        position = min(getattr(error, "pos", start), len(text.rstrip()))
        line = text.count("\n", 0, position) + 1
        cause = getattr(error, "msg", "too deep or too long")
        raise InputError(f"{path}, line {line}: not valid JSON ({cause}). Correct it.") from None
    return values
