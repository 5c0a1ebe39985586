"""From rows of cells to a sheet: telling the header from the titles above it and from the rows below it."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from statistics import median

import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.cells import ABSENT, Row, filled, is_number, is_sentence, normal
from tokentilt.readers.names import TEXT_NAMES
from tokentilt.readers.sheets import Sheet, check_density, distinct_names

Cells = list[list[str]]

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average):?[-\d., ]*")


def from_rows(
    path: Path, rows: list[Row], header: bool | None, known: Collection[str], is_plain: bool = False
) -> Sheet:
    """Return the table among these rows, without empty ones, titles and a total.

    `header` is the user's word on whether there is one, and `known` are the names that it may have.
    """
    blank = [number for number, cells in rows if not filled(cells)]
    rows = [row for row in rows if filled(row[1])]
    if not rows:
        return Sheet(str(path), pd.DataFrame())
    start, header = _find_start(rows, header, known, is_plain)
    if header is None:
        raise InputError(
            f"{path}: the first row, {', '.join(rows[start][1])[:80]!r}, may be a header or a text. "
            "Say which with --header or --no-header (`header` in a study)."
        )
    skipped = rows[:start]
    names = [cell.strip() for cell in rows[start][1]] if header else []
    body = rows[start + 1 :] if header else rows[start:]
    if len(names) > 1:  # joined files repeat their header
        body = [row for row in body if [cell.strip() for cell in row[1]] != names]
    if not header:
        names = [""] * Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    if len(names) > 1 and body and _TOTAL.fullmatch(" ".join(filled(body[-1][1]))):
        skipped.append(body.pop())
    sheet = Sheet(str(path), _as_frame(path, names, body, known), has_types=False)
    sheet.blank = sum(body[0][0] < number < body[-1][0] for number in blank) if body else 0
    for number, cells in skipped:
        sheet.notes.append(Note("title_row", row=number, content=", ".join(filled(cells))[:60]))
    return sheet


def _as_frame(path: Path, names: list[str], body: list[Row], known: Collection[str]) -> pd.DataFrame:
    """Return the rows under these names. A column without one gets its number, or goes if it is empty."""
    width = len(names)
    for number, cells in body:
        if filled(cells[width:]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells where the table has {width}. Put quotes around a "
                "text that contains the separator, or set --separator (`separator` in a study)."
            )
    check_density(path, [cells for _, cells in body], width)
    numbered = [name or str(number) for number, name in enumerate(names, 1)]
    columns = {}
    for index, name in enumerate(distinct_names(path, numbered, known)):
        column = [cells[index] if index < len(cells) else "" for _, cells in body]
        if names[index] or filled(column):
            columns[name] = column
    return pd.DataFrame(columns, [number for number, _ in body], dtype=object)


def _find_start(
    rows: list[Row], header: bool | None, known: Collection[str], is_plain: bool
) -> tuple[int, bool | None]:
    """Return the index of the table's first row, and whether that is a header. None means unclear."""
    table = [[cell.strip() for cell in cells[:2000]] for _, cells in rows[:200]]
    usual_width = Counter(len(filled(cells)) for _, cells in rows[-200:]).most_common(1)[0][0]
    # Titles and notes above a table fill fewer cells than its rows do, or an empty row sets them off.
    wide = [index for index, cells in enumerate(table[:20]) if len(filled(cells)) >= min(usual_width, 2)]
    first = wide[0] if wide else 0
    set_off = [index for index in wide[1:6] if rows[index][0] > rows[index - 1][0] + 1]
    name_counts = {index: _count_known_names(table[index:], known) for index in wide[:6] or [0]}
    named = [
        index
        for index, count in name_counts.items()
        if count > 1 or (count == 1 and (header or index == first or index in set_off))
    ]
    if named and header is not False:
        return max(named, key=lambda index: (name_counts[index], len(filled(table[index])))), True
    if header is None and usual_width > 1:
        if set_off and _is_header(table[set_off[0] :]):
            return set_off[0], True
        header = _is_header(table[first:])
    elif header is None and is_plain:
        header = False
    elif header is None and not (name_counts.get(1) or name_counts.get(2)):  # or else it may be a title
        header = _is_header(table[first:])
    follows_a_title = len(table[0]) < len(table[first]) or rows[first][0] - rows[0][0] > first
    if header is False and not follows_a_title:
        return 0, False  # the narrow rows merely lack a label
    return first, header


def _columns(table: Cells) -> list[tuple[str, list[str]]]:
    """Return each filled cell of the first row with those below it, but for repeats of a header."""
    body = [row for row in table[1:] if row != table[0] or any(map(is_sentence, row))]
    return [
        (cell, filled([row[index] for row in body if index < len(row)]))
        for index, cell in enumerate(table[0])
        if cell
    ]


def _is_numeral(cell: str) -> bool:
    """Return whether a cell is a number, also with marks between its thousands, or a date in digits."""
    return is_number(cell) or bool(re.fullmatch(r"[-+]?\d[\d\s.,'/:-]*\d", cell))


def _is_prose(cells: list[str]) -> bool:
    """Return whether most of these cells are sentences, or have three words or more."""
    return sum(is_sentence(cell) or len(cell.split()) > 2 for cell in cells) > 0.8 * len(cells)


def _recurs(cell: str, below: list[str]) -> bool:
    """Return whether a cell comes again in its column, as a label does and a header does not."""
    return normal(cell) in map(normal, below) and not _is_prose(below)


def _count_known_names(table: Cells, known: Collection[str]) -> int:
    """Count the usual names in the first row. `question` is a label if it recurs, or stands beside a text."""
    if any(is_sentence(cell) or is_number(cell) for cell in table[0]):
        known = set(known) - set(TEXT_NAMES)
    return sum(normal(cell) in known and not _recurs(cell, below) for cell, below in _columns(table))


def _is_header(table: Cells) -> bool | None:
    """Return whether the first row is unlike those below it, or None if the evidence is mixed or missing."""
    first = table[0]
    columns = [(cell, below) for cell, below in _columns(table) if below]
    if len(first) > 1 and filled(first) == [str(number) for number in range(len(columns))]:
        return True  # pandas numbers the columns that have no name
    if not columns or any(_is_numeral(cell) or _recurs(cell, below) for cell, below in columns):
        return False
    if len(first) > median(map(len, table[1:])):
        return None  # perhaps a text, cut at its commas
    if any(all(map(is_number, below)) and cell.lower() not in ABSENT for cell, below in columns):
        return True
    votes = set()
    for cell, below in columns:
        heads_labels = len(below) >= 5 and min(Counter(below).values()) > 1  # all recur, but this cell
        heads_prose = len(first) > 1 and len(cell.split()) < 3 and _is_prose(below)
        if is_sentence(cell):
            votes.add(False)
        elif heads_labels or heads_prose:
            votes.add(True)
    return votes.pop() if len(votes) == 1 else None
