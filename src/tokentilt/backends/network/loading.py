"""From a network, its name or its pipeline, and what the user asks of it, to a backend.

torch is imported only once the model is found, so that a wrong name is told at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast
from weakref import WeakKeyDictionary

from tokentilt.backends.base import Backend, Origin
from tokentilt.config.request import ModelRequest
from tokentilt.core.conversations import is_conversation
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.units import BLANK_LINE
from tokentilt.models import checkpoints, hub, placement, sentence_encoders, wrappers

if TYPE_CHECKING:
    from tokentilt.backends.network.answering import Answering

# For each loaded model: the folder and the tokenizer that were loaded for it, by their source.
_TOKENIZERS: WeakKeyDictionary[Any, dict[str | None, tuple[Path, Any]]] = WeakKeyDictionary()


@dataclass
class _Loaded:
    """A network in memory, and what is known of where it came from."""

    model: Any
    tokenizer: Any  # an object, a name or a folder; or None if it is not known yet
    wrapper: wrappers.Unwrapped  # how its pipeline, or its saved folder, says that the model is called
    source: str  # its id or path, or "" if it does not say
    device: str | None
    folders: list[Path] = field(default_factory=list)  # that it and its tokenizer were loaded from
    missing_weights: list[str] = field(default_factory=list)
    weight_files: list[Path] = field(default_factory=list)


def open_for_documents(request: ModelRequest, documents: Sequence[Document]) -> Backend:
    """Return the backend for a Hugging Face model, or for conversations one that renders them for it."""
    if not any(map(is_conversation, documents)):
        return open_network(request, documents)
    # The network's routes are checked on a plain text that is about as long as the longest conversation.
    longest = max((BLANK_LINE.join(document.segments) for document in documents), key=len)
    network = open_network(request, [Document.of(longest)])
    from tokentilt.backends.network.conversing import Conversing

    return Conversing(cast("Answering", network), documents)


def open_network(request: ModelRequest, documents: Sequence[Document]) -> Backend:
    """Return the backend for a Hugging Face model, which is given as an id, a folder or an object.

    The model and its tokenizer are loaded if need be. `documents` are all those that it will be run on.
    """
    loaded = _from_name(request) if is_named(request.model) else _from_object(request)
    request = _with_options_of_wrapper(request, loaded.wrapper)
    _check_is_network(loaded.model)
    _add_tokenizer(loaded, request.trust_remote_code)
    from tokentilt.backends.network.kinds import make_backend  # only now, since it imports torch

    backend = make_backend(
        replace(loaded.wrapper, model=loaded.model, tokenizer=loaded.tokenizer),
        loaded.device,
        request,
        documents,
    )
    backend.origin = _origin(loaded, request, backend.traits.has_head)
    # Our outputs are later checked against a pipeline's, but only if both give the model the same input.
    is_called_as_wrapper_does = request.tokenizer is None and not (request.prompt or request.hypothesis)
    if is_called_as_wrapper_does:
        backend.wrapper = loaded.wrapper
    return backend


def _from_name(request: ModelRequest) -> _Loaded:
    """Fetch and load the network that the request names by its id or folder."""
    trust = (request.allow_pickle, request.trust_remote_code)
    check_fits = partial(placement.check_fits, str(request.model), request.precision, request.device)
    fetched = checkpoints.fetch(request.model, request.revision, *trust, check_fits)
    # The model's folder and, for an adapter, its base model's.
    folders = checkpoints.with_base(fetched, request.base_revision, *trust, check_fits)
    from tokentilt.models import devices  # only now, since it imports torch, which is slow
    from tokentilt.models.loading import stored_size

    device = request.device or devices.default_device()
    _check_device(device)
    size = stored_size(folders[-1])
    check_fits(size)
    placed = placement.loading_options(size, request.precision, device)
    missing_weights: list[str] = []
    if request.task == "similarity":
        wrapper = wrappers.unwrap(sentence_encoders.load(folders[0], *trust, placed))
        model = wrapper.model
    else:
        model, missing_weights = _load_weights(folders, request, placed)
        wrapper = wrappers.as_saved(folders[0], model)
    tokenizer = wrapper.tokenizer if request.tokenizer is None else request.tokenizer
    if tokenizer is None:
        tokenizer = next((folder for folder in folders if hub.has_tokenizer(folder)), folders[-1])
    weight_files = [file for folder in folders for file in hub.weight_files(folder)]
    return _Loaded(
        model, tokenizer, wrapper, str(request.model), device, folders, missing_weights, weight_files
    )


def _from_object(request: ModelRequest) -> _Loaded:
    """Return the network that the request holds, taken out of any pipeline or other wrapper."""
    _check_device(request.device)
    wrapper = wrappers.unwrap(request.model)
    tokenizer = wrapper.tokenizer if request.tokenizer is None else request.tokenizer
    source = getattr(wrapper.model, "name_or_path", "")
    return _Loaded(wrapper.model, tokenizer, wrapper, source, request.device)


def _with_options_of_wrapper(request: ModelRequest, wrapper: wrappers.Unwrapped) -> ModelRequest:
    """Return the request with unset options, such as `max_length`, taken from the model's pipeline."""
    options = {name: value for name, value in wrapper.options.items() if value and not getattr(request, name)}
    return request.model_copy(update=options)


def _check_is_network(model: Any) -> None:
    """Check that an object is a Hugging Face model."""
    if not hasattr(model, "config") or not hasattr(model, "get_input_embeddings"):
        raise InputError(
            f"A {type(model).__name__} is no Hugging Face model. Pass an id, folder or model, "
            "or a function from texts to probabilities."
        )


def _check_device(device: str | None) -> None:
    """Check that a device that was asked for can be used."""
    from tokentilt.models import devices

    if device and not device.startswith("mps"):  # for "mps", the backend uses the CPU instead
        devices.require(device)


def _add_tokenizer(loaded: _Loaded, trust_remote_code: bool) -> None:
    """Set `loaded.tokenizer` to a tokenizer object, and add the folder it came from to `loaded.folders`.

    A name or path is loaded. For None, it is loaded from where the model came from. An object stays.
    """
    if loaded.tokenizer is None and not loaded.source:
        raise InputError("This model does not say where it came from. Pass its `tokenizer` too.")
    if loaded.tokenizer is None or is_named(loaded.tokenizer):
        name = str(loaded.tokenizer) if loaded.tokenizer else None
        folder, loaded.tokenizer = _load_tokenizer(loaded.model, name, trust_remote_code)
        if folder not in loaded.folders:
            loaded.folders.append(folder)


def _origin(loaded: _Loaded, request: ModelRequest, has_head: bool) -> Origin:
    """Return the record of where the network came from. Refuse an untrained head, unless that is allowed."""
    from tokentilt.models import heads
    from tokentilt.models.precision import is_large

    folder = Path(loaded.source).absolute() if loaded.source else Path()
    # A study names each checkpoint's folder after its seed, which alone would not tell the model.
    name = f"{folder.parent.name} {folder.name}" if folder.name.isdigit() else folder.name
    origin = Origin(f"{name} {request.revision or ''}", loaded.folders, loaded.weight_files)
    origin.is_large = is_large(loaded.model)
    if has_head:
        origin.untrained = heads.check_trained(loaded.model, loaded.missing_weights, request.allow_untrained)
        origin.looks_untrained = heads.looks_new(loaded.model)
    return origin


def _load_weights(
    folders: list[Path], request: ModelRequest, placed: dict[str, Any]
) -> tuple[Any, list[str]]:
    """Load a model, and return it with the names of the weights that its checkpoint lacks.

    `folders` is the model's folder, or an adapter's and then its base model's. It is loaded as a language
    model if the request has answers, or a prompt for a model that is no classifier. `placed` has its
    precision and its devices.
    """
    from tokentilt.models import adapters, loading

    is_classifier = request.score or request.multi_label or loading.is_classifier(folders[0])
    generates = request.has_answers or (request.prompt is not None and not is_classifier)
    options: dict[str, Any] = {
        "allow_pickle": request.allow_pickle,
        "trust_remote_code": request.trust_remote_code,
        "generates": generates,
        **placed,
    }
    if len(folders) == 1:
        loading.check_architecture(folders[0], generates)
        head = loading.span_head(loading.saved_class(folders[0])) or "SequenceClassification"
        model, missing = loading.load_model(folders[0], request.seed, head=head, **options)
    elif adapters.is_for_generation(folders[0]) and not generates:
        raise loading.needs_prompt(f"The adapter in {folders[0]}")
    else:
        model, missing = adapters.load_adapted(folders[0], folders[1], request.seed, **options)
    if generates and missing:
        raise InputError(
            f"`prompt` needs a language model, and {folders[0]} has no {missing[0]}. Remove `prompt`."
        )
    return model, missing


def _load_tokenizer(model: Any, source: str | None, trust_remote_code: bool) -> tuple[Path, Any]:
    """Return a tokenizer's folder and the tokenizer, which is loaded once for each model and source.

    `source` is a Hub id or a path. With None, the model's `name_or_path` is used. That records no revision or
    subfolder, so it is refused if it could be another model's tokenizer.
    """
    from tokentilt.models.loading import load_tokenizer

    known = _TOKENIZERS.setdefault(model, {})
    if source not in known:
        folder = checkpoints.fetch_tokenizer(source or model.name_or_path, trust_remote_code)
        if not (source or checkpoints.is_the_only_model(folder)):
            raise InputError(
                f"This model does not say which revision or subfolder of {model.name_or_path} it came from, "
                "so its tokenizer is unknown. Pass its `tokenizer` too."
            )
        known[source] = folder, load_tokenizer(folder, trust_remote_code)
    return known[source]


def is_named(thing: Any) -> bool:
    """Return whether a model or tokenizer is given by its id or path, and not as an object."""
    return isinstance(thing, str | PathLike)
