"""The list of all backends, and the choice of one for whatever a user calls their model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokentilt.backends.base import Backend
from tokentilt.backends.function import open_function
from tokentilt.backends.network.loading import is_named, open_for_documents
from tokentilt.backends.replying import open_replying
from tokentilt.backends.served.opening import open_served
from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import is_served
from tokentilt.core.conversations import is_conversation
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.importing import import_named
from tokentilt.models import functions

# It gets the documents that the model will be asked about, and returns None if the model is another's.
Opener = Callable[[ModelRequest, Sequence[Document]], Backend | None]

OPENERS: list[Opener] = [open_served, open_replying, open_function]  # any other model is a network


def open_backend(request: ModelRequest, documents: Sequence[Document]) -> Backend:
    """Return the backend that runs the request's model: a server, a function or a neural network.

    A model given as `file.py:name` is imported from that file first. `documents` are all those that the model
    will be run on. The backend's `origin` records where the model came from.
    """
    given = request.model
    by_name = is_named(given)
    file = functions.file_of(str(given)) if by_name and not is_served(given) else None
    if request.revision and (file or not by_name or Path(given).expanduser().is_dir()):
        raise InputError("`revision` is for a model on the Hub, named by its id. Remove it, or give the id.")
    if file:
        request = request.model_copy(update={"model": import_named(str(given))})

    has_conversations = _are_conversations(request, documents)

    # Each opener returns None for a model that is not of its kind.
    opened = (opener(request, documents) for opener in OPENERS)
    backend = next(filter(None, opened), None) or open_for_documents(request, documents)
    backend.has_conversations = has_conversations
    backend.max_length = backend.max_length or request.max_length
    backend.origin.name = backend.origin.name or (str(given) if by_name else type(backend).__name__)
    if request.batch_tokens:
        backend.batch_tokens = request.batch_tokens
    # A later process can recognise the model only if neither it nor its tokenizer is an object in memory.
    backend.origin.is_named = by_name and (request.tokenizer is None or is_named(request.tokenizer))
    if file:
        backend.origin.name = str(given).rpartition(":")[2]
        backend.origin.files.insert(0, file)
        backend.origin.code = request.model
    return backend


def _are_conversations(request: ModelRequest, documents: Sequence[Document]) -> bool:
    """Return whether the documents are conversations. Refuse a mix, and options that do not go with them."""
    others = [document for document in documents if not is_conversation(document)]
    if len(others) == len(documents):
        if request.turn is not None:
            raise InputError(
                "`turn` is for conversations, and these texts are none. Name their key with --text."
            )
        return False
    if others:
        raise InputError(f"Text {others[0].instance} is no list of messages, as others are. Give them apart.")
    for option in ("prompt", "system", "fixed", "windows", "support"):
        if getattr(request, option):
            raise InputError(
                f"A conversation is sent as it was logged, so it takes no `{option}`. Remove that."
            )
    if request.max_length:
        raise InputError("A conversation is never cut, so it takes no `max_length`. Remove that.")
    if not (request.outcome or request.has_answers):
        raise InputError(
            "The texts are conversations. Say what counts in the assistant's reply with --outcome (`outcome` "
            "in a study or in Python), such as tool:NAME, or use `cite`."
        )
    return True


def classifier_backend(network: Any, tokenizer: Any, **running: Any) -> Backend:
    """Return the backend for a classifier that tokentilt built or trained itself.

    `running` holds keyword arguments of `Network`, such as `device` and `max_length`.
    """
    from tokentilt.backends.network.classifier import Classifier
    from tokentilt.models.bilstm import BiLSTMClassifier

    backend = Classifier(network, tokenizer, **running)
    backend.knows_its_corpus = isinstance(network, BiLSTMClassifier)
    return backend
