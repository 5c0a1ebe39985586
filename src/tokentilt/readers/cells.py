"""Cells as text, and the shapes that tell a name from a number or a sentence."""

import json
import math
import re
import unicodedata
from typing import Any

Row = tuple[int, list[str]]  # the line on which a row starts, and its cells
ABSENT = ("", "-", "nan", "na", "n/a", "#n/a", "null", "none")  # in a column of numbers


class Nested(str):
    """A cell that held a list, an object or bytes, as JSON. It may give labels, marks or passages."""


def cell_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list | tuple | dict | bytes):
        return Nested(json.dumps(value, ensure_ascii=False, default=str))
    whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e15
    return str(int(value) if whole else value)


def filled(cells: list[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def normal(name: object) -> str:
    """A header or label without the differences that do not matter: case, spaces and underscores."""
    return re.sub(r"[\s_\u200b\ufeff]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?", cell.strip()))


def is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or cell.rstrip().endswith(tuple(".!?。！？"))


def are_labels(cells: list[str]) -> bool:
    """Whether a column repeats a few single words."""
    return 0 < len(set(cells)) <= len(cells) / 2 and not re.search(r"[\s,;|，。]", "".join(cells))
