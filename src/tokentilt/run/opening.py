"""From whatever a user calls their model, and what they ask of it, to a task."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pydantic import Field

from tokentilt.config.models import Question
from tokentilt.config.study import Precision
from tokentilt.core.errors import InputError
from tokentilt.core.importing import import_named
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.models import checkpoints, functions
from tokentilt.store.files import content_digest, digest
from tokentilt.tasks.function import Function

if TYPE_CHECKING:
    from tokentilt.tasks.base import Head, Task

FIRST_TEXTS = 3  # on which a model is tried
_FOR_NETWORKS = ("prompt", "hypothesis", "multi_label")
_TOKENIZERS: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()  # of loaded models, by their source


class ModelOptions(Question):
    """The options of `explain` and `audit` that concern the model."""

    max_length: int | None = Field(None, ge=8)
    """Cut texts to this many tokens, with any prompt. Default: the model's own limit."""
    device: str | None = None
    """Default: a loaded model's own, and otherwise CUDA where there is one."""
    precision: Precision = "float32"
    """`tf32` (CUDA only) and `bfloat16` are faster, and move scores."""
    batch_tokens: int | None = Field(None, ge=1)
    """Tokens in a batch. It changes speed and memory, and no score."""
    allow_pickle: bool = False
    """Load weights from a pickle, where there are no safetensors."""
    trust_remote_code: bool = False
    """Run code that comes with the checkpoint."""


@dataclass
class LoadedModel:
    """A model that is ready to be explained."""

    engine: Engine
    name: str
    untrained: bool  # known to be so, and not only guessed
    folders: list[Path]  # where the model and its tokenizer came from, if not from memory
    evidence: Any = None  # what else tells this model from another
    options: list[str] = field(default_factory=list)  # those given that move a score

    def fingerprint(self) -> str:
        task = self.engine.task
        contents = [content_digest(folder, nested=False) for folder in self.folders]
        return digest(contents, task.settings(), task.classes, self.evidence)

    @property
    def revision(self) -> str | None:
        """The commit of a model from the Hub."""
        return self.folders[0].name if self.folders and self.folders[0].parent.name == "snapshots" else None


def open_model(
    model: Any, tokenizer: Any, options: ModelOptions, seed: int, first_texts: Sequence[Text]
) -> LoadedModel:
    """`first_texts` are a few of the user's, on which the model is tried."""
    name, files = functions.name_of(model), []
    if _is_named(model) and (file := functions.file_of(str(model))):
        name, files = str(model).rpartition(":")[2], [file]
        model = import_named(str(model))
    if predict := functions.predictor(model):
        if stray := [key for key in _FOR_NETWORKS if getattr(options, key)]:
            raise InputError(
                f"`{stray[0]}` is not for a plain function, which gets the bare text. Remove it."
            )
        classes = options.classes or functions.own_classes(model)
        task = Function(predict, name, classes, options.score, options.max_length, options.fixed_segment)
        engine = Engine(task, options.batch_tokens)
        first_outputs = engine.outputs(engine.predict(engine.encode(first_texts)))
        # Its code does not show a change of the weights or the server behind it. Its answers may.
        evidence = functions.source_of(model), first_outputs.round(4).tolist()
        return LoadedModel(engine, _file_name(name), False, files, evidence)
    subject = _open_network(model, tokenizer, options, seed, first_texts)
    if files:  # the file builds a network, perhaps from weights that change
        subject.name, subject.folders = _file_name(name), [*files, *subject.folders]
        task_of_file = subject.engine.task
        subject.evidence = subject.engine.predict(task_of_file.encode(first_texts)).round(3).tolist()
    return subject


def _open_network(
    model: Any, tokenizer: Any, options: ModelOptions, seed: int, first_texts: Sequence[Text]
) -> LoadedModel:
    trust = options.allow_pickle, options.trust_remote_code
    folders = checkpoints.fetch_with_base(model, *trust) if _is_named(model) else []

    from tokentilt.models import devices, heads, wrappers

    device, missing, head = options.device, list[str](), None
    if folders:
        source = str(model)
        model, missing = _load(folders, options, seed)
        device = device or devices.default_device()
        if tokenizer is None:
            tokenizer = next((folder for folder in folders if checkpoints.has_tokenizer(folder)), folders[-1])
    else:
        inner = wrappers.unwrap(model)
        model, head, tokenizer = inner.model, inner.head, inner.tokenizer if tokenizer is None else tokenizer
        stated = {key: value for key, value in inner.options.items() if value and not getattr(options, key)}
        options, source = options.model_copy(update=stated), getattr(model, "name_or_path", "")
    if not hasattr(model, "config") or not hasattr(model, "get_input_embeddings"):
        raise InputError(
            f"A {type(model).__name__} is no Hugging Face model. Pass an id, folder or model, "
            "or a function from texts to probabilities."
        )
    if tokenizer is None and not source:
        raise InputError("This model does not say where it came from. Pass its `tokenizer` too.")
    if tokenizer is None or _is_named(tokenizer):
        folder, tokenizer = _tokenizer(model, str(tokenizer or source), options.trust_remote_code)
        folders += [] if folder in folders else [folder]
    if device and not device.startswith("mps"):  # the task moves that to the CPU
        devices.require(device)
    running = {"max_length": options.max_length, "precision": options.precision, "device": device}
    task = _task(model, tokenizer, options, head, running | {"first_texts": first_texts})
    untrained = not options.prompt and heads.warn_if_untrained(model, missing)
    name = _file_name(Path(source).absolute().name if source else "")
    return LoadedModel(Engine(task, options.batch_tokens), name, untrained, folders)


def _load(folders: list[Path], options: ModelOptions, seed: int) -> tuple[Any, list[str]]:
    from tokentilt.models import adapters, loading

    generates = options.prompt is not None
    how: dict[str, Any] = {
        "allow_pickle": options.allow_pickle,
        "trust_remote_code": options.trust_remote_code,
        "generates": generates,
        "own_precision": options.precision == "bfloat16",
    }
    if len(folders) == 1:
        loading.check_architecture(folders[0], generates)
        model, missing = loading.load_model(folders[0], seed, **how)
    elif adapters.is_for_generation(folders[0]) and not generates:
        raise loading.needs_prompt(f"The adapter in {folders[0]}")
    else:
        model, missing = adapters.load_adapted(folders[0], folders[1], seed, **how)
    if generates and missing:
        raise InputError(
            f"`prompt` needs a language model, and {folders[0]} has no {missing[0]}. Remove `prompt`."
        )
    return model, missing


def _tokenizer(model: Any, source: str, trust_remote_code: bool) -> tuple[Path, Any]:
    from tokentilt.models.loading import load_tokenizer

    known = _TOKENIZERS.setdefault(model, {})
    if source not in known:
        folder = checkpoints.fetch_tokenizer(source, trust_remote_code)
        known[source] = folder, load_tokenizer(folder, trust_remote_code)
    return known[source]  # type: ignore[no-any-return]


def _task(
    model: Any, tokenizer: Any, options: ModelOptions, head: Head | None, running: dict[str, Any]
) -> Task:
    from tokentilt.models.loading import needs_prompt
    from tokentilt.tasks.causal import PromptedCausal
    from tokentilt.tasks.classification import SequenceClassification
    from tokentilt.tasks.prompted import PromptedSeq2Seq
    from tokentilt.tasks.zero_shot import ZeroShot

    generates = hasattr(model, "can_generate") and model.can_generate()
    if generates and not options.prompt:
        raise needs_prompt(f"A {type(model).__name__}")
    if options.prompt and not generates:
        raise InputError(
            f"`prompt` needs a language model, and this is a {type(model).__name__}. Load it with "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM, or remove `prompt`."
        )
    if options.prompt:
        kind = PromptedSeq2Seq if model.config.is_encoder_decoder else PromptedCausal
        return kind(
            model, tokenizer, options.prompt, options.asked_classes(), options.chat_template, **running
        )
    if options.hypothesis:
        return ZeroShot(
            model, tokenizer, options.hypothesis, options.asked_classes(), options.multi_label, **running
        )
    head = "identity" if options.score else "sigmoid" if options.multi_label else head
    return SequenceClassification(
        model, tokenizer, head=head, classes=options.classes, fixed=options.fixed_segment, **running
    )


def _is_named(thing: Any) -> bool:
    return isinstance(thing, str | PathLike)


def _file_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name).strip(".-") or "model"
