"""From rows of cells to a sheet: telling the header from the titles above it and from the rows below it."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from statistics import median

import pandas as pd

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.cells import ABSENT, Row, filled, is_number, is_numeral, is_sentence, normal
from tokentilt.readers.names import TEXT_NAMES
from tokentilt.readers.sheets import Sheet, check_density, distinct_names

Cells = list[list[str]]

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|average):?[-\d., ]*")


def from_rows(
    path: Path, rows: list[Row], header: bool | None, known: Collection[str], is_plain: bool = False
) -> Sheet:
    """Return a sheet made from numbered rows of cells, without blank rows, title rows and a final total.

    `header` is the user's setting for whether there is a header row; None means to detect it. `known` are the
    column names by which a header is recognised. `is_plain` means a text file that is not named .csv, .tsv or
    .tab. Each title or total that is left out gets a note.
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
    if len(names) > 1:  # concatenated files repeat their header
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
    """Return the rows of `body` as a DataFrame with the columns `names`, indexed by row number.

    Short rows are padded, and a row with extra content raises an error. A column whose name is blank is named
    by its number from 1, or dropped if all its cells are blank too. A `known` name may not occur twice.
    """
    width = len(names)
    for number, cells in body:
        if filled(cells[width:]):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells where the table has {width}. Put quotes around a "
                "text that contains the separator, or set --separator (`separator` in a study)."
            )
    check_density(path, [cells for _, cells in body], width)
    numbered = [name or _number_as_name(number, names) for number, name in enumerate(names, 1)]
    columns = {}
    for index, name in enumerate(distinct_names(path, numbered, known)):
        column = [cells[index] if index < len(cells) else "" for _, cells in body]
        if names[index] or filled(column):
            columns[name] = column
    return pd.DataFrame(columns, [number for number, _ in body], dtype=object)


def _number_as_name(number: int, names: list[str]) -> str:
    """Return the name of a column that has none: its number, unless the header gives that to another."""
    return f"unnamed {number}" if str(number) in names else str(number)


def _find_start(
    rows: list[Row], header: bool | None, known: Collection[str], is_plain: bool
) -> tuple[int, bool | None]:
    """Return the index of the table's first row, after any titles, and whether that row is a header.

    The second value is None if that cannot be told. `header` is the user's setting, or None to detect it. A
    row with `known` column names is taken as the header. Failing that, the first row is compared with the
    rows below it. A single column in a file that is not named as a table (`is_plain`) is taken to have no
    header.
    """
    table = [[cell.strip() for cell in cells[:2000]] for _, cells in rows[:200]]
    if header is not False and _heads_an_index(table, known):
        return 0, True
    usual_width = Counter(len(filled(cells)) for _, cells in rows[-200:]).most_common(1)[0][0]
    # Titles and notes above a table fill fewer cells than its rows do, or an empty row sets them off.
    wide = [index for index, cells in enumerate(table[:20]) if len(filled(cells)) >= min(usual_width, 2)]
    first = wide[0] if wide else 0
    # The wide rows that follow an empty row, which shows as a gap in the row numbers.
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
    # A known name in the second or third row leaves it unclear, as the first row may then be a title.
    elif header is None and not (name_counts.get(1) or name_counts.get(2)):
        header = _is_header(table[first:])
    follows_a_title = len(table[0]) < len(table[first]) or rows[first][0] - rows[0][0] > first
    if header is False and not follows_a_title:
        return 0, False  # the narrow rows merely lack a label
    return first, header


def _heads_an_index(table: Cells, known: Collection[str]) -> bool:
    """Return whether the first row is a header that leaves the cells above an index blank, as pandas does.

    Its other cells must be names. Unless one is a `known` name, the index must look like one: it counts the
    rows, or its values differ and have digits. Otherwise the row may be a title, or a text without a label.
    """
    first, *body = table
    levels = next((index for index, cell in enumerate(first) if cell), 0)
    names = first[levels:]
    if not levels or not body or not all(names) or any(map(is_sentence, names)):
        return False
    if any(len(row) > len(first) or len(filled(row[:levels])) < levels for row in body):
        return False
    if _count_known_names(table, known) > _count_known_names(body, known):
        return True
    keys = ["/".join(row[:levels]) for row in body]
    counts_rows = keys[:4] == ["0", "1", "2", "3"]
    are_ids = len(set(keys)) == len(keys) and all(re.search(r"\d", key) for key in keys)
    return counts_rows or are_ids


def _columns(table: Cells) -> list[tuple[str, list[str]]]:
    """Return, for each column whose first cell is not blank, that cell and the non-blank cells below it.

    Later copies of the first row are skipped as repeated headers, unless that row holds a sentence.
    """
    body = [row for row in table[1:] if row != table[0] or any(map(is_sentence, row))]
    return [
        (cell, filled([row[index] for row in body if index < len(row)]))
        for index, cell in enumerate(table[0])
        if cell
    ]


def _is_prose(cells: list[str]) -> bool:
    """Return whether most of these cells are sentences, or have three words or more."""
    return sum(is_sentence(cell) or len(cell.split()) > 2 for cell in cells) > 0.8 * len(cells)


def _recurs(cell: str, below: list[str]) -> bool:
    """Return whether a cell's value occurs again in the cells `below` it, as a label does and a header not.

    In a column of prose, a repeat does not count.
    """
    return normal(cell) in map(normal, below) and not _is_prose(below)


def _count_known_names(table: Cells, known: Collection[str]) -> int:
    """Count the cells of the first row that are `known` column names.

    A name that occurs again in its own column is a label, and is not counted. If the row also has a sentence
    or a number, it is probably data, so names for a text column, such as `question`, are not counted either.
    """
    if any(is_sentence(cell) or is_number(cell) for cell in table[0]):
        known = set(known) - set(TEXT_NAMES)
    return sum(normal(cell) in known and not _recurs(cell, below) for cell, below in _columns(table))


def _is_header(table: Cells) -> bool | None:
    """Return whether the first row is a header, judging by how it differs from the rows below it.

    A first cell that is a number, a sentence or a value that recurs below speaks for data. A name above
    numbers, repeated labels or prose speaks for a header. None means that the evidence is mixed or missing.
    """
    first = table[0]
    columns = [(cell, below) for cell, below in _columns(table) if below]
    if len(first) > 1 and filled(first) == [str(number) for number in range(len(columns))]:
        return True  # pandas numbers the columns that have no name
    if not columns or any(is_numeral(cell) or _recurs(cell, below) for cell, below in columns):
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
