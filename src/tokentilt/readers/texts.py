"""A user's table, as the texts and labels to explain."""

from dataclasses import dataclass
from pathlib import Path

from tokentilt.readers import columns
from tokentilt.readers.tables import Format, read_table


@dataclass(frozen=True)
class TextFile:
    """What a command has read, as it passes it to an entry point in place of a list of texts."""

    texts: list[tuple[str, ...]]
    places: list[str]  # of each text, for messages
    notes: list[str]  # on how it was read. The command has shown them


def from_table(
    path: Path,
    form: Format,
    text: str | None,
    text_pair: str | None,
    label: str | None,
    notes: list[str],
    lists: bool = False,
) -> tuple[list[tuple[str, ...]], list[str] | None, list[str]]:
    """A file's texts, their labels if asked for, and each one's place for messages. `lists` are passages."""
    sheet = read_table(path, form, [*columns.KNOWN_NAMES, *filter(None, (text, text_pair, label))])
    names = columns.text_columns(sheet, text, text_pair)
    notes.append(columns.describe(sheet, names))
    if sheet.blank:
        notes.append(f"{sheet.blank} empty rows were skipped.")
    column = columns.label_column(sheet, label, names) if label else None
    cells = sheet.columns[column] if column else None
    return columns.segments(sheet, names, lists), cells, [f"{path}, row {number}" for number in sheet.rows]
