"""What a reader of a result must know, as a code with values. `report/notes.py` has each code's sentence."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

WARNING = "warning"  # the code of a note that is a warning's own words


@dataclass(init=False)
class Note:
    """One note, such as `Note("empty_texts", count=2, total=40)`.

    The values are stored as JSON, so give Python's own numbers, strings and lists.
    """

    code: str
    values: dict[str, Any]

    def __init__(self, code: str, /, **values: Any) -> None:
        self.code = code
        self.values = values

    def about(self, subject: str) -> "Note":
        """Return a copy of the note with `subject` put first in its list of subjects.

        A subject is the name of the file, split, dataset or model that the note is about. It is shown before
        the note's sentence.
        """
        subjects = [subject, *self.values.get("subjects", [])]
        return Note(self.code, **(self.values | {"subjects": subjects}))


ShowNote = Callable[[Note], None]


def ignore(note: Note) -> None:
    """Do nothing with the note. Pass this as the `ShowNote` callback where no notes are to be shown."""


def distinct(notes: list[Note]) -> list[Note]:
    """Return the notes in their order, without repeats."""
    return [note for index, note in enumerate(notes) if note not in notes[:index]]
