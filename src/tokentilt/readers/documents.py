"""From the chosen columns of a sheet to a document for each row."""

import re
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.texts import MAX_CHARACTERS, join
from tokentilt.core.units import BLANK_LINE
from tokentilt.readers import fields, messages
from tokentilt.readers.cells import (
    NO_KEY,
    UnreadableRowError,
    as_id,
    cell_text,
    is_nested,
    is_number,
    is_sentence,
    plain_value,
)
from tokentilt.readers.columns import Columns, FieldNames
from tokentilt.readers.passages import Passage, read_passages
from tokentilt.readers.printed import is_printed, parse_printed
from tokentilt.readers.sheets import Sheet

# Whether the texts are passages: "required" by the unit, "likely" as the context of an answer, or "unsaid".
Passages = Literal["required", "likely", "unsaid"]

_SAMPLE = 100  # rows
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass
class ReadRows:
    """A row that cannot be read gives an empty document, so that the others keep their numbers."""

    documents: list[Document] = field(default_factory=list)
    unreadable: dict[int, str] = field(default_factory=dict)  # by the row's index: its place and the cause
    blank_passages: int = 0

    @property
    def notes(self) -> list[Note]:
        """Notes for the user on the unreadable rows and the blank passages that were left out."""
        notes = []
        if self.unreadable:
            first = next(iter(self.unreadable.values()))
            notes.append(
                Note("unreadable_rows", count=len(self.unreadable), total=len(self.documents), first=first)
            )
        if self.blank_passages:
            notes.append(Note("blank_passages", count=self.blank_passages))
        return notes


def read_rows(sheet: Sheet, columns: Columns, field_names: FieldNames, passages: Passages) -> ReadRows:
    """Return a document for each row, with a record of the rows that could not be read.

    An unreadable row gets an empty document, so that the others keep their numbers. If most rows are
    unreadable, the first one's error is raised. `passages` says whether the texts are expected to be lists of
    passages, and `field_names` maps each field to the option that asks for it.
    """
    reader = _RowReader(sheet, columns, field_names, passages)
    read = ReadRows()
    for index, place in enumerate(sheet.places):
        try:
            document, blank_passages = reader.read(index, place)
        except UnreadableRowError as error:
            read.unreadable[index] = f"{place}: {error}"
            read.documents.append(Document.of("", instance=index))
        else:
            read.documents.append(document)
            read.blank_passages += blank_passages
    if len(read.unreadable) > len(read.documents) / 2:
        raise InputError(next(iter(read.unreadable.values())))
    return read


class _RowReader:
    """Reads single rows, by what their columns hold as a whole."""

    def __init__(self, sheet: Sheet, columns: Columns, field_names: FieldNames, passages: Passages) -> None:
        """Take the chosen columns from the sheet, and make the checks that need a whole column.

        `field_names` maps each field to the option that asks for it. `passages` says whether the first text
        is expected to be a list of passages: "required", "likely" or "unsaid".
        """
        self._sheet = sheet
        self._column = columns.texts[0]
        self._is_file = sheet.origin == "file"
        self._field_names = field_names
        self._passages = passages
        # The cells of the first text, and of the second if the texts are pairs.
        self._first = sheet.values(columns.texts[0])
        self._second = sheet.frame[columns.texts[1]].tolist() if len(columns.texts) == 2 else None
        self._fields = {name: sheet.frame[column].tolist() for name, column in columns.fields.items()}
        self._ids = None if columns.id is None else sheet.frame[columns.id].tolist()
        # Whether the first texts are lists that were saved as strings, such as '["One.", "Two."]'.
        self._are_printed = _mostly_printed(self._first)
        # The name of the field that marks which parts of the text support the answer, if there is one.
        self._support = next((name for name, option in field_names.items() if option == "support"), None)
        # Whether a string such as "2" in that field is a passage's number, and not a quote.
        self._support_is_numbers = self._support is not None and _untyped_numbers(
            sheet, columns.fields[self._support]
        )
        # Where passages are expected, a list in the first text's column is not ambiguous.
        for name in columns.texts if passages == "unsaid" else columns.texts[1:]:
            _refuse_ambiguous_lists(sheet, name)

    def read(self, index: int, place: str) -> tuple[Document, int]:
        """Return the document of the row at `index`, and the number of blank passages left out of it.

        A list of passages is joined into one text. `place` names the row in error messages.
        """
        if messages.are_messages(self._first[index]):
            return self._conversation(index, place), 0
        passages = self._given_passages(self._first[index])
        if passages is None:
            first = self._string(self._first[index])
            starts = None
            blank_passages = 0
        else:
            first, starts = _joined(passages)
            blank_passages = sum(not passage.string.strip() for passage in passages)
        segments = [first]
        if self._second is not None and self._second[index] is not NO_KEY:
            segments.append(self._string(plain_value(self._second[index]), is_second=True))
        _check_strings(segments, place)
        document = Document.of(*segments, instance=index)
        if starts is not None:
            document = document.with_part(0, passages=starts)
        if self._fields and all(segment.strip() for segment in segments):
            document = self._with_fields(document, passages or [], place)
        if self._ids is not None:
            document = replace(document, id=as_id(self._ids[index]))
        return document, blank_passages

    def _conversation(self, index: int, place: str) -> Document:
        """Return the conversation in a row, with the system prompt and the tools that its record has."""

        def beside(names: tuple[str, ...]) -> Any:
            cells = (self._sheet.frame[name].iloc[index] for name in names if name in self._sheet.names)
            return next(filter(None, map(messages.parsed, cells)), None)

        logged = messages.parsed(self._first[index])
        if self._column == messages.OTEL_INPUT:
            logged += (beside((messages.OTEL_OUTPUT,)) or [])[:1]
        document = messages.read_conversation(
            logged, beside(messages.SYSTEM_KEYS), beside(messages.TOOL_KEYS), index
        )
        _check_strings([part.string for part in document.parts], place)
        if self._fields:
            document = self._with_fields(document, [], place)
        return document if self._ids is None else replace(document, id=as_id(self._ids[index]))

    def _string(self, value: Any, is_second: bool = False) -> str:
        """Return a cell's value as the string to explain, or raise an error if it cannot be one.

        A value from a file is stripped, and may be a number. A value that was passed in Python must be a
        string or None, and is not stripped.
        """
        if is_second and isinstance(value, list):
            raise UnreadableRowError(
                f"the second text is the list {value!r:.60}. Only `text` takes a list of passages, so give "
                "`text_pair` as one string."
            )
        if is_nested(value) or not (self._is_file or isinstance(value, str | None)):
            if self._is_file:
                remedy = ", or choose another column with --text or --text-pair (keys in a study)."
            else:
                remedy = ". If it is a label, pass the texts alone, and the labels as `labels`."
            raise UnreadableRowError(
                f"{value!r:.60} is a list, an object, bytes or a number, where a text should be. Give a "
                f"string{remedy}"
            )
        return cell_text(value).strip() if self._is_file else cell_text(value)

    def _given_passages(self, value: Any) -> list[Passage] | None:
        """Return the passages in a text's cell, or None if the cell holds an ordinary string.

        Where passages are expected, a list that was saved as a string, such as '["One.", "Two."]', is parsed.
        Any other string is an error if the unit is the passage, or if most of the column holds such lists.
        """
        if isinstance(value, list | dict):
            return read_passages(value)
        if self._passages == "unsaid" or not isinstance(value, str) or not value.strip():
            return None
        must_be_a_list = self._passages == "required" or self._are_printed
        parsed = parse_printed(value) if must_be_a_list or is_printed(value) else None
        if isinstance(parsed, list | dict):
            return read_passages(parsed)
        if must_be_a_list:
            raise UnreadableRowError(
                f'{value[:60]!r} is no list of passages, such as ["One.", "Two."]. Give each text as one, or '
                "give plain strings and choose another `unit`, such as paragraph."
            )
        return None

    def _with_fields(self, document: Document, passages: list[Passage], place: str) -> Document:
        """Return the document with the fields of its row added.

        If a field says which parts of the text support the answer, those parts become the document's
        rationale. `passages` are the text's passages, if it was given as a list. `place` names the row in
        error messages.
        """
        cells = {name: column[document.instance] for name, column in self._fields.items()}
        strings = {
            name: fields.field_string(cell, name, self._field_names[name]) for name, cell in cells.items()
        }
        _check_strings(list(strings.values()), place)
        document = document.with_fields(strings.items())
        if self._support is None:
            return document
        support = plain_value(cells[self._support])
        if self._support_is_numbers and passages and is_number(support):
            support = int(float(support))
        spans = fields.support_spans(document, passages, support, self._support)
        return document.with_rationale([(0, *span) for span in spans])


def _joined(passages: list[Passage]) -> tuple[str, tuple[int, ...]]:
    """Return the passages that are not blank as one string, and the offset at which each passage starts.

    A blank passage starts where the next one does, so that the others keep their numbers.
    """
    numbers = [number for number, passage in enumerate(passages) if passage.string.strip()]
    string, starts = join([passages[number].string for number in numbers], BLANK_LINE)
    last = max(numbers, default=0)
    return string, tuple(starts[bisect_left(numbers, number)] for number in range(last + 1))


def _mostly_printed(values: list[Any]) -> bool:
    """Return whether most of a column's first cells are lists or dicts saved as strings, as "['a']" is."""
    sample = [value for value in values[:_SAMPLE] if not _is_empty(value)]
    return sum(map(is_printed, sample)) > len(sample) / 2


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value in ("", "[]"))


def _untyped_numbers(sheet: Sheet, column: str) -> bool:
    """Return whether a column holds only small whole numbers that a format such as CSV stored as strings.

    Empty cells and lists such as "[0, 2]" are allowed too. For a format with types, such as JSON, the result
    is always False.
    """
    return not sheet.has_types and all(
        re.fullmatch(r"(\d{1,3}(\.0)?)?", cell.strip()) or cell.startswith("[")
        for cell in sheet.strings(column)
    )


def _refuse_ambiguous_lists(sheet: Sheet, column: str) -> None:
    """Raise an error if a text column holds lists whose meaning is ambiguous.

    These are lists that were saved as strings, such as "['a', 'b']", and lists of single words. Either may be
    a text's passages, or one text that was already tokenised.
    """
    if sheet.origin == "list":  # the caller has written out each text
        return
    values = [value for value in sheet.values(column, _SAMPLE) if not messages.are_messages(value)]
    if not values:
        return
    items = [item for value in values if isinstance(value, list) for item in value]
    words = [item for item in items if isinstance(item, str) and re.fullmatch(r"\S{1,20}", item)]
    are_tokens = len(words) == len(items) and sum(map(is_sentence, words)) < len(words) / 2
    if are_tokens or _mostly_printed(values):
        index = next(i for i, value in enumerate(values) if isinstance(value, list) or is_printed(value))
        raise InputError(
            f"{sheet.places[index]}: {cell_text(values[index])[:60]!r} is a list, an object or bytes. If it "
            "is a list of passages, add --unit passage (`unit`). Otherwise give each text as one string, or "
            "choose another column with --text (`text` in a study)."
        )


def _check_strings(strings: list[str], place: str) -> None:
    """Check that strings are within the limit on length, and valid Unicode."""
    if max(map(len, strings)) > MAX_CHARACTERS:
        raise InputError(
            f"{place}: a text of more than {MAX_CHARACTERS:,} characters. "
            "Shorten it, or look for an open quote."
        )
    if any(not string.isascii() and _SURROGATE.search(string) for string in strings):
        raise UnreadableRowError("the text has half of a surrogate pair, which is not Unicode. Remove it.")
