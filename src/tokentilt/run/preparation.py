"""Preparing a call: checking its arguments, opening its model, and choosing its documents and methods."""

from typing import Any, NamedTuple

from tokentilt import methods
from tokentilt.config.request import ModelRequest
from tokentilt.config.study import Explain
from tokentilt.core.conversations import is_conversation
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.notes import Note
from tokentilt.core.progress import Progress
from tokentilt.core.units import unit_spans
from tokentilt.datasets.splits import sampling_order
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.readers.texts import from_python
from tokentilt.run.advised import Advised
from tokentilt.run.instances import find_instances, with_each_focus
from tokentilt.run.labelling import with_labels
from tokentilt.run.loading import open_model
from tokentilt.run.model import LoadedModel
from tokentilt.run.swapping import check_pairs
from tokentilt.run.turns import notes_on_turns, with_logged_turns


class Prepared(NamedTuple):
    model: LoadedModel
    documents: list[Document]
    methods: dict[str, Method]  # those that the model can serve


def prepare(
    request: ModelRequest,
    given_texts: Any,
    given_labels: Any,
    given_methods: Any,
    target: str,
    progress: Progress,
    are_swapped: bool = False,
    enough: int | None = None,
    prefers_sentences: bool = False,
) -> Prepared:
    """Turn a caller's raw arguments into an opened model, labelled documents and usable methods.

    `target` is the class to explain: "predicted", "gold" or a name. `are_swapped` means that the model judges
    pairs and will be tested on both orders. The cheap checks come before the model is opened. Notes on the
    texts and methods that are left out are shown through `progress`, once all checks have passed.

    Where a text has several instances, a document is returned for each. With `enough`, only a random sample
    of the texts is searched for them, until there are so many.

    With `prefers_sentences`, sentences are the default unit of texts that have several.
    """
    chosen = methods.resolve(given_methods, Explain.parse({"target": target}).target)
    targets = [method.target for method in chosen.values()]
    read = from_python(given_texts, request)
    progress.notes += [note for note in read.shown_notes if note not in progress.notes]
    documents = [document for document in read.documents if document.instance in read.kept]
    if are_swapped:
        check_pairs(documents)
    if "gold" in targets and given_labels is None and read.labels is None:
        raise InputError(
            "`target: gold` needs labels. Give --label (`labels` in Python), or explain the prediction."
        )
    request = with_logged_turns(_with_unit(request, documents, prefers_sentences), documents)

    model = open_model(request, documents, explains_prediction="predicted" in targets)
    engine = model.engine
    notes = list(read.notes)
    if isinstance(given_methods, Advised):  # an earlier audit advised them; note if that was of another model
        given_methods.check(model, notes.append)
    are_places = are_swapped and not request.classes  # unnamed classes stand for the first and second text
    labelled = with_labels(read, given_labels, engine.target, notes, are_places)
    documents = [document for document in labelled if document.instance in read.kept]
    if engine.traits.has_conversations:
        notes += notes_on_turns(request, documents)
        documents = [request.as_asked(document) for document in documents]
    for own_target in targets:
        engine.target.check(own_target)
    if "gold" in targets:
        documents = _only_labelled(documents, notes)
    notes += engine.backend.remarks(documents)
    chosen = applicable(engine, chosen, notes)
    searched = sampling_order(documents, request.seed) if enough else documents
    if found := find_instances(engine.target, searched, notes.append, enough):
        documents = with_each_focus(searched, found)
    for note in notes:
        progress.note(note)
    return Prepared(model, documents, chosen)


def applicable(engine: Engine, chosen: dict[str, Method], notes: list[Note]) -> dict[str, Method]:
    """Return those of the `chosen` methods that can run on this model. Raise an error if none can.

    For each method that is left out, a note with the reason is added to `notes`.
    """
    reasons = {name: method.why_not(engine.lacks) for name, method in chosen.items()}
    left_out = {name: reason for name, reason in reasons.items() if reason}
    if len(left_out) == len(chosen):
        causes = " ".join(f"{name} is left out: {reason}." for name, reason in left_out.items())
        raise InputError(f"{causes} Choose another method.")
    notes += [Note("method_left_out", method=name, reason=reason) for name, reason in left_out.items()]
    return {name: method for name, method in chosen.items() if name not in left_out}


def _only_labelled(documents: list[Document], notes: list[Note]) -> list[Document]:
    """Return the documents that have a label to explain, and add a note on the others."""
    labelled = [document for document in documents if document.label is not None]
    if not labelled:
        raise InputError(
            "`target: gold` needs labels, and all are blank or -1. Explain the prediction instead."
        )
    if len(labelled) < len(documents):
        notes.append(Note("no_label_to_explain", count=len(documents) - len(labelled)))
    return labelled


def _with_unit(request: ModelRequest, documents: list[Document], prefers_sentences: bool) -> ModelRequest:
    """Return the request, with the unit that suits the texts if it has none.

    That is "passage" for lists. With `prefers_sentences`, it is "sentence" if most texts have several.
    Raise an error if the unit is "passage" and some document is not a list of passages.
    """
    plain = [
        document for document in documents if not (document.parts[0].passages or is_conversation(document))
    ]
    if request.unit is None and len(plain) < len(documents):
        request = request.model_copy(update={"unit": "passage"})
    elif request.unit is None and prefers_sentences and _most_have_sentences(documents):
        request = request.model_copy(update={"unit": "sentence"})
    if request.unit == "passage" and plain:
        raise InputError(
            f"Text {plain[0].instance} is no list of passages. Give each text as one, as in "
            '{"text": ["One.", "Two."]}, or choose another `unit`, such as paragraph.'
        )
    return request


def _most_have_sentences(documents: list[Document]) -> bool:
    """Return whether over half of the documents have a text of several sentences."""
    with_several = sum(
        any(len(unit_spans(document, segment, "sentence")) > 1 for segment in range(len(document.texts)))
        for document in documents
    )
    return 2 * with_several > len(documents)
