"""Choosing the columns of a sheet: its texts, their fields, their labels and their ids."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean
from types import MappingProxyType
from typing import NamedTuple

from tokentilt.core.errors import InputError, suggest
from tokentilt.core.notes import Note
from tokentilt.readers.cells import are_labels, filled, is_number, is_numeral, normal
from tokentilt.readers.messages import OTEL_OUTPUT, are_messages
from tokentilt.readers.names import (
    CONTEXT_NAMES,
    KNOWN_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    PASSAGE_NAMES,
    QUERY_NAMES,
    TEXT_NAMES,
)
from tokentilt.readers.pairs import find_pair, holds_phrases, without_labels_and_ids
from tokentilt.readers.sheets import Sheet

FieldNames = Mapping[str, str]  # each field's name, and the option that asks for it

_SAMPLE = 500  # rows
_FOR_LOGS = 5
_NAMING_A_COLUMN = ("answer", "support", "rival")  # options
_PLAIN_BRACES = "If those braces are plain text, write the text's own slot as {{text}}."
_NAME_THE_TEXT = "Choose with --text, and for a pair --text-pair (`text` and `text_pair` in a study)."
_RENAME_THE_TEXT = "Call the text's column `text`, and that of a pair's second text `text_pair`."


class Wanted(NamedTuple):
    """The columns that a user named, and the fields that the model needs."""

    text: str | None = None
    text_pair: str | None = None
    label: str | None = None
    id: str | None = None
    fields: FieldNames = MappingProxyType({})
    braced: Sequence[str] = ()  # what stands in braces in the prompt, and is no slot
    seeks_label: bool = False  # whether to look for a column of labels if none is named
    seeks_context: bool = False  # whether the text may be the context of a question that has a column too
    seeks_query: bool = False  # whether the texts are pairs of a query and a passage
    seeks_conversation: bool = False  # whether a column of messages is the text, unless another is named

    @property
    def headers(self) -> set[str]:
        """The column names by which a header row is recognised: the usual ones, and those asked for."""
        named = filter(None, (self.text, self.text_pair, self.label, self.id, *self.fields))
        return {*KNOWN_NAMES, *map(normal, named)}


class Columns(NamedTuple):
    """The columns that were chosen."""

    texts: list[str]  # one, or the two of a pair
    fields: dict[str, str]  # by the name of the field
    label: str | None
    id: str | None


def choose_columns(sheet: Sheet, wanted: Wanted) -> Columns:
    """Return the columns that hold the texts, the fields, the label and the id.

    A column that the user named is taken as named. The others are inferred from the columns' names and
    contents, and an ambiguous choice raises an error. The Python functions have no option to name a column,
    so there a column called `label` or `id` is taken as the label or the id.
    """
    _refuse_unfilled_braces(sheet, wanted.braced)
    is_file = sheet.origin == "file"
    fields = {name: _field_column(sheet, name, option) for name, option in wanted.fields.items()}
    id_column = sheet.find(wanted.id, "--id") if wanted.id else None
    if id_column is None and (fields or not is_file or wanted.seeks_conversation):
        id_column = sheet.lookup("id")
    free = [name for name in sheet.names if name != id_column and name not in fields.values()]
    texts = _text_columns(sheet, free, wanted)
    _check_texts_are_not_fields(sheet, texts, fields, wanted)
    others = [name for name in free if name not in texts]
    if wanted.label:
        label: str | None = sheet.find(wanted.label, "--label (`label`)")
    elif wanted.seeks_label:
        label = _label_column(sheet, others)
    else:
        label = "label" if "label" in others and not is_file else None
    if label in texts:
        raise InputError(f"{sheet.source}: {label!r} cannot be both text and label. Check --text.")
    return Columns(texts, fields, label, id_column)


def describe(sheet: Sheet, texts: list[str]) -> Note:
    """Return a note with the file's name, its number of rows, the text columns and their first values.

    It lets the user see a wrong choice of columns before any long work starts.
    """
    first = [sheet.strings(name, 1)[0].strip() for name in texts]
    shortened = [text[:80] + "…" if len(text) > 80 else text for text in first]
    file = Path(sheet.source).name
    return Note("file_read", rows=len(sheet.rows), columns=list(texts), file=file, first=shortened)


def note_on_guess(sheet: Sheet, columns: Columns, seeks_query: bool) -> list[Note]:
    """Return a note on which columns were read, unless the table left no choice.

    It left none if the texts are called `text` and `text_pair` and no other column holds phrases, or if a
    single text's column stands beside labels, ids and fields alone.
    """
    if any(map(are_messages, sheet.values(columns.texts[0], _FOR_LOGS))):
        return []
    used = {*columns.texts, *columns.fields.values()}
    unused = without_labels_and_ids([name for name in sheet.names if name not in used])
    names = [normal(name) for name in columns.texts]
    is_query_and_passage = seeks_query and names[0] in QUERY_NAMES and names[-1] in PASSAGE_NAMES
    if is_query_and_passage or names in (["text"], ["text", "textpair"]):
        is_guessed = any(holds_phrases(sheet, name) for name in unused)
    else:
        is_guessed = bool(unused) or len(columns.texts) == 2
    if not is_guessed:
        return []
    read = describe(sheet, columns.texts).values
    return [
        Note(
            "columns_guessed",
            rows=read["rows"],
            columns=read["columns"],
            file=read["file"],
            first=read["first"],
        )
    ]


def _refuse_unfilled_braces(sheet: Sheet, braced: Sequence[str]) -> None:
    """Refuse a prompt that names a column in a form that is no slot, and so would be sent as it is."""
    for name in braced:
        if sheet.lookup(name) is not None:
            slot = re.sub(r"\W+", "_", name)
            renaming = "" if normal(slot) == normal(name) else f", and call the column {slot}"
            raise InputError(
                f"The prompt names the column {name!r} in braces, but a slot is only one word, with no "
                f"format. Write it as {{{slot}}}{renaming}."
            )


def _field_column(sheet: Sheet, name: str, option: str) -> str:
    """Return the column that holds the field `name`, or raise an error if there is none.

    `option` is the option that asks for the field: one whose value names a column, such as `answer`, or
    `prompt`, whose template has the slot {name}.
    """
    if option in _NAMING_A_COLUMN:
        return sheet.find(name, f"--{option} (`{option}`)")
    if name in ("id", "label"):  # so that a label cannot slip into a prompt
        raise InputError(
            f"`{option}` has {{{name}}}, but the name `{name}` is reserved for a text's own {name}, which is "
            f"never sent to the model. Give the slot and its column another name. {_PLAIN_BRACES}"
        )
    if (column := sheet.lookup(name)) is not None:
        return column
    if sheet.origin == "file":
        remedy = suggest(name, sheet.names)
    else:
        remedy = f"give a table with that column, or each text as {{'text': ..., {name!r}: ...}}."
        remedy += " The slot of the text itself is {text}."
    raise InputError(f"{sheet.source} has no column for the {option}'s {{{name}}}; {remedy}\n{_PLAIN_BRACES}")


def _check_texts_are_not_fields(
    sheet: Sheet, texts: list[str], fields: dict[str, str], wanted: Wanted
) -> None:
    """Check that no column is used both as a text and as a field.

    The model would still read the field's copy when the text's tokens are hidden.
    """
    for name, column in fields.items():
        if column in texts:
            option = wanted.fields[name]
            remedy = "Choose another." if option in _NAMING_A_COLUMN else "Write its slot once, as {text}."
            raise InputError(f"{sheet.source}: {column!r} is the text, and `{option}` names it too. {remedy}")


def _text_columns(sheet: Sheet, free: list[str], wanted: Wanted) -> list[str]:
    """Return the column of the text, and for a pair also that of the second text.

    `free` are the columns that are neither the id nor a field. Unless the user named the text's column, it is
    chosen among those, by name and then by content. An ambiguous choice raises an error.
    """
    second = [sheet.find(wanted.text_pair, "--text-pair (`text_pair`)")] if wanted.text_pair else []
    if wanted.text:
        return [sheet.find(wanted.text, "--text (`text`)"), *second]
    if wanted.seeks_conversation and (column := _conversation_column(sheet, free)):
        return [column]
    by_name = {normal(name): name for name in free if name not in second}
    if not by_name:
        raise InputError(
            f"{sheet.source} has no column left for the texts. Add one called `text`, or write the slot of "
            "the one to explain as {text}."
        )
    for pair in PAIR_NAMES:
        if not second and set(pair) <= set(by_name):
            return [by_name[name] for name in pair]
    if wanted.seeks_query and not second:
        queries = [by_name[name] for name in QUERY_NAMES if name in by_name]
        passages = [by_name[name] for name in PASSAGE_NAMES if name in by_name]
        if len(queries) == len(passages) == 1:
            return [*queries, *passages]
    # Where a context is sought, the question and the answer beside it are no pair.
    has_one_text = bool(wanted.fields) or (wanted.seeks_context and len(free) > 2)
    if sheet.origin != "file" and not has_one_text and (found := find_pair(sheet, free)):
        return found
    if "text" in by_name:
        return [by_name["text"], *second]
    candidates = _likeliest_texts(sheet, list(by_name.values()), wanted.seeks_context)
    remedy = _NAME_THE_TEXT if sheet.origin == "file" else _RENAME_THE_TEXT
    if not candidates:
        raise InputError(f"{sheet.source} seems to hold only labels and numbers. {remedy}")
    if len(candidates) > 1:
        listed = ", ".join(map(repr, candidates[:20]))
        raise InputError(f"{sheet.source}: the text may be in any of {listed}. {remedy}")
    return [candidates[0], *second]


def _conversation_column(sheet: Sheet, free: list[str]) -> str | None:
    """Return the one column with lists of messages. None if there is none, or a column is called `text`."""
    logs = [
        name for name in free if name != OTEL_OUTPUT and any(map(are_messages, sheet.values(name, _FOR_LOGS)))
    ]
    if not logs or sheet.lookup("text"):
        return None
    if len(logs) > 1:
        remedy = "Choose with --text." if sheet.origin == "file" else "Call the one to explain `text`."
        raise InputError(
            f"{sheet.source}: the conversation may be in any of {', '.join(map(repr, logs))}. {remedy}"
        )
    return logs[0]


def _sample(sheet: Sheet, name: str) -> list[str]:
    """Return the cells in a column's first rows, as strings, without the blank ones."""
    return filled(sheet.strings(name, _SAMPLE))


def _likeliest_texts(sheet: Sheet, names: list[str], seeks_context: bool) -> list[str]:
    """Return those of the columns `names` that are most likely to hold the texts.

    The first of these groups that is not empty is returned: columns with a usual name for a text, such as
    `review`; columns of prose with a name such as `context`; any columns of prose; and columns that hold
    neither numbers nor labels. With `seeks_context`, the first two groups rank equally.
    """
    samples = {name: _sample(sheet, name) for name in names}
    worded = [name for name in names if not all(map(is_number, samples[name]))]
    worded = [name for name in worded if not all(map(is_numeral, samples[name]))] or worded  # dates
    prose = [name for name in worded if mean(len(cell.split()) for cell in samples[name]) >= 2.5]
    named = [name for name in worded if normal(name) in TEXT_NAMES]
    if named and all(re.fullmatch(r"(?a)[\w.-]+", cell) for name in named for cell in samples[name]):
        # The names may mislead, as these cells are single words: `question` may hold ids, and `review` a
        # rating. So the columns of prose are candidates too.
        named += prose
    contexts = [name for name in prose if normal(name) in CONTEXT_NAMES]
    varied = [name for name in worded if not are_labels(samples[name]) and normal(name) not in LABEL_NAMES]
    if sheet.origin != "file" and len(names) == 1 and normal(names[0]) not in LABEL_NAMES:
        return worded  # the caller picked this column
    if seeks_context:
        named = list(dict.fromkeys(named + contexts))
    return named or contexts or prose or varied


def _label_column(sheet: Sheet, names: list[str]) -> str | None:
    """Return which of the columns `names` holds the labels, or None if none seems to.

    A column called `label` comes first, then one with another usual name such as `sentiment`, then one with
    few distinct values. Several equally good candidates raise an error.
    """
    named = [name for name in names if normal(name) in LABEL_NAMES]
    candidates = [name for name in named if normal(name) == "label"] or named
    if not candidates:
        most_values = max(3, len(sheet.frame) / 2)
        candidates = [name for name in names if len(set(sheet.strings(name))) <= most_values]
    if len(candidates) > 1:
        listed = ", ".join(map(repr, candidates))
        raise InputError(f"{sheet.source}: the label may be in any of {listed}. Choose with `label`.")
    return candidates[0] if candidates else None
