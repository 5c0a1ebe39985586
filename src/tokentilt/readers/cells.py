"""The value of one cell: as a string, and the shapes that tell a name from a number or a sentence."""

import json
import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import pandas as pd

from tokentilt.core.errors import InputError

Row = tuple[int, list[str]]  # the line on which a row starts, and its cells
ABSENT = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")  # in a column of numbers
NO_KEY = object()  # the cell of a record from Python that lacks a key which others have


class UnreadableRowError(InputError):
    """One row cannot be read, though the others may be. The message leaves the row for the caller to name."""


def plain_value(value: Any) -> Any:
    """Return a value in Python's own types: None if it is missing, and a list for an array or a tuple."""
    if isinstance(value, str):
        return value
    if value is NO_KEY or (pd.api.types.is_scalar(value) and pd.isna(value)):
        return None
    # NumPy's arrays and scalars
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_value(item) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)  # pandas turns whole numbers into floats beside a missing one
    return value


def is_nested(value: Any) -> bool:
    """Return whether a value is a list, a dict or bytes, and so cannot be used as a plain string."""
    return isinstance(value, list | dict | bytes)


def cell_text(value: Any) -> str:
    """Return a value as a string: empty if it is missing, and JSON for a list or an object."""
    value = plain_value(value)
    if value is None:
        return ""
    if is_nested(value):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)


def as_id(value: Any) -> str | None:
    """Return a value as a text's id, or None if it is blank.

    A tuple, such as a key of a pandas MultiIndex, is joined by slashes: ("a", 1) gives "a/1".
    """
    parts = value if isinstance(value, tuple) else [value]
    return "/".join(cell_text(part).strip() for part in parts) or None


def filled(cells: list[str]) -> list[str]:
    """Return the cells that are not blank, without the white space around them."""
    return [cell.strip() for cell in cells if cell.strip()]


@lru_cache(maxsize=4096, typed=True)
def normal(name: object) -> str:
    """Return a header or label without the differences that do not matter: case, spaces and underscores."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", cell.strip()))


def is_numeral(cell: str) -> bool:
    """Return whether a cell is a number, also with marks between its thousands, or a date in digits."""
    return is_number(cell) or bool(re.fullmatch(r"[-+]?\d(?:[\d\s.,'/:+-]|T(?=\d\d:))*\dZ?", cell))


def is_sentence(cell: str) -> bool:
    """Return whether a cell has over three words, or ends as a sentence does."""
    return len(cell.split()) > 3 or cell.rstrip().endswith(tuple(".!?。！？"))


def are_labels(cells: list[str]) -> bool:
    """Return whether a column looks like labels: single words, each used twice or more on average."""
    return 0 < len(set(cells)) <= len(cells) / 2 and not re.search(r"[\s,;|，。]", "".join(cells))
