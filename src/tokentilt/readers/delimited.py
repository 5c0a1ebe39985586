"""CSV and its relatives. CleverCSV finds the separator, and `csv` cuts the cells.

What is left to us is to tell a table from lines of prose, and a quoted cell from a text with a stray quote.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from itertools import islice, pairwise
from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.readers import lines
from tokentilt.readers.cells import Row, are_labels, filled, is_number, normal

_SEPARATORS = "\t;|,"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 50_000
_NO_SEPARATOR = "\x00"  # no text has it


def split_cells(
    path: Path, text: str, separator: str | None, is_plain: bool, known: Collection[str]
) -> list[Row]:
    """Split the text of a CSV-like file into rows, each a line number and a list of cells.

    `separator` is the user's choice: a character, `tab`, `space` (split at the first white space only) or
    `lines` (do not split). If it is None, it is detected, and a file without one has a single column.
    `is_plain` means that the file is not named .csv, .tsv or .tab, so it may well have one text on each line.
    `known` are the column names by which a header row is recognised.
    """
    if declared := re.match(r"\"?sep=(.)\"?\n", text):  # Excel's own hint
        separator = separator or declared[1]
        # Blank the hint's line, so that the other lines keep their numbers.
        text = "\n" + text[declared.end() :]
    if separator == "lines":
        return lines.numbered_lines(text)
    if separator == "space":
        return [(number, line.split(None, 1)) for number, (line,) in lines.numbered_lines(text)]
    if separator in ("tab", "\\t"):
        separator = "\t"
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(
            f"{separator!r} is no separator. Give one character, `tab`, `space`, `lines` or `document`."
        )
    csv.field_size_limit(2**31 - 1)  # the default limit would refuse a long text
    if separator is None and is_plain:
        lines.check_not_wrapped(path, filled(text.split("\n", _SAMPLE_ROWS)[:_SAMPLE_ROWS]))
    if separator := separator or _find_separator(path, text, is_plain, known):
        return _table_rows(path, text, separator)
    rows, bad_line = _parse(text, _NO_SEPARATOR)  # the texts of a single column may be quoted too
    if is_plain or bad_line:
        rows = lines.numbered_lines(text)
    lines.check_only_texts(path, filled([cells[0] for _, cells in rows[:_SAMPLE_ROWS] if cells]))
    return rows


def _parse(text: str, separator: str, quoted: bool = True, limit: int | None = None) -> tuple[list[Row], int]:
    """Parse CSV text. Return the rows up to the first error, and that error's line, or 0 if there is none.

    Each row is its line number and its cells. If `quoted` is false, a quote is an ordinary character. `limit`
    is the most rows to read.
    """
    reader = csv.reader(
        io.StringIO(text),
        delimiter=separator,
        quotechar='"' if quoted else None,
        strict=True,
        skipinitialspace=separator not in (" ", _NO_SEPARATOR),
    )
    rows = []
    line = 1
    try:
        for cells in islice(reader, limit):
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        return rows, line
    return rows, 0


def _table_rows(path: Path, text: str, separator: str) -> list[Row]:
    """Parse CSV text into rows, each a line number and a list of cells.

    If the quoting is broken, the text is parsed again with quotes as ordinary characters. That is accepted
    only if the rows then have equal numbers of cells, and at most half have a cell in quotes. Otherwise an
    error names the line of the broken quote.
    """
    rows, bad_line = _parse(text, separator)
    bad_line = bad_line or _line_of_stray_quote(rows, separator)
    if not bad_line:
        return rows
    rows, _ = _parse(text, separator, quoted=False)
    all_fit = _shape(rows)[1] >= (0.99 if separator == "\t" else 1)
    with_quoted_cell = sum(any(cell[:1] == cell[-1:] == '"' for cell in cells) for _, cells in rows)
    if not all_fit or with_quoted_cell > len(rows) / 2:
        raise InputError(
            f"{path}, line {bad_line}: a quote is not closed, or stands inside a cell. Double or remove it."
        )
    return rows


def _line_of_stray_quote(rows: list[Row], separator: str) -> int:
    """Return the line on which an unintended quote merged several rows into one cell, or 0 if none did.

    Such a cell contains both line breaks and separators. With tabs that is proof enough. Otherwise, the value
    just before or after a line break must also resemble the first or last cell of some row, as a label or an
    id would.
    """
    suspects = [(line, cell) for line, cells in rows for cell in cells if "\n" in cell and separator in cell]
    if not suspects:
        return 0
    ends_of_rows = {_mask_digits(end) for _, cells in rows if cells for end in (cells[0], cells[-1])} - {""}
    for line, cell in suspects:
        for above, below in pairwise(part.split(separator) for part in cell.split("\n")):
            # The last value of the line above and the first of the line below, if a separator sets them off.
            beside_the_break = above[1:][-1:] + below[:-1][:1]
            if separator == "\t" or ends_of_rows.intersection(map(_mask_digits, beside_the_break)):
                return line
    return 0


def _mask_digits(cell: str) -> str:
    """Return a cell's first 50 characters with each digit as 0, so that ids such as a17 and a42 match."""
    return re.sub(r"\d", "0", cell[:50])


def _shape(rows: list[Row]) -> tuple[int, float]:
    """Return the most common number of cells in a row, and the share of rows that have that many.

    Blank rows are ignored. So are up to five rows of another width at the top, which may be titles.
    """
    widths = [len(cells) for _, cells in rows if filled(cells)] or [0]
    counts = Counter(widths)
    usual = max(counts, key=lambda width: (counts[width], width))
    titles = min(widths.index(usual), 5)
    return usual, counts[usual] / (len(widths) - titles)


def _first_rows(text: str, separator: str) -> list[Row]:
    """Return a sample of the first rows that are not blank. If the quoting is broken, ignore quotes."""
    rows, bad_line = _parse(text, separator, limit=_SAMPLE_ROWS)
    if bad_line:
        rows, _ = _parse(text, separator, quoted=False, limit=_SAMPLE_ROWS)
    return [row for row in rows if filled(row[1])]


def _find_separator(path: Path, text: str, is_plain: bool, known: Collection[str]) -> str | None:
    """Return the separator of a table, or None for a single column. Refuse a file that may be either.

    A character that yields a header row with one of the `known` column names is preferred. Next comes one
    that gives nearly all rows the same number of cells. `is_plain` means that the file is not named .csv,
    .tsv or .tab.
    """
    head = text[: 100 * _SAMPLE_CHARACTERS]
    samples = {separator: _first_rows(head, separator) for separator in _SEPARATORS if separator in head}
    headed = [separator for separator, rows in samples.items() if _has_known_header(rows, is_plain, known)]
    regular = [separator for separator, rows in samples.items() if _is_regular(rows, is_plain)]
    if headed:
        return _sniff(head, headed)
    if not regular:
        return None
    if "\t" in regular:  # prose has no tabs
        return "\t"
    separator = _sniff(head, regular)
    return separator if _separates_cells(path, head, separator, samples[separator], is_plain, known) else None


def _sniff(text: str, candidates: list[str]) -> str:
    """Return the candidate separator that CleverCSV finds most consistent, or else the first candidate."""
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(text[:_SAMPLE_CHARACTERS], delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def _has_known_header(rows: list[Row], is_plain: bool, known: Collection[str]) -> bool:
    """Return whether one of the first ten rows is a header: several cells, with a `known` column name.

    A single such name may be a word of a text. So the row must also be as wide as most rows, or have a second
    known name, or be the first row of a file that is named as a table (`is_plain` is false).
    """
    width, _ = _shape(rows)
    for index, (_, cells) in enumerate(rows[:10]):
        names = sum(normal(cell) in known for cell in cells)
        opens_a_csv_file = index == 0 and not is_plain
        if len(cells) > 1 and names and (len(cells) == width or names > 1 or opens_a_csv_file):
            return True
    return False


def _is_regular(rows: list[Row], is_plain: bool) -> bool:
    """Return whether nearly all rows have the same number of cells, and more than one.

    A single row is not enough evidence if the file is not named as a table (`is_plain`).
    """
    width, share = _shape(rows)
    return width > 1 and share >= 0.9 and not (is_plain and len(rows) == 1)


def _separates_cells(
    path: Path, text: str, separator: str, rows: list[Row], is_plain: bool, known: Collection[str]
) -> bool:
    """Return whether a character that is in nearly every line separates cells, or is mere punctuation.

    `rows` are the first rows of `text`, split at that character. A column of numbers or of labels speaks for
    a separator. A space after most occurrences, as in prose, speaks against, and so does a file that is not
    named as a table (`is_plain`). Mixed evidence raises an error that asks the user to choose.
    """
    width, _ = _shape(rows)
    body = [cells for _, cells in rows if len(cells) == width][1:]
    columns = [filled(list(column)) for column in zip(*body, strict=True)]
    has_numbers = any(column and all(map(is_number, column)) for column in columns)
    has_labels = any(map(are_labels, columns))
    last_line = rows[-1][0]
    sample = "\n".join(text.split("\n", last_line)[:last_line])
    is_spaced = sample.count(separator) - sample.count(f"{separator} ") < len(rows) / 2  # as in prose
    _, first = rows[0]
    if is_spaced and len(first) == 1 and normal(first[0]) in known:
        return False  # the header names a single column
    if has_numbers or (not is_spaced and (has_labels or not is_plain)):
        return True
    if is_plain and is_spaced and not has_labels:
        return False
    raise InputError(
        f"{path}: '{separator}' occurs in every line, and may separate cells or belong to the texts. "
        f"Say which with {lines.SEPARATOR_FLAG}: '{separator}' or lines."
    )
