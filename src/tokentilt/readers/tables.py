"""Reading any table into columns of text. No cell is ever turned into a number or a missing value."""

import gzip
import io
import json
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokentilt.config.datasets import Format
from tokentilt.core.errors import InputError, suggest
from tokentilt.readers import delimited
from tokentilt.readers.cells import Row, cell_text, filled, normal
from tokentilt.readers.decoding import decode
from tokentilt.readers.header import find_start

MAX_BYTES = 2**30
_TREE = re.compile(r"\([0-4] .*\)")
_FASTTEXT = re.compile(r"(?<!\S)__label__([^\s,]+),?(?: ,(?= ))?")
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average):?[-\d., ]*")
_TREE_ESCAPES = {"-LRB-": "(", "-RRB-": ")", "\\/": "/", "\\*": "*"}


@dataclass
class Sheet:
    source: str
    columns: dict[str, list[str]]
    rows: Sequence[int]  # each row's number in the file, for messages
    blank: int = 0  # empty rows between the others
    notes: list[str] = field(default_factory=list)  # what was guessed or left out

    def find(self, name: str, option: str) -> str:
        """The column that a user means by a name, in any case and spacing, or by a number from 1."""
        if name in self.columns:
            return name
        matches = [column for column in self.columns if normal(column) == normal(name)]
        if len(matches) == 1:
            return matches[0]
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return list(self.columns)[int(name) - 1]
        raise InputError(f"{self.source} has no column '{name}' for {option}; {suggest(name, self.columns)}")


def read_table(path: Path, form: Format, names: Iterable[str], max_bytes: int = MAX_BYTES) -> Sheet:
    """`names` are headers that the file may have, which help to find its header row."""
    data, notes = _read_bytes(path, max_bytes), list[str]()
    known = {normal(name) for name in names if not name.isdigit()}
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if data.startswith(b"PAR1"):
        sheet = _parquet(path, data)
    elif data.startswith(b"PK\x03\x04"):
        sheet = _with_header(
            path, _workbook(path, data, form.sheet, max_bytes), form.header, known, plain=False
        )
    elif data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or encrypted Excel file. Save it as .xlsx or CSV.")
    else:
        text = decode(path, data, form.encoding, notes)
        first = "" if form.separator else text.lstrip().partition("\n")[0].strip()
        plain = suffix not in (".csv", ".tsv", ".tab")
        if first and (suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\[?\s*\{\s*"|[\[{]$', first)):
            sheet = _json(path, text, form.header, known)
        elif _TREE.fullmatch(first):
            sheet = _by_line(path, text, _tree)
        elif _FASTTEXT.match(first) or (plain and _FASTTEXT.search(first)):
            sheet = _by_line(path, text, _fasttext)
        else:
            rows = delimited.split_cells(path, text, form.separator, plain, known)
            sheet = _with_header(path, rows, form.header, known, plain)
    if not (sheet.rows and sheet.columns):
        raise InputError(f"{path} has no rows. Give a file with at least one text.")
    sheet.notes[:0] = notes
    return sheet


def read_lines(path: Path, form: Format, notes: list[str]) -> list[str]:
    return decode(path, _read_bytes(path, MAX_BYTES), form.encoding, notes).rstrip("\n").split("\n")


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} ({cause}). Check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is larger than {limit >> 20} MB. Split it, or give a sample of its rows.")
    return data


def from_columns(source: object, columns: dict[str, list[Any]]) -> Sheet:
    texts = {name: [cell_text(value) for value in values] for name, values in columns.items()}
    return Sheet(str(source), texts, range(1, len(next(iter(texts.values()), [])) + 1))


def _parquet(path: Path, data: bytes) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return from_columns(path, pq.ParquetFile(pa.BufferReader(data)).read().to_pydict())
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        raise InputError(f"{path} is a damaged parquet file ({error}). Save it again.") from None


def _workbook(path: Path, data: bytes, name: str | None, limit: int) -> list[Row]:
    import openpyxl
    from openpyxl.utils.escape import unescape

    def text(value: Any) -> str:  # Excel stores a carriage return as _x000D_
        return re.sub("\r\n?", "\n", unescape(cell_text(value)))

    sheets = {}
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > limit:
            raise ValueError(f"it unpacks to more than {limit >> 20} MB")
        for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
            sheet.reset_dimensions()  # some programs record a wrong size
            rows = [(number, list(map(text, row))) for number, row in enumerate(sheet.values, 1)]
            if any(any(cells) for _, cells in rows) and (name or sheet.sheet_state == "visible"):
                sheets[sheet.title] = rows
    except Exception as error:  # of zipfile, zlib, the XML parser, or any that openpyxl runs into
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}). Save it as CSV.") from None
    chosen = [title for title in sheets if name is None or normal(title) == normal(name)]
    if len(chosen) != 1 and sheets:
        raise InputError(
            f"{path} has the sheets {', '.join(sheets)}. Choose one with --sheet (`sheet` in a study)."
        )
    return sheets[chosen[0]] if sheets else []


def _json(path: Path, text: str, header: bool | None, known: set[str]) -> Sheet:
    items, decoder, end, space = [], json.JSONDecoder(), 0, re.compile(r"\s*")
    try:
        while (start := space.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            item, end = decoder.raw_decode(text, start)
            items.append(item)
    except (ValueError, RecursionError) as error:
        line = text.count("\n", 0, min(getattr(error, "pos", start), len(text.rstrip()))) + 1
        cause = getattr(error, "msg", "too deep or too long")
        raise InputError(f"{path}, line {line}: not valid JSON ({cause}). Correct it.") from None
    if len(items) == 1 and not (".jsonl" in path.suffixes and isinstance(items[0], dict)):
        items = _unwrap(path, items[0], known)
    if all(isinstance(item, list) for item in items):
        rows = [(number, list(map(cell_text, row))) for number, row in enumerate(items, 1)]
        return _with_header(path, rows, header, known, plain=False)
    records = [item if isinstance(item, dict) else {"text": item} for item in items]
    spelled: dict[str, str] = {}
    records = [{spelled.setdefault(normal(k), k.strip()): cell for k, cell in r.items()} for r in records]
    _check_density(path, records, len(spelled))
    return from_columns(path, {key: [record.get(key) for record in records] for key in spelled.values()})


def _unwrap(path: Path, value: Any, known: set[str]) -> list[Any]:
    """The records or rows in a JSON document, in the layouts of pandas and of web services."""
    if not isinstance(value, dict) or isinstance(value.get("text"), str):
        return value if isinstance(value, list) else [value]
    lists = {key: item for key, item in value.items() if isinstance(item, list) and item}
    tables = [item for item in lists.values() if isinstance(item[0], dict)]
    if "columns" in lists and all(isinstance(row, list) for row in lists.get("data", [None])):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    if len(tables) == 1 and "text" not in lists:
        return tables[0]
    if value and all(isinstance(item, dict) for item in value.values()):
        keys = list(next(iter(value.values())))
        _check_density(path, list(value.values()), len(keys))
        by_column = all(key.isdigit() for key in keys)
        return [{n: c.get(key) for n, c in value.items()} for key in keys] if by_column else [*value.values()]
    if not lists or any(normal(key) in known for key in value if key not in lists):
        return [value]
    if len(set(map(len, lists.values()))) > 1 or len(tables) > 1:
        raise InputError(f"{path} holds several lists. Save the one with the texts as a file of its own.")
    return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]


def _check_density(path: Path, rows: Sequence[Sized], width: int) -> None:
    """Filling in the missing cells must not take far longer than reading the others."""
    if width * len(rows) > 10**6 + 100 * sum(map(len, rows)):
        raise InputError(f"{path} has {width} columns, which most rows lack. Give all rows the same ones.")


def _by_line(path: Path, text: str, parse: Callable[[str, str], tuple[str, str]]) -> Sheet:
    lines = {number: line.strip() for number, (line,) in delimited.lines(text) if line.strip()}
    texts, labels = zip(*(parse(line, f"{path}, line {n}") for n, line in lines.items()), strict=True)
    return Sheet(str(path), {"text": list(texts), "label": list(labels)}, list(lines))


def _tree(line: str, where: str) -> tuple[str, str]:
    """The Stanford Sentiment Treebank as two classes. Neutral sentences have no label."""
    if not _TREE.fullmatch(line) or line.count("(") != line.count(")"):
        raise InputError(f"{where}: not a whole bracketed tree. Correct or remove it.")
    sentence = " ".join(re.findall(r"\([0-4] ([^()]+)\)", line))
    for escape, character in _TREE_ESCAPES.items():
        sentence = sentence.replace(escape, character)
    return sentence, ("negative", "negative", "", "positive", "positive")[int(line[1])]


def _fasttext(line: str, where: str) -> tuple[str, str]:
    labels = _FASTTEXT.findall(line)
    return _FASTTEXT.sub("", line), cell_text(labels) if len(labels) > 1 else "".join(labels)


def _with_header(path: Path, rows: list[Row], header: bool | None, known: set[str], plain: bool) -> Sheet:
    blank = [number for number, cells in rows if not filled(cells)]
    if not (rows := [row for row in rows if filled(row[1])]):
        return Sheet(str(path), {}, [])
    start, header = find_start(rows, header, known, plain)
    if header is None:
        raise InputError(
            f"{path}: the first row, {', '.join(rows[start][1])[:80]!r}, may be a header or a text. "
            "Say which with --header or --no-header (`header` in a study)."
        )
    names, body = [cell.strip() for cell in rows[start][1]] if header else [], rows[start + header :]
    if len(names) > 1:  # joined files repeat their header
        body = [row for row in body if [cell.strip() for cell in row[1]] != names]
    width = len(names) or Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    skipped = rows[:start]
    if width > 1 and body and _TOTAL.fullmatch(" ".join(filled(body[-1][1]))):
        skipped.append(body.pop())
    for number, cells in body:
        if filled(cells[width:]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells where the table has {width}. Put quotes around a "
                "text that contains the separator, or set --separator (`separator` in a study)."
            )
    _check_density(path, [cells for _, cells in body], width)
    columns: dict[str, list[str]] = {}
    for index in range(width):
        name = (names[index] if names else "") or str(index + 1)
        if normal(name) in known and normal(name) in map(normal, columns):
            raise InputError(f"{path} has two columns named '{name}'. Rename one.")
        cells = [row[index] if index < len(row) else "" for _, row in body]
        if name != str(index + 1) or filled(cells):
            columns[f"{name} ({index + 1})" if name in columns else name] = cells
    numbers = [number for number, _ in body]
    notes = [f"Row {n} was skipped as a title or total: {', '.join(filled(c))[:60]!r}." for n, c in skipped]
    return Sheet(str(path), columns, numbers, sum(body[0][0] < n < body[-1][0] for n in blank if body), notes)
