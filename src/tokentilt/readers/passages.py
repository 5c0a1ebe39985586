"""A text that is given as a list of passages."""

import json
from collections.abc import Sequence
from typing import Any

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.texts import join
from tokentilt.core.units import BLANK_LINE


class Passages(str):
    """The passages with blank lines between them."""

    starts: tuple[int, ...]


def from_list(parts: Sequence[Any], where: str) -> Passages:
    for number, part in enumerate(parts, 1):
        if not isinstance(part, str) or not part.strip():
            raise InputError(f"{where}: passage {number} is {part!r:.60}. Give each as a string with words.")
    string, starts = join(parts, BLANK_LINE)
    passages = Passages(string)
    passages.starts = starts
    return passages


def from_cell(cell: str, where: str) -> Passages:
    """A list in JSON or parquet, or a cell of any other table that holds one as JSON."""
    try:
        parts = json.loads(cell or "[]")
    except ValueError:
        parts = None
    if not isinstance(parts, list):
        raise InputError(
            f'{where}: {cell[:60]!r} is no list such as ["One.", "Two."], which the unit `passage` needs. '
            "Save it as one, or choose the unit `paragraph`."
        )
    return from_list(parts, where)


def as_text(parts: Sequence[str], instance: int, label: int | None = None) -> Document:
    """From one string or two, of which the first may be `Passages`."""
    starts = parts[0].starts if isinstance(parts[0], Passages) else None
    return Document.of(*map(str, parts), instance=instance, label=label).with_part(0, passages=starts)
