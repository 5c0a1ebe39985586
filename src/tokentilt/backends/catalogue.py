"""The list of all backends, and the choice of one for whatever a user calls their model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokentilt.backends.base import Backend
from tokentilt.backends.function import open_function
from tokentilt.backends.network.loading import is_named, open_network
from tokentilt.backends.served import open_served
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import is_served
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.importing import import_named
from tokentilt.models import functions

# It gets the documents that the model will be asked about, and returns None if the model is another's.
Opener = Callable[[ModelRequest, Sequence[Document]], Backend | None]

OPENERS: list[Opener] = [open_served, open_function]  # a model that none of them takes is a network


def open_backend(request: ModelRequest, documents: Sequence[Document]) -> Backend:
    """Return the backend for the request's model. `file.py:name` stands for the object of that name."""
    given = request.model
    by_name = is_named(given)
    file = functions.file_of(str(given)) if by_name and not is_served(given) else None
    if request.revision and (file or not by_name or Path(given).expanduser().is_dir()):
        raise InputError("`revision` is for a model on the Hub, named by its id. Remove it, or give the id.")
    if file:
        request = request.model_copy(update={"model": import_named(str(given))})

    opened = (opener(request, documents) for opener in OPENERS)
    backend = next(filter(None, opened), None) or open_network(request, documents)
    if request.batch_tokens:
        backend.batch_tokens = request.batch_tokens
    backend.origin.is_named = by_name and (request.tokenizer is None or is_named(request.tokenizer))
    if file:
        backend.origin.name = str(given).rpartition(":")[2]
        backend.origin.files.insert(0, file)
        backend.origin.code = request.model
    return backend


def classifier_backend(network: Any, tokenizer: Any, **running: Any) -> Backend:
    """Return the backend for a classifier that we built ourselves. `running` goes to `Network`."""
    from tokentilt.backends.network.classifier import Classifier

    return Classifier(network, tokenizer, **running)
