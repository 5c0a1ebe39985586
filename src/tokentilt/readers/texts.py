"""The texts to explain, from a file, a folder or any object in Python, all by the same rules.

Each input becomes a `Sheet`, `choose_columns` finds its texts, and `read_rows` makes their documents.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers import objects
from tokentilt.readers.cells import normal
from tokentilt.readers.columns import Columns, Wanted, choose_columns, describe, note_on_guess
from tokentilt.readers.documents import Passages, read_rows
from tokentilt.readers.logs import with_a_row_for_each_log
from tokentilt.readers.sheets import Sheet
from tokentilt.readers.tables import Format, read_table

_NO_TEXT = "There is no text to explain. Give at least one that is not empty."


@dataclass(frozen=True)
class Texts:
    """What was read. A command passes it to an entry point in place of a list of texts."""

    documents: list[Document]  # one for each row, numbered from 0
    kept: set[int]  # the numbers of those that can be explained
    places: list[str]  # of each, for messages
    labels: list[Any] | None  # from a column, as they were written
    notes: list[Note]  # on what was left out
    shown_notes: list[Note] = field(default_factory=list)  # on how a file was read, which a command shows
    label_names: list[str] | None = None  # a dataset's own names for its labels' numbers
    index: list[str | None] | None = None  # of a Series or a DataFrame, or the keys of a mapping


def from_file(path: Path, form: Format, wanted: Wanted, passages: Passages = "unsaid") -> Texts:
    """Read a file or a folder, and return its documents with their labels and notes for the user.

    `form` says how to parse it, `wanted` which columns to take, and `passages` whether each text is expected
    to be a list of passages.
    """
    sheet = with_a_row_for_each_log(read_table(path, form, wanted.headers), wanted)
    columns = choose_columns(sheet, wanted._replace(seeks_context=passages != "unsaid"))
    shown_notes = [describe(sheet, columns.texts), *sheet.notes]
    if sheet.blank:
        shown_notes.append(Note("empty_rows", count=sheet.blank))
    return replace(_from_sheet(sheet, columns, wanted, passages), shown_notes=shown_notes)


def from_python(given: Any, request: ModelRequest) -> Texts:
    """Return the documents, labels and notes for what a caller passed as `texts`, such as a list or table.

    `request` determines which fields each text needs, and whether it is a list of passages.
    """
    if isinstance(given, Texts):
        return given
    wanted = Wanted(
        fields=request.field_names(),
        braced=request.braced_names(),
        seeks_query=request.task == "similarity",
        seeks_conversation=request.may_take_conversations,
    )
    passages = expected_passages(request.unit, request.has_answers)
    if passages != "unsaid":
        _refuse_a_lone_list(given)
    sheet = objects.from_object(given, wanted.headers, lists_are_passages=passages == "required")
    if sheet.frame.empty:
        raise InputError(_NO_TEXT)
    sheet = with_a_row_for_each_log(sheet, wanted)
    columns = choose_columns(sheet, wanted._replace(seeks_context=passages != "unsaid"))
    if sheet.origin == "list":
        _refuse_labels_in_pairs(sheet, columns, request.classes or [])
    if request.has_answers:  # there is no class for a label to name
        columns = columns._replace(label=None)
    texts = _from_sheet(sheet, columns, wanted, passages)
    label_names = objects.class_names(given, columns.label) if columns.label else None
    notes = [*note_on_guess(sheet, columns, wanted.seeks_query), *sheet.notes, *texts.notes]
    return replace(texts, notes=notes, label_names=label_names, index=sheet.ids)


def expected_passages(unit: str | None, has_answers: bool) -> Passages:
    """Return whether each text is expected to be a list of passages: "required", "likely" or "unsaid".

    It is likely where a language model's answer is explained (`has_answers`), as the text is then its
    context.
    """
    if unit == "passage":
        return "required"
    return "likely" if has_answers else "unsaid"


def _from_sheet(sheet: Sheet, columns: Columns, wanted: Wanted, passages: Passages) -> Texts:
    """Return the documents and the labels in these columns, with notes on the rows that were skipped."""
    read = read_rows(sheet, columns, wanted.fields, passages)
    documents = read.documents
    if columns.id is None and sheet.ids:
        documents = [replace(document, id=id) for document, id in zip(documents, sheet.ids, strict=True)]
    kept = {document.instance for document in documents if all(map(str.strip, document.segments))}
    if not kept:
        raise InputError(f"{sheet.source}: {_NO_TEXT}" if sheet.origin == "file" else _NO_TEXT)
    notes = read.notes
    if empty := len(documents) - len(kept) - len(read.unreadable):
        notes.append(Note("empty_texts", count=empty, total=len(documents)))
    labels = None if columns.label is None else sheet.values(columns.label)
    # A label column that the user did not name, and that is empty, is ignored.
    if labels and not wanted.label and all(label is None for label in labels):
        labels = None
    return Texts(documents, kept, sheet.places, labels, notes)


def _refuse_a_lone_list(given: Any) -> None:
    """Raise an error for {"text": ["a", "b"]}, which may be two passages of one text, or two texts.

    It is called only where passages are expected.
    """
    if not isinstance(given, Mapping) or list(given) != ["text"] or not isinstance(given["text"], list):
        return
    if not any(isinstance(item, list) for item in given["text"]):
        raise InputError(
            '`texts` is {"text": [...]}, which may be one text\'s passages or a column of texts. Pass '
            '[{"text": [...]}] for the first, or the list alone for the second.'
        )


def _refuse_labels_in_pairs(sheet: Sheet, columns: Columns, classes: list[str]) -> None:
    """Refuse pairs in which one side always names a class, as in a list of (text, label)."""
    if len(columns.texts) < 2 or not classes:
        return
    names = set(map(normal, classes))
    for column in columns.texts:
        if all(normal(cell) in names for cell in sheet.strings(column)):
            raise InputError(
                f"`texts` holds pairs with a class in each, such as {sheet.strings(column, 1)[0]!r}, which "
                "the model would get as a text. Pass the texts alone, and the classes as `labels`."
            )
