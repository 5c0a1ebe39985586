"""A caller's labels, in the shape that is usual for the model's head."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.readers import labels
from tokentilt.readers.cells import as_id, cell_text, plain_value
from tokentilt.readers.texts import Texts
from tokentilt.targets.base import Target


def with_labels(
    read: Texts, given: Any, target: Target, notes: list[Note], are_places: bool = False
) -> list[Document]:
    """Return each document with its class: from `given`, or else from the labels that came with the texts.

    A gold score, or several classes at once, is accepted and names none. `are_places` says that the classes
    are a judge's outputs, and that the caller did not name them.
    """
    classes = list(target.classes)
    cells = _label_cells(read, given, classes)
    if cells is None:
        return read.documents
    if target.gives_scores and _are_scores(cells, classes):
        notes.append(Note("labels_are_scores"))
        return read.documents
    if target.head == "sigmoid":
        named = [_named_classes(cell, classes) for cell in cells]
    else:
        named = [[cell] for cell in cells]
    several = sum(len(names) > 1 for names in named)
    if several:
        notes.append(Note("several_labels", count=several))
    found = _class_numbers(named, classes, read.places, are_places)
    return [replace(document, label=label) for document, label in zip(read.documents, found, strict=True)]


def _class_numbers(
    named: list[list[str]], classes: list[str], places: list[str], are_places: bool
) -> list[int | None]:
    """Return the class of each text from the names in its label, or None unless it has just one."""
    all_names = [name for names in named for name in names]
    unlabelled = labels.unlabelled_values(all_names, None, classes)
    first = labels.first_number(all_names, classes, unlabelled, "--label (`labels` in Python)", are_places)
    for place, names in zip(places, named, strict=True):
        if len(names) > 1:  # to refuse a name that is no class
            labels.match(names, classes, set(), [place] * len(names), first)
    cells = [names[0] if len(names) == 1 else "" for names in named]
    return labels.match(cells, classes, unlabelled, places, first)


def _label_cells(read: Texts, given: Any, classes: list[str]) -> list[str] | None:
    """Return each document's label as a string, or None if there are no labels."""
    if given is None:
        return None if read.labels is None else _own_labels(read.labels, read.label_names, classes)
    if isinstance(given, str):
        raise InputError(f"`labels` is the string {given!r:.60}. Give a list with a label for each text.")
    if isinstance(given, Mapping):
        by_id = {as_id(key): label for key, label in given.items()}
        ids = [document.id or str(document.instance) for document in read.documents]
        absent = [id for id in ids if id not in by_id]
        if absent:
            raise InputError(f"`labels` has no key {absent[0]!r}. Give a label for each id, or a list.")
        given = [by_id[id] for id in ids]
    values = given.to_numpy() if isinstance(given, pd.DataFrame) else given
    cells = [_cell(value) for value in values]
    if len(cells) != len(read.documents):
        raise InputError(f"There are {len(cells)} labels for {len(read.documents)} texts. Give one for each.")
    return cells


def _own_labels(values: list[Any], names: list[str] | None, classes: list[str]) -> list[str]:
    """Return a column's labels. A dataset's numbers become its names if the model has those, in any order."""
    cells = [_cell(value) for value in values]
    if not names or not set(map(labels.canonical, names)) <= set(map(labels.canonical, classes)):
        return cells
    by_number = {str(number): name for number, name in enumerate(names)}
    return [by_number.get(cell, cell) for cell in cells]


def _are_scores(cells: list[str], classes: list[str]) -> bool:
    """Return whether the labels of a model without probabilities are gold scores, and name no class."""
    numbers = pd.to_numeric(pd.Series([part for cell in cells for part in _parts(cell)]), errors="coerce")
    return len(classes) == 1 or (numbers.notna().all() and not _all_number_classes(cells, classes))


def _cell(value: Any) -> str:
    """Return a label as a string, and several as a list in brackets."""
    value = plain_value(value)
    if isinstance(value, list | set):
        return f"[{', '.join(map(_cell, value))}]"
    return cell_text(value)


def _parts(cell: str) -> list[str]:
    """Return the members of a list, however it is written: `a;b`, `a|b`, `['a', 'b']` or `[0 1 1]`."""
    inner = cell.strip().removeprefix("[").removesuffix("]")
    separator = r"[,;|\s]" if re.fullmatch(r"[\d\s.,-]*", inner) else "[,;|]"
    parts = [part.strip().strip("'\"") for part in re.split(separator, inner)]
    return [part for part in parts if part]


def _all_number_classes(cells: list[str], classes: list[str]) -> bool:
    """Return whether every label is the number of a class, counted from 0 or from 1."""
    found = {labels.canonical(cell) for cell in cells} - {""}
    return any(found <= set(map(str, range(first, first + len(classes)))) for first in (0, 1))


def _named_classes(cell: str, classes: list[str]) -> list[str]:
    """Return the independent classes that a label names: one, a list, a 0 or 1 for each, or a probability."""
    if labels.canonical(cell) in map(labels.canonical, classes):
        return [cell]
    if len(classes) == 2 and re.fullmatch(r"0?\.\d+", cell.strip()):
        return [classes[1] if float(cell) >= 0.5 else classes[0]]
    parts = _parts(cell)
    flags = [labels.canonical(part) for part in parts]
    if len(parts) == len(classes) > 1 and set(flags) <= {"0", "1", "true", "false"}:
        return [classes[index] for index in np.flatnonzero(np.isin(flags, ["1", "true"]))]
    return parts
