"""What a caller hands over, turned into the package's own texts and classifier."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt import methods
from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Explain
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.texts import Text
from tokentilt.methods.base import Method
from tokentilt.readers import columns
from tokentilt.readers.texts import TextFile
from tokentilt.run.labelling import class_index, with_labels
from tokentilt.run.model import LoadedModel
from tokentilt.run.opening import FIRST_TEXTS, open_model
from tokentilt.tasks.base import Task


class Prepared(NamedTuple):
    model: LoadedModel
    texts: list[Text]
    methods: dict[str, Method]  # those that the model can serve


def prepare(
    request: ModelRequest, given_texts: Any, given_labels: Any, choice: Any, target: str, progress: Progress
) -> Prepared:
    """Check all arguments, the cheap ones first. What is left out gets a note."""
    chosen = methods.resolve(choice, Explain.parse({"target": target}).target)
    places, notes = None, list[str]()
    if isinstance(given_texts, TextFile):
        progress.notes += [note for note in given_texts.notes if note not in progress.notes]
        given_texts, places = given_texts.texts, given_texts.places
    texts = _as_texts(given_texts)
    kept = {text.instance for text in texts if all(segment.strip() for segment in text.segments)}
    if not kept:
        raise InputError("There is no text to explain. Give at least one that is not empty.")
    if len(kept) < len(texts):
        notes.append(f"{len(texts) - len(kept)} of {len(texts)} texts are empty, and were skipped.")
    gold = any(method.target == "gold" for method in chosen.values())
    if gold and given_labels is None:
        raise InputError(
            "`target: gold` needs labels. Give --label (`labels` in Python), or explain the prediction."
        )

    model = open_model(request, [text for text in texts if text.instance in kept][:FIRST_TEXTS])
    task = model.engine.task
    texts = [text for text in with_labels(texts, given_labels, task, places, notes) if text.instance in kept]
    for name in {method.target for method in chosen.values()} - {"predicted", "gold"}:
        class_index(str(name), task)
    if gold and (unlabelled := sum(text.label is None for text in texts)):
        if unlabelled == len(texts):
            raise InputError(
                "`target: gold` needs labels, and all are blank or -1. Explain the prediction instead."
            )
        notes.append(f"{unlabelled} texts have no label to explain, and were skipped.")
        texts = [text for text in texts if text.label is not None]
    notes += task.remarks(texts)
    chosen = applicable(task, chosen, notes)
    for note in notes:
        progress.note(note)
    return Prepared(model, texts, chosen)


def applicable(task: Task, chosen: dict[str, Method], notes: list[str]) -> dict[str, Method]:
    """The methods that the task can serve. Each of the others gets a note with the reason."""
    reasons = {name: method.why_not(task.lacks) for name, method in chosen.items()}
    lines = [f"{name} is left out: {reason}." for name, reason in reasons.items() if reason]
    if len(lines) == len(chosen):
        raise InputError(f"{' '.join(lines)} Choose another method.")
    notes += lines
    return {name: method for name, method in chosen.items() if not reasons[name]}


def _as_texts(texts: Any) -> list[Text]:
    """Every text, numbered from 0. A missing one becomes an empty one."""
    if isinstance(texts, pd.DataFrame):
        if texts.shape[1] > 2:
            raise InputError("`texts` is a table. Pass its text column, or two columns for pairs.")
        texts = texts.itertuples(index=False, name=None)
    if isinstance(texts, str):
        texts = [texts]
    if not isinstance(texts, Iterable) or isinstance(texts, dict | bytes):
        raise InputError(f"`texts` must be a list of strings or of pairs, not a {type(texts).__name__}.")
    numbered = []
    for instance, text in enumerate(texts):
        parts = list(text) if isinstance(text, list | tuple | np.ndarray) else [text]
        parts = ["" if pd.api.types.is_scalar(part) and pd.isna(part) else part for part in parts]
        if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
            raise InputError(f"Text {instance} is {text!r:.60}. Give a string, or a pair of strings.")
        columns.check_text(tuple(parts), f"Text {instance}")
        numbered.append(Text(tuple(map(str, parts)), instance))
    return numbered
