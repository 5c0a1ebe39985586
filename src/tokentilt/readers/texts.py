"""A user's table, as the texts and labels to explain."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokentilt.core.slots import TEXT_SLOTS
from tokentilt.readers import columns, fields
from tokentilt.readers.cells import Nested
from tokentilt.readers.tables import Format, read_table


@dataclass(frozen=True)
class TextFile:
    """What a command has read, as it passes it to an entry point in place of a list of texts."""

    texts: list[Any]  # tuples of strings, or mappings where they have fields
    places: list[str]  # of each text, for messages
    notes: list[str]  # on how it was read. The command has shown them


def from_table(
    path: Path,
    form: Format,
    text: str | None,
    text_pair: str | None,
    label: str | None,
    notes: list[str],
    lists: bool | None = False,
    field_names: fields.Names | None = None,
    id_column: str | None = None,
) -> tuple[list[Any], list[str] | None, list[str]]:
    """A file's texts, their labels if asked for, and each one's place for messages.

    `lists` says whether each text is a list of passages. With None, the first one tells.
    """
    named = filter(None, (text, text_pair, label, id_column, *(field_names or ())))
    sheet, beside = fields.from_sheet(
        read_table(path, form, [*columns.KNOWN_NAMES, *named]), field_names or {}, id_column
    )
    names = columns.text_columns(sheet, text, text_pair)
    notes.append(columns.describe(sheet, names))
    if sheet.blank:
        notes.append(f"{sheet.blank} empty rows were skipped.")
    column = columns.label_column(sheet, label, names) if label else None
    cells = sheet.columns[column] if column else None
    lists = isinstance(sheet.columns[names[0]][0], Nested) if lists is None else lists
    texts: list[Any] = columns.segments(sheet, names, lists)
    if field_names or id_column:
        texts = [
            own | dict(zip(TEXT_SLOTS, parts, strict=False)) for parts, own in zip(texts, beside, strict=True)
        ]
    return texts, cells, [f"{path}, row {number}" for number in sheet.rows]
