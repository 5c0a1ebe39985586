"""Text files as people save them: finding the separator between cells, or that there is none."""

import csv
import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path

from tokentilt.core.errors import InputError
from tokentilt.readers.cells import Row, are_labels, filled, is_number, normal

_SAMPLE = 200
_FLAG = "--separator (`separator` in a study)"
_LABEL_AT_AN_END = re.compile(
    r"^(-?\d+[.):]?|(?i:pos|neg|positive|negative|neutral|ham|spam)|[A-Z]+:\w+)(?P<space> )"
    r"|^[\w.-]+(?P<after>[,;|])\S|(?P<before>[,;|]|(?<=[ .!?])@)[\w.-]+\"?$|\s-?\d$"
)


def lines(text: str) -> list[Row]:
    return [(number, [line]) for number, line in enumerate(text.split("\n"), 1)]


def split_cells(path: Path, text: str, separator: str | None, plain: bool, known: set[str]) -> list[Row]:
    """The rows of a delimited file. A `plain` file (.txt) has one text a line, unless clearly a table."""
    if declared := re.match(r"\"?sep=(.)\"?\n", text):  # Excel's own hint
        separator, text = separator or declared[1], "\n" + text[declared.end() :]
    if separator in ("lines", "space"):
        return [(n, line.split(None, 1) if separator == "space" else [line]) for n, (line,) in lines(text)]
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise InputError(f"{separator!r} is no separator. Give one character, `tab`, `space` or `lines`.")
    csv.field_size_limit(2**31 - 1)
    separator = separator or _detect(path, text, plain, known)
    rows, error = _parse(text, separator or "\x00")  # the texts of a single column may be quoted too
    if separator is None:
        return _only_texts(path, lines(text) if plain or error else rows)
    if error := error or _swallowing(rows, separator):
        rows, _ = _parse(text, separator, quoted=False)
        whole = _shape(rows)[1] >= (0.99 if separator == "\t" else 1)
        # Where most rows quote a cell, the quotes are structure, and would end up in the texts.
        quoting = sum(any(cell[:1] == cell[-1:] == '"' for cell in cells) for _, cells in rows)
        if not whole or quoting > len(rows) / 2:
            raise InputError(
                f"{path}, line {error}: a quote is not closed, or stands inside a cell. Double or remove it."
            )
    return rows


def _parse(text: str, separator: str, quoted: bool = True, limit: int | None = None) -> tuple[list[Row], int]:
    """The rows, and the line of the first one that cannot be read, or 0."""
    quote, spaces = '"' if quoted else None, separator not in " \x00"
    source = (line[0] for line in re.finditer(".*\n|.+", text))
    reader = csv.reader(source, delimiter=separator, quotechar=quote, strict=True, skipinitialspace=spaces)
    rows, line = [], 1
    try:
        for cells in islice(reader, limit):
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        return rows, line
    return rows, 0


def _swallowing(rows: list[Row], separator: str) -> int:
    """The line of a stray quote that took whole rows into a cell, which shows as their ends in it, or 0."""

    def form(cell: str) -> str:
        return re.sub(r"\d", "0", cell[:50])

    broken = [(n, cell) for n, cells in rows for cell in cells if "\n" in cell and separator in cell]
    ends = {form(end) for _, cells in rows if broken and cells for end in (cells[0], cells[-1])} - {""}
    for number, cell in broken:
        for above, below in pairwise(line.split(separator) for line in cell.split("\n")):
            if separator == "\t" or set(map(form, above[1:][-1:] + below[:-1][:1])) & ends:
                return number
    return 0


def _shape(rows: list[Row]) -> tuple[int, float]:
    """The usual number of cells, and the share of rows that have it, from the first that does."""
    widths = [len(cells) for _, cells in rows if filled(cells)] or [0]
    usual, count = max(Counter(widths).items(), key=lambda pair: pair[::-1])
    return usual, count / (len(widths) - min(widths.index(usual), 5))


def _detect(path: Path, text: str, plain: bool, known: set[str]) -> str | None:
    candidates = []  # the evidence (2 a header, 1 a column of codes, 0 the suffix, -1 unclear) and the fit
    for separator in "\t;|,":
        rows, error = _parse(text, separator, True, _SAMPLE)
        rows = _parse(text, separator, False, _SAMPLE)[0] if error else rows
        (width, share), table = _shape(rows), [cells for _, cells in rows if filled(cells)]
        for index, cells in enumerate(table[:10]):
            names = sum(normal(cell) in known for cell in cells)
            if len(cells) > 1 and names and (len(cells) == width or names > 1 or not (index or plain)):
                candidates.append((2, share, separator))
        if width < 2 or share < 0.9 or (plain and len(table) == 1):
            continue
        body = [cells for cells in table if len(cells) == width][1:]
        columns = [filled(list(column)) for column in zip(*body, strict=True)]
        numbers = any(column and all(map(is_number, column)) for column in columns)
        labels = any(map(are_labels, columns))
        # Prose has a space after its commas; a table has none after its separators.
        head = "\n".join(text.split("\n", rows[-1][0])[: rows[-1][0]])
        prose = separator != "\t" and head.count(separator) - head.count(f"{separator} ") < len(table) / 2
        if prose and len(table[0]) == 1 and normal(table[0][0]) in known:
            continue  # the header names one column, so this character is part of the texts
        if separator == "\t" or numbers or (labels and not prose):
            candidates.append((1, len(body), separator))
        elif labels or not (plain and prose):
            candidates.append((-1 if plain or prose else 0, len(body), separator))
    evidence, _, found = max(candidates, key=lambda candidate: candidate[:2], default=(0, 0, None))
    if evidence < 0:
        raise InputError(
            f"{path}: '{found}' occurs in every line, and may separate cells or belong to the texts. "
            f"Say which with {_FLAG}: '{found}' or lines."
        )
    return found


def _is_a_field(fields: list[str | None], start: int, period: int) -> bool:
    """In a record of several lines, every so many lines hold a few labels or one `key:`, and no others do."""
    own = fields[start::period]
    others = [field for place, field in enumerate(fields) if place % period != start]
    return all(own) and 0 < len(set(own)) <= len(own) / 3 and sum(one in own for one in others) < len(own) / 2


def _only_texts(path: Path, rows: list[Row]) -> list[Row]:
    """Refuse a single column in which labels, or the fields of records, would be explained as text."""
    texts = filled([cells[0] for _, cells in rows[:_SAMPLE] if cells])
    ends = [found for found in map(_LABEL_AT_AN_END.search, texts) if found]
    fields = [found and found[0] for found in (re.match(r"(?a)[\w/-]+(:|$)", text) for text in texts)]
    if any(_is_a_field(fields, start, period) for period in range(2, 9) for start in range(period)):
        cause = "records of several lines. Save them as a table with one row for each"
    elif sum("\t" in text for text in texts) > max(1, len(texts) / 4):
        cause = "cells on some lines only. Give each row the same cells"
    elif len(ends) > max(1, 0.9 * (len(texts) - 1)):
        mark = "space" if ends[-1]["space"] else repr(ends[-1]["after"] or ends[-1]["before"] or "")
        remedy = "Put it in a column of its own" if mark == "''" else f"Part them with --separator {mark}"
        cause = f"a label or number beside each text, as in {ends[-1].string[:60]!r}. {remedy}"
    elif all(field and field.endswith(":") for field in fields) and 1 < len(set(fields)) <= len(fields) / 3:
        mark = "space" if all(text.partition(":")[2].startswith(" ") for text in texts) else "':'"
        cause = f"a label before each text, as in {texts[-1][:60]!r}. Part them with --separator {mark}"
    else:
        return rows
    raise InputError(f"{path} seems to hold {cause}, or set {_FLAG} to `lines` if each line is one text.")
