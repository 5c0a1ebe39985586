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
from tokentilt.datasets.splits import grouped
from tokentilt.readers import columns, fields, labels, passages
from tokentilt.readers.tables import Sheet

log = logging.getLogger(__name__)


class Reading(NamedTuple):
    """What a study's models and its unit ask of each table."""

    lists: bool  # whether each text is a list of passages
    field_names: fields.Names
    only_answers: bool  # then no column is taken for labels unasked


PLAIN = Reading(False, {}, False)


def labelled_texts(
    spec: Columns, sheets: Mapping[str, Sheet], reading: Reading = PLAIN
) -> tuple[dict[str, list[Document]], list[str], list[str]]:
    """Each sheet's usable texts, the classes, and notes on what was dropped."""
    (lists, field_names, only_answers), beside, sheets = reading, {}, dict(sheets)
    for split, sheet in sheets.items():
        sheets[split], beside[split] = fields.from_sheet(sheet, field_names)
    text_pair = spec.text_pair if isinstance(spec, Corpus) else None
    chosen = {split: columns.text_columns(sheet, spec.text, text_pair) for split, sheet in sheets.items()}
    if len({len(names) for names in chosen.values()}) > 1:
        raise InputError("Some splits hold pairs and others single texts. Set `text` and `text_pair`.")
    cells = {}
    for split, sheet in sheets.items():
        log.info("%s: %s", split, columns.describe(sheet, chosen[split]))
        is_labelled = spec.label or not only_answers
        column = columns.label_column(sheet, spec.label, chosen[split]) if is_labelled else None
        if column is not None:
            log.info("%s: The labels are in the column %r.", split, column)
            cells[split] = sheet.columns[column]
        elif list(sheets) != ["test"]:  # a model that is used as it is needs no labels
            raise InputError(f"{sheet.source} has no label column. Name it with `label`.")

    everything = [cell for column in cells.values() for cell in column]
    unlabelled = labels.unlabelled_values(everything, spec.unlabelled, spec.classes)
    first = next(iter(sheets))
    classes = spec.classes or labels.find_classes(cells.get(first, []), unlabelled, sheets[first].source)
    first_number = labels.first_number(everything, classes, unlabelled, sheets[first].source)
    texts, notes = {}, []
    for split, sheet in sheets.items():
        places = [f"{sheet.source}, row {number}" for number in sheet.rows]
        found = (
            labels.match(cells[split], classes, unlabelled, places, first_number) if split in cells else None
        )
        if found is not None and all(label is None for label in found):
            raise InputError(
                f"{sheet.source}: the labels of the {split} split are hidden (all blank or -1). Point "
                f"`{split}` at a labelled split, such as validation, or leave it to be held out of train."
            )
        usable, dropped = _usable(spec, sheet, chosen[split], found, lists)
        texts[split] = [
            fields.with_fields(text, beside[split][text.instance], field_names, places[text.instance])
            for text in usable
        ]
        notes += [f"{split}: {note.rstrip('.')}" for note in sheet.notes]
        notes += [f"{split}: {count} rows dropped, {reason}" for reason, count in dropped.items()]
        if not texts[split]:
            raise InputError(
                f"{sheet.source}: no row is left ({'; '.join(notes)}). Check `text` and `max_words`."
            )
    if first != "test" and len(classes) < 2:
        raise InputError(f"{sheets[first].source} has one class only. Point `label` at the right column.")
    return texts, list(classes), notes


def _usable(
    spec: Columns, sheet: Sheet, names: list[str], found: list[int | None] | None, lists: bool
) -> tuple[list[Document], Counter[str]]:
    limit, marks = None, {}
    if isinstance(spec, Corpus):
        limit = spec.max_words
        wanted = list(enumerate((spec.rationale, spec.rationale_pair)))[: len(names)]
        marks = {segment: name for segment, name in wanted if name}
    texts = []
    dropped = +Counter({"empty": sheet.blank})
    marked = _rationale_columns(sheet, marks)
    for index, segments in enumerate(columns.segments(sheet, names, lists)):
        if not all(segments):
            dropped["empty"] += 1
        elif found is not None and found[index] is None:
            dropped["unlabelled"] += 1
        elif limit and sum(len(segment.split()) for segment in segments) > limit:
            dropped[f"longer than {limit} words"] += 1
        else:
            where = f"{sheet.source}, row {sheet.rows[index]}"
            spans = tuple(
                (segment, *span)
                for segment, cells in marked.items()
                for span in _spans(segments[segment], cells[index], where)
            )
            label = found[index] if found else None
            texts.append(passages.as_text(segments, index, label).with_rationale(spans))
    return texts, dropped


def _rationale_columns(sheet: Sheet, marks: dict[int, str]) -> dict[int, list[str]]:
    """Only the test split needs them, so their absence is judged there."""
    present = {labels.canonical(name) for name in sheet.columns}
    return {
        segment: sheet.columns[sheet.find(name, "`rationale`")]
        for segment, name in marks.items()
        if labels.canonical(name) in present
    }


def _spans(text: str, cell: str, where: str) -> list[tuple[int, int]]:
    words = [match.span() for match in re.finditer(r"\S+", text)]
    numbers = [int(number) for number in re.findall(r"\d+", cell)]
    if numbers and max(numbers) >= len(words):
        raise InputError(
            f"{where}: the rationale marks word {max(numbers)} of {len(words)}. Count words from 0."
        )
    return [words[number] for number in numbers]


def hold_out(texts: dict[str, list[Document]], share: float, seed: int) -> None:
    """Make each missing split out of `train`. Copies of one text stay on one side."""
    units = grouped(texts["train"], lambda text: text.segments)
    units = [units[index] for index in np.random.default_rng(seed).permutation(len(units))]
    size = max(1, round(share * len(units)))
    for split in ("test", "validation"):
        if split not in texts:
            if len(units) <= size:
                raise InputError(
                    f"`train` has too few texts to spare a {split} split. Give more, or a `{split}` file."
                )
            held, units = units[:size], units[size:]
            ordered = sorted((text for unit in held for text in unit), key=lambda text: text.instance)
            texts[split] = [dataclasses.replace(text, instance=number) for number, text in enumerate(ordered)]
    texts["train"] = sorted((text for unit in units for text in unit), key=lambda text: text.instance)
