"""A caller's labels, in the shape that is usual for the model's head."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import as_number
from tokentilt.core.outputs import Head
from tokentilt.readers import labels
from tokentilt.readers.cells import as_id, cell_text, plain_value
from tokentilt.readers.texts import Texts
from tokentilt.targets.base import Target


class Classes(NamedTuple):
    """Classes that exclude each other, where they are not those of a model's target."""

    classes: Sequence[str]
    gives_scores: bool = False
    takes_labels: bool = True
    head: Head = "softmax"


def numeric_labels(read: Texts, given: Any) -> np.ndarray:
    """Return each document's label as a number, or NaN where it has none. Refuse any other label."""
    cells = _label_cells(read, given, []) or [""] * len(read.documents)
    numbers = [as_number(cell) for cell in cells]
    for place, cell, number in zip(read.places, cells, numbers, strict=True):
        if number is None and cell.strip():
            raise InputError(
                f"{place}: the label {cell!r:.60} is no number, and the grades are. Give numbers."
            )
    return np.array(numbers, dtype=float)


def with_labels(
    read: Texts, given: Any, target: Target | Classes, notes: list[Note], are_places: bool = False
) -> list[Document]:
    """Return the documents of `read`, each with its class index as its label.

    The labels are `given` or, if that is None, those that came with the texts. A document stays unlabelled if
    the labels are regression scores, or if its label names several classes; both add a note to `notes`.

    `are_places` means that the model judges pairs and the caller did not name its classes. A label 1 could
    then mean the first text or the second, so ambiguous numbers are refused.
    """
    classes = list(target.classes)
    cells = _label_cells(read, given, classes)
    if cells is None:
        return read.documents
    if not target.takes_labels:
        notes.append(Note("labels_unused"))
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
    """Return each text's class index, or None if its label names no class or several.

    `named` lists the class names or numbers in each text's label. `places` says where each text came from,
    for error messages. `are_places` means that the classes are the unnamed outputs of a judge of pairs.
    """
    all_names = [name for names in named for name in names]
    unlabelled = labels.unlabelled_values(all_names, None, classes)
    # Whether numeric labels count the classes from 0 or from 1.
    first = labels.first_number(all_names, classes, unlabelled, "--label (`labels` in Python)", are_places)
    for place, names in zip(places, named, strict=True):
        if len(names) > 1:  # called only to raise an error for a name that is no class
            labels.match(names, classes, set(), [place] * len(names), first)
    cells = [names[0] if len(names) == 1 else "" for names in named]
    return labels.match(cells, classes, unlabelled, places, first)


def _label_cells(read: Texts, given: Any, classes: list[str]) -> list[str] | None:
    """Return each document's label as a string, or None if there are no labels.

    `given` is a sequence with a label for each document, or a mapping from ids to labels. If it is None, the
    labels that came with the texts are used.
    """
    if given is None:
        return None if read.labels is None else _column_labels(read.labels, read.label_names, classes)
    if isinstance(given, str):
        raise InputError(f"`labels` is the string {given!r:.60}. Give a list with a label for each text.")
    if isinstance(given, Mapping):
        by_id = {as_id(key): label for key, label in given.items()}
        ids = [document.id or str(document.instance) for document in read.documents]
        absent = [id for id in ids if id not in by_id]
        if absent:
            raise InputError(f"`labels` has no key {absent[0]!r}. Give a label for each id, or a list.")
        given = [by_id[id] for id in ids]
    if isinstance(given, pd.Series | pd.DataFrame):
        _check_same_order(read.index, given.index)
    values = given.to_numpy() if isinstance(given, pd.DataFrame) else given
    cells = [_cell(value) for value in values]
    if len(cells) != len(read.documents):
        raise InputError(f"There are {len(cells)} labels for {len(read.documents)} texts. Give one for each.")
    return cells


def _column_labels(values: list[Any], names: list[str] | None, classes: list[str]) -> list[str]:
    """Return the `values` of a dataset's label column as strings.

    `names` are the dataset's names for its label numbers, or None. If all of them are among the model's
    `classes`, numbers are replaced by names, since the model may order its classes differently.
    """
    cells = [_cell(value) for value in values]
    if not names or not set(map(labels.canonical, names)) <= set(map(labels.canonical, classes)):
        return cells
    by_number = {str(number): name for number, name in enumerate(names)}
    return [by_number.get(cell, cell) for cell in cells]


def _check_same_order(text_index: list[str | None] | None, label_index: pd.Index) -> None:
    """Check that the labels' index is not that of the texts in another order.

    The labels may then belong to the texts by index or by position, as after `pd.Series(a_list)`.
    """
    keys = [as_id(key) for key in label_index]
    if text_index and keys != text_index and Counter(keys) == Counter(text_index):
        raise InputError(
            "`labels` has the index of `texts` in another order. Pass labels.loc[texts.index] to match them "
            "by index, or labels.to_numpy() to match them by position."
        )


def _are_scores(cells: list[str], classes: list[str]) -> bool:
    """Return whether the labels in `cells` are regression targets rather than classes.

    They are if the model has one output, or if all are numeric and not all are class numbers. This is asked
    only for a model that gives plain scores.
    """
    numbers = pd.to_numeric(pd.Series([part for cell in cells for part in _parts(cell)]), errors="coerce")
    return len(classes) == 1 or (numbers.notna().all() and not _are_class_numbers(cells, classes))


def _cell(value: Any) -> str:
    """Return a label as a string, and several as a list in brackets."""
    value = plain_value(value)
    if isinstance(value, list | set):
        return f"[{', '.join(map(_cell, value))}]"
    return cell_text(value)


def _parts(cell: str) -> list[str]:
    """Return the members of a list, however it is written: `a;b`, `a|b`, `['a', 'b']` or `[0 1 1]`."""
    inner = cell.strip().removeprefix("[").removesuffix("]")
    # Spaces separate only numbers, since a class name may contain a space.
    separator = r"[,;|\s]" if re.fullmatch(r"[\d\s.,-]*", inner) else "[,;|]"
    parts = [part.strip().strip("'\"") for part in re.split(separator, inner)]
    return [part for part in parts if part]


def _are_class_numbers(cells: list[str], classes: list[str]) -> bool:
    """Return whether every label is the number of a class, counted from 0 or from 1."""
    found = {labels.canonical(cell) for cell in cells} - {""}
    return any(found <= set(map(str, range(first, first + len(classes)))) for first in (0, 1))


def _named_classes(cell: str, classes: list[str]) -> list[str]:
    """Return the classes that one label names, for a model with a sigmoid (multi-label) head.

    The label `cell` may be one class, a list of classes, or a 0 or 1 for each class, such as "[0 1 1]". With
    two classes it may also be the probability of the second, which is rounded.
    """
    if labels.canonical(cell) in map(labels.canonical, classes):
        return [cell]
    if len(classes) == 2 and re.fullmatch(r"0?\.\d+", cell.strip()):
        return [classes[1] if float(cell) >= 0.5 else classes[0]]
    parts = _parts(cell)
    flags = [labels.canonical(part) for part in parts]
    if len(parts) == len(classes) > 1 and set(flags) <= {"0", "1", "true", "false"}:
        return [classes[index] for index in np.flatnonzero(np.isin(flags, ["1", "true"]))]
    return parts
