"""The phrases that a user names: in a list, on the command line, or in a file."""

import csv
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers.cells import normal
from tokentilt.readers.decoding import SAVE_AS_UTF8, read_lines

Named = tuple[str, ...]  # one phrase, or a set whose members are exchanged

_FILE_NAME = re.compile(
    r".*\S\.(te?xt|[ct]sv|jsonl?|xlsx?|ods|ya?ml|toml|md|li?st|dat|parquet|gz)", re.IGNORECASE
)
_PATH_START = re.compile(r"(\.\.?|~|[A-Za-z]:|/[^/]+)[/\\]")
_HEADERS = ("phrase", "phrases")
_FORMS = 'Give a list of phrases and of sets to exchange, as in ["Reuters", ["he", "she"]].'


@dataclass(frozen=True)
class PhraseFlags:
    """The values of a repeated flag. Each is a file, or phrases with commas between them."""

    values: list[str]


def read_phrases(given: Any, notes: list[Note]) -> list[Named]:
    """Return the distinct phrases that the user named, each as a tuple.

    A tuple holds one phrase, or a set of phrases to exchange for each other, such as ("he", "she"). `given`
    is a list, a path, the values of a repeated --phrases flag, or a string. A string is read as a file if
    there is one of that name, and else as phrases between commas. Notes on reading a file are appended to
    `notes`.
    """
    if isinstance(given, PhraseFlags):
        return list(dict.fromkeys(named for value in given.values for named in read_phrases(value, notes)))
    source = "`phrases`"
    if isinstance(given, os.PathLike) or (isinstance(given, str) and os.path.isfile(given)):
        source = str(given)
        given = _from_file(Path(given), notes)
    elif isinstance(given, str):
        given = _from_string(given)
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise InputError(f"{source} is a {type(given).__name__}. {_FORMS}")
    named = [_checked(item, source) for item in (sorted(given) if isinstance(given, set) else given)]
    if not named:
        raise InputError(f"{source} names no phrase. {_FORMS}")
    return list(dict.fromkeys(named))


def read_absent(values: list[str], phrases: PhraseFlags | None) -> list[str]:
    """Return the phrases in the `values` of --absent, which the user expects to occur in no text.

    Each must also be among the `phrases` of --phrases, or an error is raised.
    """
    named = {member for members in read_phrases(phrases, []) for member in members} if phrases else set()
    absent = []
    for value in values:
        # A value that is a named phrase is taken whole, even if it has a comma or looks like a path.
        listed = [(value,)] if value in named else read_phrases(value, [])
        absent += [member for members in listed for member in members]
    for phrase in absent:
        if phrase not in named:
            raise InputError(f"--absent has “{phrase}”, and --phrases does not. Spell it alike in both.")
    return absent


def _from_string(given: str) -> list[str]:
    """Split a string into phrases at its commas.

    An item that looks like a path raises an error, since it was probably meant as a file. A comma at the end
    of the string turns that check off.
    """
    items = [item.strip() for item in given.split(",") if item.strip()]
    if given.rstrip().endswith(","):
        return items
    for item in filter(_looks_like_a_path, items):
        if os.path.isfile(item):
            raise InputError(f"{item} is a file, in a list of phrases. Give it a --phrases of its own.")
        raise InputError(
            f"There is no file {item}. Check the path; to test it as a phrase, end the value in a comma."
        )
    return items


def _looks_like_a_path(item: str) -> bool:
    """Return whether an item looks like a file's path. “and/or”, “/s” and web addresses do not."""
    if "://" in item:
        return False
    folder = os.path.dirname(item).rstrip("/")
    return bool(_FILE_NAME.fullmatch(item) or _PATH_START.match(item) or os.path.isdir(folder))


def _checked(item: Any, source: str) -> Named:
    """Check one item of the user's list, and return its phrases as a tuple, with single spaces.

    "Reuters" gives ("Reuters",). A set to exchange, written as ["he", "she"] or "he|she", gives ("he",
    "she"). `source` names the list in error messages.
    """
    item = sorted(item) if isinstance(item, set) else item
    members = item if isinstance(item, list | tuple) else [item]
    if isinstance(item, str) and all(part.strip() for part in item.split("|")):
        members = item.split("|")
    if not members or not all(isinstance(member, str) and member.strip() for member in members):
        raise InputError(f"{source} has {item!r:.60}, which is empty or no text. {_FORMS}")
    named = tuple(" ".join(member.split()) for member in members)
    if len({member.casefold() for member in named}) < len(named):
        raise InputError(f"{source}: the set {item!r:.60} has a member twice. List each once.")
    return named


def _from_file(path: Path, notes: list[Note]) -> Any:
    """Return the items in a file of phrases, not yet checked: its JSON value, or a string for each row.

    A row is a phrase, or a set such as "he|she". Lines that start with "# " are comments. A note on a skipped
    title is appended to `notes`.
    """
    if path.suffix.lower() not in ("", ".txt", ".csv", ".tsv", ".json"):
        raise InputError(f"{path}: save the phrases as .txt with one on each line, or as .csv or .json.")
    lines = read_lines(path, remedy=SAVE_AS_UTF8)
    if path.suffix.lower() == ".json":
        try:
            return json.loads("\n".join(lines))
        except ValueError as error:
            raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from None
    lines = [line.removeprefix("\ufeff") for line in lines]  # joined files keep their byte order marks
    if re.match(r"sep=[,;\t]", lines[0]):  # a hint for spreadsheets
        lines = lines[1:]
    lines = [line + "\n" for line in lines if not line.startswith("# ")]
    rows: Iterable[list[str]] = (line.split("\t") for line in lines)
    if path.suffix.lower() == ".csv":
        rows = csv.reader(lines, delimiter=max(",;\t", key="".join(lines).count), skipinitialspace=True)
    return _column([[cell.strip() for cell in row] for row in rows], path, notes)


def _column(rows: list[list[str]], path: Path, notes: list[Note]) -> list[str]:
    """Return the phrases in these rows: the cells under the heading `phrase`, or else the only column.

    Other columns with a heading are ignored, as they may be remarks. A cell to the right of all headings
    raises an error, since it may be a phrase that would go untested.
    """
    heading = [""]
    column = 0
    for number, row in enumerate(rows):
        if columns := [place for place, cell in enumerate(row) if normal(cell) in _HEADERS]:
            if len(columns) > 1:
                raise InputError(f"{path} has {len(columns)} columns headed `phrase`. Put them in one.")
            heading = row
            column = columns[0]
            _skip_title(rows[:number], column, path, notes)
            rows = rows[number + 1 :]
            break
    for row in rows:
        if row != heading and sorted(row) == sorted(heading):
            raise InputError(
                f"{path}: the heading comes again in another order, as {row!r:.60}. "
                "Keep all phrases in one column."
            )
        if any(row[len(heading) :]):
            raise InputError(
                f"{path}: the row {[*filter(None, row)]!r:.60} has a cell in a column without a heading. "
                "Head the phrases `phrase`, quote one that has a comma, and write a set as he|she."
            )
    return [row[column] for row in rows if any(row[column : column + 1])]


def _skip_title(above: list[list[str]], column: int, path: Path, notes: list[Note]) -> None:
    """Check that the rows `above` the heading are at most a title, and append a note on it to `notes`.

    A title is a single row whose cell in the phrases' `column` is empty. Anything else raises an error, since
    it may be phrases that would go untested.
    """
    filled = [row for row in above if any(row)]
    if not filled:
        return
    first = next(filter(None, filled[0]))
    if len(filled) > 1 or any(filled[0][column : column + 1]):
        raise InputError(
            f"{path}: {first!r:.60} stands above the heading `phrase`, and would not be tested. "
            "Move the heading to the top. If that line is a title, delete it or start it with '# '."
        )
    notes.append(Note("title_above_phrases", title=first).about(str(path)))
