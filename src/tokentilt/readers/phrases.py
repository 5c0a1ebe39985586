"""The phrases that a user names: in a list, on the command line, or in a file."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokentilt.config.datasets import Format
from tokentilt.core.errors import InputError
from tokentilt.readers.cells import normal
from tokentilt.readers.tables import read_lines

Named = tuple[str, ...]  # one phrase, or a set whose members are exchanged

_FILE_NAME = re.compile(r"\S+\.(txt|csv|tsv|json|xlsx|ya?ml)", re.IGNORECASE)
_HEADERS = ("phrase", "phrases")
_FORMS = 'Give a list of phrases and of sets to exchange, as in ["Reuters", ["he", "she"]].'


def read_phrases(given: Any, notes: list[str]) -> list[Named]:
    """A string is a file, or else phrases with commas between them."""
    source = "`phrases`"
    if isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given)):
        source, given = str(given), _from_file(Path(given), notes)
    elif isinstance(given, str) and _FILE_NAME.fullmatch(given):
        raise InputError(
            f"There is no file {given}. Check the path; to test it as a phrase, end it in a comma."
        )
    elif isinstance(given, str):
        given = [item for item in given.split(",") if item.strip()]
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise InputError(f"{source} is a {type(given).__name__}. {_FORMS}")
    named = [_checked(item, source) for item in (sorted(given) if isinstance(given, set) else given)]
    if not named:
        raise InputError(f"{source} names no phrase. {_FORMS}")
    return list(dict.fromkeys(named))


def _checked(item: Any, source: str) -> Named:
    """Bars part the members of a set, wherever that is written as one string."""
    members = sorted(item) if isinstance(item, set) else item if isinstance(item, list | tuple) else [item]
    if isinstance(item, str) and all(part.strip() for part in item.split("|")):
        members = item.split("|")
    if not members or not all(isinstance(member, str) and member.strip() for member in members):
        raise InputError(f"{source} has {item!r:.60}, which is empty or no text. {_FORMS}")
    named = tuple(" ".join(member.split()) for member in members)
    if len({member.casefold() for member in named}) < len(named):
        raise InputError(f"{source}: the set {item!r:.60} has a member twice. List each once.")
    return named


def _from_file(path: Path, notes: list[str]) -> Any:
    """A line or a row is a phrase, or a set with bars between its members."""
    if path.suffix.lower() not in ("", ".txt", ".csv", ".tsv", ".json"):
        raise InputError(f"{path}: save the phrases as .txt with one on each line, or as .csv or .json.")
    lines = read_lines(path, Format(), notes)
    if path.suffix.lower() == ".json":
        try:
            return json.loads("\n".join(lines))
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from None
    lines = [line + "\n" for line in lines if not line.startswith("# ")]
    rows: Iterable[list[str]] = (line.split("\t") for line in lines)
    if path.suffix.lower() == ".csv":
        rows = csv.reader(lines, delimiter=max(",;\t", key="".join(lines).count), skipinitialspace=True)
    return _column([[cell.strip() for cell in row] for row in rows], path)


def _column(rows: list[list[str]], path: Path) -> list[str]:
    """The cells under the heading `phrase`, or else the only column. Another cell may be a mere remark."""
    heading, column = [""], 0
    for number, row in enumerate(rows):
        if columns := [place for place, cell in enumerate(row) if normal(cell) in _HEADERS]:
            heading, column, rows = row, columns[0], rows[number + 1 :]
            break
    for row in rows:
        if any(row[len(heading) :]):
            raise InputError(
                f"{path}: the row {[*filter(None, row)]!r:.60} has a cell in a column without a heading. "
                "Head the phrases `phrase`, quote one that has a comma, and write a set as he|she."
            )
    return [row[column] for row in rows if any(row[column : column + 1])]
