"""What every page says of its making: the command, the model, and the notes and warnings."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tokentilt.core.notes import WARNING, Note
from tokentilt.report.notes import in_words
from tokentilt.store.records import Provenance

_FOLDERS = re.compile(r"""(?<![^\s'"(])(?:/(?=\S)[^,'"]*/|[A-Z]:\\[^,'"]*\\)""")


def without_folders(text: str) -> str:
    """Cut each absolute path in a text down to its last part, so that a shared report does not reveal it."""
    return _FOLDERS.sub("", text)


class RunRecord(NamedTuple):
    invocation: str
    models: list[Provenance]
    notes: list[str]
    warnings: list[str]  # which also stand at the top of the page

    @classmethod
    def of(cls, invocation: str, models: Sequence[Provenance | None], notes: Sequence[Note]) -> "RunRecord":
        warnings = [without_folders(in_words(note)) for note in notes if note.code == WARNING]
        others = [without_folders(in_words(note)) for note in notes if note.code != WARNING]
        return cls(invocation, [model for model in models if model], others, warnings)
