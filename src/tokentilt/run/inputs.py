"""What a caller hands over, turned into the package's own texts and classifier."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tokentilt import methods
from tokentilt.config.models import Question
from tokentilt.config.study import Explain
from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text
from tokentilt.methods.base import Method
from tokentilt.readers import columns
from tokentilt.run.labelling import class_index, with_labels
from tokentilt.run.opening import FIRST_TEXTS, ModelOptions, open_model
from tokentilt.run.opening import LoadedModel as LoadedModel
from tokentilt.tasks.base import Task

_MOVE_SCORES = {*Question.model_fields, "max_length", "precision"}


def prepare(
    model: Any,
    texts: Any,
    choice: Any,
    tokenizer: Any,
    given_labels: Any,
    seed: int,
    target: str,
    options: Mapping[str, Any],
    notes: list[str],
    places: Sequence[str] | None = None,
) -> tuple[LoadedModel, list[Text], dict[str, Method]]:
    """Check all arguments, the cheap ones first. What is left out is told in `notes`."""
    parsed = ModelOptions.parse(options)
    chosen = methods.resolve(choice, Explain.parse({"target": target}).target)
    found = _as_texts(texts)
    kept = {text.instance for text in found if all(segment.strip() for segment in text.segments)}
    if not kept:
        raise InputError("There is no text to explain. Give at least one that is not empty.")
    if len(kept) < len(found):
        notes.append(f"{len(found) - len(kept)} of {len(found)} texts are empty, and were skipped.")
    gold = any(method.target == "gold" for method in chosen.values())
    if gold and given_labels is None:
        raise InputError(
            "`target: gold` needs labels. Give --label (`labels` in Python), or explain the prediction."
        )

    first = [text for text in found if text.instance in kept][:FIRST_TEXTS]
    subject = open_model(model, tokenizer, parsed, seed, first)
    task, subject.options = (
        subject.engine.task,
        list(parsed.model_dump(include=_MOVE_SCORES, exclude_defaults=True)),
    )
    found = [text for text in with_labels(found, given_labels, task, places, notes) if text.instance in kept]
    for name in {method.target for method in chosen.values()} - {"predicted", "gold"}:
        class_index(str(name), task)
    if gold and (unlabelled := sum(text.label is None for text in found)):
        if unlabelled == len(found):
            raise InputError(
                "`target: gold` needs labels, and all are blank or -1. Explain the prediction instead."
            )
        notes.append(f"{unlabelled} texts have no label to explain, and were skipped.")
        found = [text for text in found if text.label is not None]
    notes += task.remarks(found)
    return subject, found, applicable(task, chosen, notes)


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
    found = []
    for instance, text in enumerate(texts):
        parts = list(text) if isinstance(text, list | tuple | np.ndarray) else [text]
        parts = ["" if pd.api.types.is_scalar(part) and pd.isna(part) else part for part in parts]
        if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
            raise InputError(f"Text {instance} is {text!r:.60}. Give a string, or a pair of strings.")
        columns.check_text(tuple(parts), f"Text {instance}")
        found.append(Text(tuple(map(str, parts)), instance))
    return found
