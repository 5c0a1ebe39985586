"""From a network, its name or its pipeline, and what the user asks of it, to a backend.

torch is imported only once the model is found, so that a wrong name is told at once.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from tokentilt.backends.base import FIRST_TEXTS, Backend, Origin
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.outputs import Head
from tokentilt.models import checkpoints, hub, wrappers

if TYPE_CHECKING:
    from tokentilt.backends.network.base import Network

# Those of loaded models, by their source.
_TOKENIZERS: WeakKeyDictionary[Any, dict[str | None, Any]] = WeakKeyDictionary()


def open_network(request: ModelRequest, documents: Sequence[Document]) -> Backend:
    """Load the network if it is named, and return the backend for what the request asks of it."""
    model = request.model
    tokenizer, trust = request.tokenizer, (request.allow_pickle, request.trust_remote_code)
    folders = []
    if is_named(model):
        folders = checkpoints.with_base(checkpoints.fetch(model, request.revision, *trust), *trust)
    from tokentilt.models import devices, heads

    device, missing = request.device, list[str]()
    if folders:
        source = str(model)
        model, missing = _load(folders, request)
        inner, device = wrappers.as_saved(folders[0], model), device or devices.default_device()
        if tokenizer is None:
            tokenizer = next((folder for folder in folders if hub.has_tokenizer(folder)), folders[-1])
    else:
        inner = wrappers.unwrap(model)
        model, tokenizer = inner.model, inner.tokenizer if tokenizer is None else tokenizer
        source = getattr(model, "name_or_path", "")
    stated = {key: value for key, value in inner.options.items() if value and not getattr(request, key)}
    request = request.model_copy(update=stated)
    if not hasattr(model, "config") or not hasattr(model, "get_input_embeddings"):
        raise InputError(
            f"A {type(model).__name__} is no Hugging Face model. Pass an id, folder or model, "
            "or a function from texts to probabilities."
        )
    if tokenizer is None and not source:
        raise InputError("This model does not say where it came from. Pass its `tokenizer` too.")
    if tokenizer is None or is_named(tokenizer):
        folder, tokenizer = _tokenizer(model, tokenizer and str(tokenizer), request.trust_remote_code)
        folders += [] if folder in folders else [folder]
    if device and not device.startswith("mps"):  # the backend moves that to the CPU
        devices.require(device)
    running = {
        "max_length": request.max_length,
        "precision": request.precision,
        "device": device,
        "first_texts": documents[:FIRST_TEXTS],
    }
    backend = _backend(model, tokenizer, request, inner, documents, running)
    backend.origin = Origin(
        f"{Path(source).absolute().name if source else ''} {request.revision or ''}", folders
    )
    if not _generates(model):
        backend.origin.untrained = heads.warn_if_untrained(model, missing)
        backend.origin.looks_untrained = heads.looks_new(model)
    if request.tokenizer is None and not (request.prompt or request.hypothesis):
        backend.wrapper = inner
    return backend


def _load(folders: list[Path], request: ModelRequest) -> tuple[Any, list[str]]:
    from tokentilt.models import adapters, loading

    is_classifier = request.score or request.multi_label or loading.is_classifier(folders[0])
    generates = request.has_answers or (request.prompt is not None and not is_classifier)
    how: dict[str, Any] = {
        "allow_pickle": request.allow_pickle,
        "trust_remote_code": request.trust_remote_code,
        "generates": generates,
        "own_precision": request.precision == "bfloat16",
    }
    if len(folders) == 1:
        loading.check_architecture(folders[0], generates)
        model, missing = loading.load_model(folders[0], request.seed, **how)
    elif adapters.is_for_generation(folders[0]) and not generates:
        raise loading.needs_prompt(f"The adapter in {folders[0]}")
    else:
        model, missing = adapters.load_adapted(folders[0], folders[1], request.seed, **how)
    if generates and missing:
        raise InputError(
            f"`prompt` needs a language model, and {folders[0]} has no {missing[0]}. Remove `prompt`."
        )
    return model, missing


def _tokenizer(model: Any, source: str | None, trust_remote_code: bool) -> tuple[Path, Any]:
    """Without a `source`, from where a loaded model came. It remembers no revision or subfolder."""
    from tokentilt.models.loading import load_tokenizer

    known = _TOKENIZERS.setdefault(model, {})
    if source not in known:
        folder = checkpoints.fetch_tokenizer(source or model.name_or_path, trust_remote_code)
        known[source] = folder, load_tokenizer(folder, trust_remote_code)
        if not (source or checkpoints.is_the_only_model(folder)):
            warnings.warn(
                f"The tokenizer is a guess: it is the one in {folder}. If the model came from another "
                "revision, or from a subfolder, pass its `tokenizer`.",
                stacklevel=2,
            )
    return known[source]  # type: ignore[no-any-return]


def _generates(model: Any) -> bool:
    return hasattr(model, "can_generate") and bool(model.can_generate())


def _language_backend(
    model: Any, tokenizer: Any, request: ModelRequest, texts: Sequence[Document], running: dict[str, Any]
) -> Network:
    from tokentilt.backends.network.answering import AnsweringSeq2Seq
    from tokentilt.backends.network.answering_causal import AnsweringCausal
    from tokentilt.backends.network.prompted import PromptedSeq2Seq
    from tokentilt.backends.network.prompted_causal import PromptedCausal
    from tokentilt.models.loading import needs_prompt

    if not request.asked_prompt or request.score or request.multi_label:
        raise needs_prompt(f"A {type(model).__name__}")
    has_encoder = model.config.is_encoder_decoder
    if request.has_answers:
        return (AnsweringSeq2Seq if has_encoder else AnsweringCausal)(
            model, tokenizer, request, texts, **running
        )
    return (PromptedSeq2Seq if has_encoder else PromptedCausal)(model, tokenizer, request, texts, **running)


def _backend(
    model: Any,
    tokenizer: Any,
    request: ModelRequest,
    inner: wrappers.Unwrapped,
    texts: Sequence[Document],
    running: dict[str, Any],
) -> Network:
    from tokentilt.backends.network.classifier import Classifier
    from tokentilt.backends.network.prompts import Prompt
    from tokentilt.backends.network.zero_shot import ZeroShot, require_entailment
    from tokentilt.models.loading import refuse_other_task

    refuse_other_task(type(model).__name__, f"A {type(model).__name__}")
    if _generates(model):
        return _language_backend(model, tokenizer, request, texts, running)
    if request.has_answers:
        raise InputError(
            f"An answer needs a language model, and this is a {type(model).__name__}. Load it with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    if request.hypothesis:
        is_zero_shot_pipeline = "hypothesis" in inner.options
        if not is_zero_shot_pipeline:  # a pipeline's own guess is the call that the user really makes
            require_entailment(model.config)
        return ZeroShot(
            model, tokenizer, request.hypothesis, request.asked_classes(), request.multi_label, **running
        )
    head: Head | None = "identity" if request.score else "sigmoid" if request.multi_label else inner.head
    prompt = Prompt(request, tokenizer, "classifier") if request.prompt else None
    return Classifier(model, tokenizer, head, request.classes, request.fixed is not None, prompt, **running)


def is_named(thing: Any) -> bool:
    return isinstance(thing, str | PathLike)
