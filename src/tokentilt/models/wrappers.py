"""A pipeline, or another object that holds a model and its tokenizer. What it says of its function counts."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tokentilt.config.request import is_sentence_encoder
from tokentilt.core.errors import InputError
from tokentilt.core.texts import Segments
from tokentilt.models import sentence_encoders
from tokentilt.models.hub import CROSS_ENCODER_FILES

_STEPS = ("preprocess", "_forward", "postprocess")
_HARMLESS = {"padding", "truncation", "return_tensors"}  # a long text is cut in any case
# Settings of generation that do not change which token comes next in a greedy answer.
_NOT_OF_GREEDY_ANSWERS = {
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "num_return_sequences"),
    *("max_new_tokens", "max_length", "pad_token_id", "use_cache"),
}
_HEADS = {"none": "identity", "identity": "identity", "sigmoid": "sigmoid", "softmax": "softmax"}
REMEDY = "Wrap it in a function from texts to probabilities."


@dataclass(frozen=True)
class Unwrapped:
    model: Any
    tokenizer: Any = None
    options: dict[str, Any] = field(default_factory=dict)  # those of `explain`; the caller's own come first
    head: Any = None
    name: str = ""
    for_backend: dict[str, Any] = field(default_factory=dict)  # what only its kind of backend takes
    # From texts and our logits for them, to the wrapper's own numbers and ours in the same form.
    compare: Callable[[Sequence[Segments], np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None


def unwrap(wrapper: Any) -> Unwrapped:
    from torch import nn
    from transformers import Pipeline

    name = type(wrapper).__name__
    if isinstance(wrapper, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(wrapper.module)
    if isinstance(wrapper, nn.Module) and "_orig_mod" in wrapper._modules:  # torch.compile's
        return unwrap(wrapper._orig_mod)
    if isinstance(wrapper, Pipeline):
        return _pipeline(wrapper)
    if is_sentence_encoder(wrapper):
        return _sentence_encoder(wrapper)
    holds_both = hasattr(wrapper, "model") and hasattr(wrapper, "tokenizer")
    if holds_both and hasattr(wrapper, "activation_fn"):  # sentence-transformers' CrossEncoder
        return _cross_encoder(wrapper)
    if not holds_both or hasattr(wrapper, "get_input_embeddings"):
        return Unwrapped(wrapper)
    if callable(wrapper) or hasattr(wrapper, "predict"):
        raise InputError(f"A {name} may do more than its model does. Pass its `.model` if not. Or: {REMEDY}")
    return Unwrapped(wrapper.model, wrapper.tokenizer)


def _head_of(activation: str, outputs: int, owner: str) -> str:
    if activation.lower() not in _HEADS:
        raise InputError(f"{owner} ends in a {activation}, which is no known head. {REMEDY}")
    head = _HEADS[activation.lower()]
    return "softmax" if head == "identity" and outputs > 1 else head  # several are the logits of classes


def _refuse_prompt(prompts: Any, default: str | None, owner: str) -> None:
    if prompt := (prompts or {}).get(default):
        raise InputError(
            f"{owner} puts the prompt {prompt!r:.60} before each pair, which would be lost. Give its "
            "`predict` as the model, with score=True."
        )


def _refuse_chat_template(modalities: Any, owner: str) -> None:
    """Refuse a CrossEncoder that gives each pair to its model as messages."""
    if "message" in (modalities or ()):
        raise InputError(
            f"{owner} puts each pair into its chat template, which would be lost. Give its `predict` as the "
            "model, with score=True."
        )


def _cross_encoder(wrapper: Any) -> Unwrapped:
    import torch

    def compare(pairs: Sequence[Segments], logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(pairs[0]) < 2 or not hasattr(wrapper, "predict"):
            return logits, logits
        with in_evaluation(wrapper if isinstance(wrapper, torch.nn.Module) else wrapper.model):
            theirs = np.array(wrapper.predict(list(pairs))).reshape(len(pairs), -1)
        return theirs, wrapper.activation_fn(torch.tensor(logits[:, -theirs.shape[1] :])).numpy()

    name, config = type(wrapper).__name__, wrapper.model.config
    _refuse_prompt(
        getattr(wrapper, "prompts", None), getattr(wrapper, "default_prompt_name", None), f"This {name}"
    )
    _refuse_chat_template(getattr(wrapper, "modalities", None), f"This {name}")
    head = _head_of(type(wrapper.activation_fn).__name__, config.num_labels, f"This {name}")
    limit = getattr(wrapper, "max_seq_length", None) or getattr(wrapper, "max_length", None)
    return Unwrapped(wrapper.model, wrapper.tokenizer, {"max_length": limit}, head, name, compare=compare)


def _sentence_encoder(wrapper: Any) -> Unwrapped:
    def compare(texts: Sequence[Segments], logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with in_evaluation(wrapper):
            return sentence_encoders.own_similarities(wrapper, texts), logits

    for_backend = {"parts": sentence_encoders.parts_of(wrapper)}
    options = {"max_length": wrapper.max_seq_length}
    name = type(wrapper).__name__
    return Unwrapped(wrapper[0].auto_model, wrapper.tokenizer, options, None, name, for_backend, compare)


def as_saved(folder: Path, model: Any) -> Unwrapped:
    """With what sentence-transformers stores of a CrossEncoder, in the model's folder."""
    from tokentilt.models.loading import refusing_damage

    files = [folder / name for name in CROSS_ENCODER_FILES]
    with refusing_damage(folder, "model"):
        stored: list[Any] = [json.loads(file.read_bytes()) if file.is_file() else {} for file in files]
    settings, modules, reading = stored
    if settings.get("model_type") != "CrossEncoder":
        return Unwrapped(model)
    owner = f"The CrossEncoder in {folder}"
    _refuse_prompt(settings.get("prompts"), settings.get("default_prompt_name"), owner)
    _refuse_chat_template(reading.get("modality_config"), owner)
    if len(modules) > 1:
        raise InputError(
            f"{owner} has modules after its model, which would be lost. Load it with sentence-transformers, "
            "and give its `predict` as the model, with score=True."
        )
    activation = (settings.get("activation_fn") or "").rpartition(".")[2]
    head = _head_of(activation, model.config.num_labels, owner) if activation else None
    return Unwrapped(model, options={"max_length": reading.get("max_seq_length")}, head=head)


@contextmanager
def in_evaluation(model: Any) -> Iterator[None]:
    """Within this block, a model has no dropout. It then gets its modes back."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        for module, _ in modes:
            module.training = False
        yield
    finally:
        for module, mode in modes:
            module.training = mode


def _compare_pipeline(
    pipeline: Any, texts: Sequence[Segments], logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """It gives its logits by size."""
    inputs = [dict(zip(("text", "text_pair"), segments, strict=False)) for segments in texts]
    with in_evaluation(pipeline.model):
        answers = pipeline(inputs, top_k=None, function_to_apply="none", batch_size=1)
    theirs = np.sort([[one["score"] for one in answer] for answer in answers])
    return theirs, np.sort(logits[:, -theirs.shape[1] :])


def _aggregation(settings: dict[str, Any]) -> str | None:
    """Return how a pipeline joins tokens into entities, or None if it does not."""
    strategy = getattr(settings.get("aggregation_strategy"), "value", "none")
    if strategy == "average":
        raise InputError("The aggregation_strategy 'average' is not supported. Choose first, max or simple.")
    return None if strategy == "none" else strategy


def _pipeline(pipeline: Any) -> Unwrapped:
    from transformers import (
        TextClassificationPipeline,
        TextGenerationPipeline,
        TokenClassificationPipeline,
        ZeroShotClassificationPipeline,
    )

    name, before, after = (
        type(pipeline).__name__,
        dict(pipeline._preprocess_params),
        pipeline._postprocess_params,
    )
    kinds = (
        TextClassificationPipeline,
        ZeroShotClassificationPipeline,
        TextGenerationPipeline,
        TokenClassificationPipeline,
    )
    kind = next((kind for kind in kinds if isinstance(pipeline, kind)), None)
    if kind is None:
        raise InputError(
            f"A {name} does not classify texts. Pass a text-classification pipeline, or its model."
        )
    for step in _STEPS:
        if getattr(getattr(pipeline, step), "__func__", None) is not getattr(kind, step):
            raise InputError(f"This {name} has a `{step}` of its own, which would be lost. {REMEDY}")
    options, head, compare = {}, None, None
    for_backend: dict[str, Any] = {}
    if kind is ZeroShotClassificationPipeline:
        options = {
            "hypothesis": before.pop("hypothesis_template", "This example is {}."),
            "classes": before.pop("candidate_labels", None),
            "multi_label": after.get("multi_label"),
        }
    elif kind is TextClassificationPipeline:
        options = {"max_length": before.pop("max_length", None)}
        head = _HEADS[after["function_to_apply"].value] if "function_to_apply" in after else None
        compare = partial(_compare_pipeline, pipeline)
    elif kind is TokenClassificationPipeline:
        for_backend = {"aggregation": _aggregation(after), "ignored": after.get("ignore_labels")}
        before = {name: value for name, value in before.items() if value}
    else:
        generation = getattr(pipeline, "_generate_kwargs", {}) | pipeline._forward_params
        for_backend = {"generation": sorted(set(generation) - _NOT_OF_GREEDY_ANSWERS)}
        before = {"prefix": before["prefix"]} if before.get("prefix") else {}
    if lost := sorted(set(before) - _HARMLESS):
        raise InputError(f"This {name} sets `{lost[0]}`, which would be lost. {REMEDY}")
    return Unwrapped(pipeline.model, pipeline.tokenizer, options, head, name, for_backend, compare)
