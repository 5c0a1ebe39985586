"""From tables of labelled texts to splits: filtering, counting what is dropped, and holding out."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tokentilt.config.datasets import Columns, Corpus
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.grouping import grouped
from tokentilt.core.notes import Note, ShowNote, ignore
from tokentilt.readers import columns, labels
from tokentilt.readers.documents import Passages, read_rows
from tokentilt.readers.sheets import Sheet

log = logging.getLogger(__name__)


class Reading(NamedTuple):
    """What a study's models and its unit ask of each table."""

    passages: Passages
    field_names: columns.FieldNames
    only_answers: bool  # then no column is taken for labels unasked
    show_note: ShowNote = ignore  # gets what was read from each table


PLAIN = Reading("unsaid", {}, False)


class NoRowLeftError(InputError):
    """All rows of a table were dropped. The `notes` say why, and whoever can word them adds them."""

    def __init__(self, source: str, notes: list[Note]) -> None:
        super().__init__(f"{source}: no row is left")
        self.notes = notes


def labelled_texts(
    spec: Columns, sheets: Mapping[str, Sheet], reading: Reading = PLAIN
) -> tuple[dict[str, list[Document]], list[str], list[Note]]:
    """Turn each split's sheet into labelled documents, dropping the rows that cannot be used.

    Return the documents by split, the class names, and notes on what was dropped. Unless `spec` lists the
    classes, they are the distinct labels of the first sheet.
    """
    chosen = _choose_columns(spec, sheets, reading)
    cells = {split: sheets[split].strings(own.label) for split, own in chosen.items() if own.label}
    all_cells = [cell for column in cells.values() for cell in column]
    unlabelled = labels.unlabelled_values(all_cells, spec.unlabelled, spec.classes)
    first = next(iter(sheets))
    classes = spec.classes or labels.find_classes(cells.get(first, []), unlabelled, sheets[first].source)
    first_number = labels.first_number(all_cells, classes, unlabelled, sheets[first].source)
    texts = {}
    notes = []
    for split, sheet in sheets.items():
        found = None
        if split in cells:
            found = labels.match(cells[split], classes, unlabelled, sheet.places, first_number)
        if found is not None and all(label is None for label in found):
            raise InputError(
                f"{sheet.source}: the labels of the {split} split are hidden (all blank or -1). Point "
                f"`{split}` at a labelled split, such as validation, or leave it to be held out of train."
            )
        texts[split], own_notes = _usable_documents(spec, sheet, chosen[split], found, reading)
        notes += [note.about(split) for note in own_notes]
        if not texts[split]:
            raise NoRowLeftError(sheet.source, notes)
    # Training needs two classes. A test split that is given alone may have fewer.
    if first != "test" and len(classes) < 2:
        raise InputError(f"{sheets[first].source} has one class only. Point `label` at the right column.")
    return texts, list(classes), notes


def _choose_columns(
    spec: Columns, sheets: Mapping[str, Sheet], reading: Reading
) -> dict[str, columns.Columns]:
    """Return the text, field and label columns of each split, and show the user which were chosen.

    All splits must hold single texts, or all pairs. Each needs labels, unless there is only a test split.
    """
    wanted = columns.Wanted(
        text=spec.text,
        text_pair=spec.text_pair if isinstance(spec, Corpus) else None,
        label=spec.label,
        fields=reading.field_names,
        seeks_label=not reading.only_answers,
    )
    chosen = {split: columns.choose_columns(sheet, wanted) for split, sheet in sheets.items()}
    if len({len(own.texts) for own in chosen.values()}) > 1:
        raise InputError("Some splits hold pairs and others single texts. Set `text` and `text_pair`.")
    for split, sheet in sheets.items():
        reading.show_note(columns.describe(sheet, chosen[split].texts).about(split))
        if chosen[split].label:
            log.info("%s: The labels are in the column %r.", split, chosen[split].label)
        elif list(sheets) != ["test"]:  # a model that is used as it is needs no labels
            raise InputError(f"{sheet.source} has no label column. Name it with `label`.")
    return chosen


def _usable_documents(
    spec: Columns, sheet: Sheet, chosen: columns.Columns, found: list[int | None] | None, reading: Reading
) -> tuple[list[Document], list[Note]]:
    """Return a sheet's documents with their labels and rationales, and notes on the rows that were dropped.

    A row is dropped if it is unreadable, empty, unlabelled or longer than `spec.max_words`. `found` has each
    row's class index, with None for an unlabelled row. It is None itself if there is no label column.
    """
    limit = spec.max_words if isinstance(spec, Corpus) else None
    rationales = _rationale_columns(spec, sheet, len(chosen.texts))
    read = read_rows(sheet, chosen, reading.field_names, reading.passages)
    usable = []
    dropped = Counter({"empty": sheet.blank} if sheet.blank else {})
    for index, (document, place) in enumerate(zip(read.documents, sheet.places, strict=True)):
        if index in read.unreadable:
            continue
        if not all(document.segments):
            dropped["empty"] += 1
        elif found is not None and found[index] is None:
            dropped["unlabelled"] += 1
        elif limit and sum(len(segment.split()) for segment in document.segments) > limit:
            dropped["long"] += 1
        else:
            spans = [
                (segment, *span)
                for segment, cells in rationales.items()
                for span in _marked_words(document.segments[segment], cells[index], place)
            ]
            if spans and not document.rationale:
                document = document.with_rationale(spans)
            usable.append(dataclasses.replace(document, label=found[index] if found else None))
    counts = [_note_on_dropped(reason, count, limit) for reason, count in dropped.items()]
    return usable, [*sheet.notes, *counts, *read.notes]


def _note_on_dropped(reason: str, count: int, max_words: int | None) -> Note:
    """Return the note on the rows that were dropped as "empty", "unlabelled" or "long"."""
    if reason == "empty":
        return Note("dropped_empty", count=count)
    if reason == "unlabelled":
        return Note("dropped_unlabelled", count=count)
    return Note("dropped_long", count=count, max_words=max_words)


def _rationale_columns(spec: Columns, sheet: Sheet, segments: int) -> dict[int, list[str]]:
    """Return the cells of each segment's rationale column, by the segment's index.

    A column that the sheet lacks is left out, since only the test split must have them. `segments` is 1, or 2
    for pairs.
    """
    names = (spec.rationale, spec.rationale_pair)[:segments] if isinstance(spec, Corpus) else ()
    found = {segment: sheet.lookup(name) for segment, name in enumerate(names) if name}
    return {segment: sheet.strings(column) for segment, column in found.items() if column}


def _marked_words(text: str, cell: str, where: str) -> list[tuple[int, int]]:
    """Return the character spans of the words of `text` that a rationale cell, such as "0,3", lists.

    Words are split at white space and counted from 0. `where` names the row in an error message.
    """
    words = [match.span() for match in re.finditer(r"\S+", text)]
    numbers = [int(number) for number in re.findall(r"\d+", cell)]
    if numbers and max(numbers) >= len(words):
        raise InputError(
            f"{where}: the rationale marks word {max(numbers)} of {len(words)}. Count words from 0."
        )
    return [words[number] for number in numbers]


def hold_out(texts: dict[str, list[Document]], share: float, seed: int) -> None:
    """Move a random `share` of `texts["train"]` into each of `test` and `validation` that is missing.

    `texts` is changed in place. Identical texts go into the same split, so that none leaks into another.
    """
    copy_groups = grouped(texts["train"], lambda text: text.segments)
    copy_groups = [copy_groups[index] for index in np.random.default_rng(seed).permutation(len(copy_groups))]
    size = max(1, round(share * len(copy_groups)))
    for split in ("test", "validation"):
        if split not in texts:
            if len(copy_groups) <= size:
                raise InputError(
                    f"`train` has too few texts to spare a {split} split. Give more, or a `{split}` file."
                )
            held = copy_groups[:size]
            copy_groups = copy_groups[size:]
            ordered = sorted((text for copies in held for text in copies), key=lambda text: text.instance)
            texts[split] = [dataclasses.replace(text, instance=number) for number, text in enumerate(ordered)]
    texts["train"] = sorted(
        (text for copies in copy_groups for text in copies), key=lambda text: text.instance
    )
