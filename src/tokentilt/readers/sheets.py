"""The one form that every input takes: a DataFrame, with a record of where it came from."""

from collections.abc import Collection, Iterable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from tokentilt.core.errors import InputError, suggest
from tokentilt.core.notes import Note
from tokentilt.readers.cells import cell_text, normal, plain_value


@dataclass
class Sheet:
    """Each cell keeps its type, and each column has a name of its own."""

    source: str
    frame: pd.DataFrame  # its index has each row's number, for messages
    origin: Literal["file", "table", "list"] = "file"  # the last two were passed in Python
    has_types: bool = True  # in a CSV file, a number cannot be told from a string
    ids: list[str | None] | None = None  # from an index, the keys of a mapping, or the names of files
    blank: int = 0  # empty rows between the others
    notes: list[Note] = field(default_factory=list)  # what was left out

    @property
    def names(self) -> list[str]:
        return self.frame.columns.tolist()

    @property
    def rows(self) -> list[int]:
        return self.frame.index.tolist()

    @property
    def columns(self) -> dict[str, list[str]]:
        """All cells as strings, by the name of their column."""
        return {name: self.strings(name) for name in self.names}

    @property
    def places(self) -> list[str]:
        """The name of each row in error messages, such as "reviews.csv, row 3" or "Text 2"."""
        if self.origin == "file":
            return [f"{self.source}, row {number}" for number in self.rows]
        return [f"Text {index}" for index in range(len(self.frame))]

    def values(self, name: str, limit: int | None = None) -> list[Any]:
        """Return a column's cells, or the first `limit` of them, in Python's own types."""
        return [plain_value(cell) for cell in self.frame[name].to_numpy(object)[:limit]]

    def strings(self, name: str, limit: int | None = None) -> list[str]:
        """Return a column's cells, or the first `limit` of them, as strings."""
        return [cell_text(cell) for cell in self.frame[name].to_numpy(object)[:limit]]

    def lookup(self, name: str) -> str | None:
        """Return the column called `name`, ignoring case and spacing. None if no column or several match."""
        if name in self.names:
            return name
        matches = [column for column in self.names if normal(column) == normal(name)]
        return matches[0] if len(matches) == 1 else None

    def find(self, name: str, option: str) -> str:
        """Return the column that `name` means: a column's name, or its number from 1.

        If there is none, the error names `option`, the flag with which the user gave `name`.
        """
        if (column := self.lookup(name)) is not None:
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.names):
            return self.names[int(name) - 1]
        raise InputError(f"{self.source} has no column '{name}' for {option}; {suggest(name, self.names)}")


def from_frame(source: object, frame: pd.DataFrame, known: Collection[str] = ()) -> Sheet:
    """Return a DataFrame as a sheet whose rows are numbered from 1, without changing the DataFrame.

    `source` names the input in messages, and a `known` column name may not occur twice.
    """
    names = distinct_names(source, map(str, frame.columns), known)
    numbered = frame.set_axis(names, axis="columns").set_axis(range(1, len(frame) + 1), axis="index")
    return Sheet(str(source), numbered)


def from_columns(source: object, columns: dict[Any, list[Any]], known: Collection[str] = ()) -> Sheet:
    """Return equally long lists, by column name, as a sheet whose rows are numbered from 1.

    `source` names the input in messages, and a `known` column name may not occur twice.
    """
    names = distinct_names(source, map(str, columns), known)
    numbers = range(1, max(map(len, columns.values()), default=0) + 1)
    frame = pd.DataFrame(dict(zip(names, columns.values(), strict=True)), numbers, dtype=object)
    return Sheet(str(source), frame)


def distinct_names(source: object, names: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the column names made unique: a repeat gets its column's number, as in "note (3)".

    A repeat of a `known` name, such as `text`, raises an error, as it is unclear which column to read.
    """
    distinct: list[str] = []
    seen = set()
    for number, name in enumerate(names, 1):
        is_repeated = normal(name) in seen
        if is_repeated and normal(name) in known:
            raise InputError(f"{source} has two columns named '{name}'. Rename one.")
        distinct.append(f"{name} ({number})" if is_repeated and name in distinct else name)
        seen.add(normal(name))
    return distinct


def check_density(source: object, rows: Sequence[Sized], width: int) -> None:
    """Check that the rows are not so sparse that padding each to `width` columns would take very long."""
    if width * len(rows) > 10**6 + 100 * sum(map(len, rows)):
        raise InputError(f"{source} has {width} columns, which most rows lack. Give all rows the same ones.")
