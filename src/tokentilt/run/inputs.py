"""What a caller hands over, turned into the package's own texts and classifier."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tokentilt import methods
from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Explain
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.progress import Progress
from tokentilt.core.slots import TEXT_SLOTS
from tokentilt.methods.base import Method
from tokentilt.readers import columns, fields, passages
from tokentilt.readers.texts import TextFile
from tokentilt.run.aiming import check_aim
from tokentilt.run.labelling import with_labels
from tokentilt.run.model import LoadedModel
from tokentilt.run.opening import open_model
from tokentilt.run.record import Advised
from tokentilt.run.swapping import check_pairs
from tokentilt.tasks.base import Task


class Prepared(NamedTuple):
    model: LoadedModel
    texts: list[Document]
    methods: dict[str, Method]  # those that the model can serve


def prepare(
    request: ModelRequest,
    given_texts: Any,
    given_labels: Any,
    choice: Any,
    target: str,
    progress: Progress,
    are_swapped: bool = False,
) -> Prepared:
    """Check all arguments, the cheap ones first. What is left out gets a note."""
    chosen = methods.resolve(choice, Explain.parse({"target": target}).target)
    places, notes = None, list[str]()
    if isinstance(given_texts, TextFile):
        progress.notes += [note for note in given_texts.notes if note not in progress.notes]
        given_texts, places = given_texts.texts, given_texts.places
    texts, own_labels = _as_texts(given_texts, request, places)
    given_labels = own_labels if given_labels is None else given_labels
    kept = {text.instance for text in texts if all(segment.strip() for segment in text.segments)}
    if not kept:
        raise InputError("There is no text to explain. Give at least one that is not empty.")
    if len(kept) < len(texts):
        notes.append(f"{len(texts) - len(kept)} of {len(texts)} texts are empty, and were skipped.")
    if are_swapped:
        check_pairs([text for text in texts if text.instance in kept])
    gold = any(method.target == "gold" for method in chosen.values())
    if gold and given_labels is None:
        raise InputError(
            "`target: gold` needs labels. Give --label (`labels` in Python), or explain the prediction."
        )

    request = _with_unit(request, [text for text in texts if text.instance in kept])
    explains_prediction = any(method.target == "predicted" for method in chosen.values())
    model = open_model(request, [text for text in texts if text.instance in kept], explains_prediction)
    if isinstance(choice, Advised):
        choice.check(model, notes.append)
    task = model.engine.task
    are_places = are_swapped and not request.classes
    labelled = with_labels(texts, given_labels, task, places, notes, are_places)
    texts = [text for text in labelled if text.instance in kept]
    for method in chosen.values():
        check_aim(model.engine, method.target)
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


def _with_unit(request: ModelRequest, texts: list[Document]) -> ModelRequest:
    """Lists are their own units, unless another unit is asked for."""
    if request.unit is None and any(text.parts[0].passages for text in texts):
        request = request.model_copy(update={"unit": "passage"})
    if request.unit == "passage" and (
        plain := [text.instance for text in texts if not text.parts[0].passages]
    ):
        raise InputError(
            f"Text {plain[0]} is no list of passages. Give each text as one, as in "
            '{"text": ["One.", "Two."]}, or choose another `unit`, such as paragraph.'
        )
    return request


def _as_texts(
    given: Any, request: ModelRequest, places: list[str] | None
) -> tuple[list[Document], list[Any] | None]:
    """Every text, numbered from 0, and the labels that came with them. A missing text counts as empty."""
    names, index = request.field_names(), None
    if isinstance(given, pd.Series) or (isinstance(given, pd.DataFrame) and "id" not in given):
        index = [*map(fields.as_id, given.index)]
    if isinstance(given, pd.DataFrame):
        given = given.to_dict("records") if names else _rows_of(given)
    if isinstance(given, str):
        given = [given]
    if not isinstance(given, Iterable) or isinstance(given, dict | bytes):
        raise InputError(f"`texts` must be a list of strings or of pairs, not a {type(given).__name__}.")
    texts, labels = [], []
    for instance, text in enumerate(given):
        parts = _parts_of(text, f"Text {instance}")
        parts = ["" if pd.api.types.is_scalar(part) and pd.isna(part) else part for part in parts]
        if len(parts) not in (1, 2) or not all(isinstance(part, str) for part in parts):
            raise InputError(
                f"Text {instance} is {text!r:.60}. Give a string, or a pair of strings; or passages, as in "
                '{"text": ["One.", "Two."]}.'
            )
        columns.check_text(tuple(parts), f"Text {instance}")
        where = places[instance] if places else f"Text {instance}"
        texts.append(fields.with_fields(passages.as_text(parts, instance), text, names, where))
        if index and texts[-1].id is None:
            texts[-1] = replace(texts[-1], id=index[instance])
        labels.append(text.get("label") if isinstance(text, Mapping) and "label" not in names else None)
    return texts, labels if any(label is not None for label in labels) else None


def _rows_of(table: pd.DataFrame) -> Iterable[Any]:
    """A column called `text` is the text. Otherwise one column beside any `id` is, or two are a pair."""
    is_pair = table.shape[1] == 2 and not {"label", "id", "text_pair"} & set(table)
    if "text" in table and (not is_pair or table["text"].map(pd.api.types.is_list_like).any()):
        return table.to_dict("records")
    if "id" in table and table.shape[1] <= 3 and "label" not in table:
        names = dict(zip(table.columns.drop("id"), TEXT_SLOTS, strict=False))
        return table.rename(columns=names).to_dict("records")
    if table.shape[1] > 2:
        raise InputError(
            "`texts` is a table with no column `text`. Pass its text column, or two columns for pairs."
        )
    return table.itertuples(index=False, name=None)


def _parts_of(text: Any, where: str) -> list[Any]:
    if not isinstance(text, Mapping):
        return list(text) if isinstance(text, list | tuple | np.ndarray) else [text]
    if "text" not in text:
        raise InputError(f"{where} has no key `text`, but {', '.join(map(repr, text)):.60}. Rename one.")
    first = text["text"]
    if isinstance(first, list | tuple | np.ndarray):
        first = passages.from_list(list(first), where)
    return [first, text["text_pair"]] if "text_pair" in text else [first]
