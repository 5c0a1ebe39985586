"""What a caller hands over, turned into the package's own texts and classifier."""

from typing import Any, NamedTuple

from tokentilt import methods
from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Explain
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.readers.texts import from_python
from tokentilt.run.labelling import with_labels
from tokentilt.run.loading import open_model
from tokentilt.run.model import LoadedModel
from tokentilt.run.record import Advised
from tokentilt.run.swapping import check_pairs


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
    read = from_python(given_texts, request)
    progress.notes += [note for note in read.shown_notes if note not in progress.notes]
    notes = list(read.notes)
    texts = read.documents
    kept = read.kept
    if are_swapped:
        check_pairs([text for text in texts if text.instance in kept])
    gold = any(method.target == "gold" for method in chosen.values())
    if gold and given_labels is None and read.labels is None:
        raise InputError(
            "`target: gold` needs labels. Give --label (`labels` in Python), or explain the prediction."
        )

    request = _with_unit(request, [text for text in texts if text.instance in kept])
    explains_prediction = any(method.target == "predicted" for method in chosen.values())
    model = open_model(request, [text for text in texts if text.instance in kept], explains_prediction)
    if isinstance(choice, Advised):
        choice.check(model, notes.append)
    engine = model.engine
    are_places = are_swapped and not request.classes
    labelled = with_labels(read, given_labels, engine.target, notes, are_places)
    texts = [text for text in labelled if text.instance in kept]
    for method in chosen.values():
        engine.target.check(method.target)
    if gold and (unlabelled := sum(text.label is None for text in texts)):
        if unlabelled == len(texts):
            raise InputError(
                "`target: gold` needs labels, and all are blank or -1. Explain the prediction instead."
            )
        notes.append(Note("no_label_to_explain", count=unlabelled))
        texts = [text for text in texts if text.label is not None]
    notes += engine.backend.remarks(texts)
    chosen = applicable(engine, chosen, notes)
    for note in notes:
        progress.note(note)
    return Prepared(model, texts, chosen)


def applicable(engine: Engine, chosen: dict[str, Method], notes: list[Note]) -> dict[str, Method]:
    """The methods that the model can serve. Each of the others gets a note with the reason."""
    reasons = {name: method.why_not(engine.lacks) for name, method in chosen.items()}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    if len(left_out) == len(chosen):
        causes = " ".join(f"{name} is left out: {reason}." for name, reason in left_out.items())
        raise InputError(f"{causes} Choose another method.")
    notes += [Note("method_left_out", method=name, reason=reason) for name, reason in left_out.items()]
    return {name: method for name, method in chosen.items() if not reasons[name]}


def _with_unit(request: ModelRequest, texts: list[Document]) -> ModelRequest:
    """Return the request with passages as its unit if the texts are lists, unless it has another."""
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
