"""From whatever a user calls their model, and what they ask of it, to a task."""

import re
import warnings
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from tokentilt.config.request import ModelRequest
from tokentilt.config.serving import PREFIX, is_served
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.importing import import_named
from tokentilt.engine.core import Engine
from tokentilt.engine.units import by_unit
from tokentilt.models import checkpoints, functions, hub, wrappers
from tokentilt.run import holding
from tokentilt.run.model import LoadedModel
from tokentilt.tasks.base import Head, Task
from tokentilt.tasks.function import Function
from tokentilt.tasks.served import Served

_FIRST_TEXTS = 3  # on which a model is tried
_FOR_NETWORKS = ("generate", "answer", "prompt", "hypothesis", "multi_label")
# Those of loaded models, by their source.
_TOKENIZERS: WeakKeyDictionary[Any, dict[str | None, Any]] = WeakKeyDictionary()


def open_model(
    request: ModelRequest, texts: Sequence[Document], explains_prediction: bool = True
) -> LoadedModel:
    """Open the model, and try it on the first few of the user's `texts`; a language model on the longest too.

    Without `explains_prediction`, the user chose the classes to explain, whichever the model predicts.
    """
    if is_served(request.model):  # `resuming` tries it, once it knows how many requests are left
        name, task = _file_name(request.model.removeprefix(PREFIX)), Served(request)
        loaded = LoadedModel(Engine(task, request.batch_tokens), name, request.seed, texts[:_FIRST_TEXTS])
    else:
        loaded = _open_here(request, texts, explains_prediction)
    loaded.is_named = _is_named(request.model) and (request.tokenizer is None or _is_named(request.tokenizer))
    loaded.engine = by_unit(loaded.engine, request.chosen_unit, request.windows).against(request.foil)
    loaded.options = request.scoring_options()
    return loaded


def _open_here(request: ModelRequest, texts: Sequence[Document], explains_prediction: bool) -> LoadedModel:
    first_texts = texts[:_FIRST_TEXTS]
    model, name = request.model, functions.name_of(request.model)
    file = functions.file_of(str(model)) if _is_named(model) else None
    if request.revision and (file or not _is_named(model) or Path(model).expanduser().is_dir()):
        raise InputError("`revision` is for a model on the Hub, named by its id. Remove it, or give the id.")
    if file:
        model, name = import_named(str(model)), str(model).rpartition(":")[2]
    if predict := functions.predictor(model):
        if stray := [key for key in _FOR_NETWORKS if getattr(request, key)]:
            raise InputError(f"`{stray[0]}` is not for a function, which gets the bare text. Remove it.")
        reading = request.score, request.max_length, request.fixed_segment
        task = Function(predict, name, request.classes, *reading, functions.own_classes(model))
        engine = Engine(task, request.batch_tokens)
        engine.predict(engine.encode(first_texts))
        holding.hold_to_predict(model, engine, first_texts, bool(request.classes), explains_prediction)
        loaded = LoadedModel(engine, _file_name(name), request.seed, first_texts, made_by_code=model)
    else:
        loaded = _open_network(model, request, texts)
    if file:
        loaded.name, loaded.sources, loaded.made_by_code = _file_name(name), [file, *loaded.sources], model
    return loaded


def _open_network(model: Any, request: ModelRequest, texts: Sequence[Document]) -> LoadedModel:
    first_texts = texts[:_FIRST_TEXTS]
    tokenizer, trust = request.tokenizer, (request.allow_pickle, request.trust_remote_code)
    folders = []
    if _is_named(model):  # before torch is imported, so that a wrong name is told at once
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
    if tokenizer is None or _is_named(tokenizer):
        folder, tokenizer = _tokenizer(model, tokenizer and str(tokenizer), request.trust_remote_code)
        folders += [] if folder in folders else [folder]
    if device and not device.startswith("mps"):  # the task moves that to the CPU
        devices.require(device)
    running = {"max_length": request.max_length, "precision": request.precision, "device": device}
    task = _task(model, tokenizer, request, inner, texts, running | {"first_texts": first_texts})
    untrained = not _generates(model) and heads.warn_if_untrained(model, missing)
    name = _file_name(f"{Path(source).absolute().name if source else ''} {request.revision or ''}")
    engine = Engine(task, request.batch_tokens)
    if request.tokenizer is None and not (request.prompt or request.hypothesis):
        holding.hold_to_wrapper(inner, engine, first_texts)
    loaded = LoadedModel(engine, name, request.seed, first_texts, untrained, folders)
    loaded.looks_untrained = not _generates(model) and heads.looks_new(model)
    return loaded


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


def _language_task(
    model: Any, tokenizer: Any, request: ModelRequest, texts: Sequence[Document], running: dict[str, Any]
) -> Task:
    from tokentilt.models.loading import needs_prompt
    from tokentilt.tasks.answering import AnsweringSeq2Seq
    from tokentilt.tasks.answering_causal import AnsweringCausal
    from tokentilt.tasks.causal import PromptedCausal
    from tokentilt.tasks.prompted import PromptedSeq2Seq

    if not request.asked_prompt or request.score or request.multi_label:
        raise needs_prompt(f"A {type(model).__name__}")
    has_encoder = model.config.is_encoder_decoder
    if request.has_answers:
        return (AnsweringSeq2Seq if has_encoder else AnsweringCausal)(
            model, tokenizer, request, texts, **running
        )
    return (PromptedSeq2Seq if has_encoder else PromptedCausal)(model, tokenizer, request, texts, **running)


def _task(
    model: Any,
    tokenizer: Any,
    request: ModelRequest,
    inner: wrappers.Unwrapped,
    texts: Sequence[Document],
    running: dict[str, Any],
) -> Task:
    from tokentilt.models.loading import refuse_other_task
    from tokentilt.tasks.classification import SequenceClassification
    from tokentilt.tasks.prompts import Prompt
    from tokentilt.tasks.zero_shot import ZeroShot, require_entailment

    refuse_other_task(type(model).__name__, f"A {type(model).__name__}")
    if _generates(model):
        return _language_task(model, tokenizer, request, texts, running)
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
    return SequenceClassification(
        model, tokenizer, head, request.classes, request.fixed_segment, prompt, **running
    )


def _is_named(thing: Any) -> bool:
    return isinstance(thing, str | PathLike)


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-") or "model"
