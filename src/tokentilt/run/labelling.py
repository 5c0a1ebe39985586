"""A caller's labels, in the shape that is usual for the model's head."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.readers import labels
from tokentilt.readers.cells import cell_text
from tokentilt.tasks.base import Task


def with_labels(
    texts: list[Document],
    given: Any,
    task: Task,
    places: Sequence[str] | None,
    notes: list[str],
    are_places: bool = False,
) -> list[Document]:
    """Return each text with its class. A gold score, or several classes at once, is accepted and names none.

    `are_places` says that the classes are a judge's outputs, and that the caller did not name them.
    """
    if given is None:
        return texts
    values = given.to_numpy() if isinstance(given, pd.DataFrame) else given
    cells = [_cell(value) for value in values]
    if len(cells) != len(texts):
        raise InputError(f"There are {len(cells)} labels for {len(texts)} texts. Give one for each.")
    places, classes = places or [f"Text {text.instance}" for text in texts], task.classes
    numbers = pd.to_numeric(pd.Series([part for cell in cells for part in _parts(cell)]), errors="coerce")
    if task.head == "identity" and (
        len(classes) == 1 or (numbers.notna().all() and not _all_classes(cells, classes))
    ):
        notes.append(
            "The model gives a score, as in regression, so the labels name no class and are not used."
        )
        return texts
    named = [_named_classes(cell, classes) if task.head == "sigmoid" else [cell] for cell in cells]
    all_names = [name for names in named for name in names]
    unlabelled = labels.unlabelled_values(all_names, None, classes)
    first = labels.first_number(all_names, classes, unlabelled, "--label (`labels` in Python)", are_places)
    for place, names in zip(places, named, strict=True):
        if len(names) > 1:  # to refuse a name that is no class
            labels.match(names, classes, set(), [place] * len(names), first)
    if several := sum(len(names) > 1 for names in named):
        notes.append(f"{several} texts have several labels, and do not count towards accuracy.")
    cells = [names[0] if len(names) == 1 else "" for names in named]
    found = labels.match(cells, classes, unlabelled, places, first)
    return [dataclasses.replace(text, label=label) for text, label in zip(texts, found, strict=True)]


def _cell(value: Any) -> str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | set):
        return f"[{', '.join(map(_cell, value))}]"
    return "" if value is pd.NA else cell_text(value)


def _parts(cell: str) -> list[str]:
    """The members of a list, however it is written: `a;b`, `a|b`, `['a', 'b']` or `[0 1 1]`."""
    inner = cell.strip().removeprefix("[").removesuffix("]")
    separator = r"[,;|\s]" if re.fullmatch(r"[\d\s.,-]*", inner) else "[,;|]"
    return [part for raw in re.split(separator, inner) if (part := raw.strip().strip("'\""))]


def _all_classes(cells: list[str], classes: list[str]) -> bool:
    """Return whether every label is the number of a class, counted from 0 or from 1."""
    found = {labels.canonical(cell) for cell in cells} - {""}
    return any(found <= set(map(str, range(first, first + len(classes)))) for first in (0, 1))


def _named_classes(cell: str, classes: list[str]) -> list[str]:
    """For independent classes: one of them, a list of them, a 0 or 1 for each, or one logit's probability."""
    if labels.canonical(cell) in map(labels.canonical, classes):
        return [cell]
    if len(classes) == 2 and re.fullmatch(r"0?\.\d+", cell.strip()):
        return [classes[float(cell) >= 0.5]]
    parts = _parts(cell)
    flags = [labels.canonical(part) for part in parts]
    if len(parts) == len(classes) > 1 and set(flags) <= {"0", "1", "true", "false"}:
        return [classes[index] for index in np.flatnonzero(np.isin(flags, ["1", "true"]))]
    return parts
