"""An adapter's folder, loaded onto its base model through peft."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from tokentilt.core.errors import InputError
from tokentilt.models.hub import ADAPTER_CONFIG, has_tokenizer, read_json
from tokentilt.models.loading import load_model, load_tokenizer, refuse_other_task, refusing_damage
from tokentilt.models.quieting import quiet

_HEADS = ("classifier", "classifier.out_proj", "classification_head.out_proj", "score")
_HEAD_SETTINGS = ("id2label", "problem_type")


def is_for_generation(folder: Path) -> bool:
    return read_json(folder / ADAPTER_CONFIG).get("task_type") in ("CAUSAL_LM", "SEQ_2_SEQ_LM")


def load_adapted(folder: Path, base: Path, seed: int, **options: Any) -> tuple[Any, list[str]]:
    """The adapted model, and the weights that neither the base nor the adapter has."""
    try:
        import peft
    except ImportError:
        raise InputError(f"{folder} is an adapter, which needs peft. Run `pip install peft`.") from None
    refuse_other_task(read_json(folder / ADAPTER_CONFIG).get("task_type") or "", f"The adapter in {folder}")
    with refusing_damage(folder, "adapter"):
        shapes = _shapes(folder)
    head = {} if options.get("generates") else _head_settings(folder, shapes)
    model, missing = load_model(base, seed, **options, **head)
    missing = [
        name for name in missing if not {f"base_model.model.{name}", f"base_model.{name}"} & set(shapes)
    ]
    if not missing:  # the adapter brings the head, so this is no class that was made up at loading
        model.config.architectures = [type(model).__name__]
    with quiet(), refusing_damage(folder, "adapter"), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        if rows := _changed_vocabulary(folder, model, shapes, options.get("trust_remote_code", False)):
            model.resize_token_embeddings(rows, mean_resizing=False)
        model = peft.PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
        if _can_merge(model):
            model = model.merge_and_unload()
    return model, missing


def _changed_vocabulary(folder: Path, model: Any, shapes: dict[str, list[int]], trust: bool) -> int | None:
    """The rows of embeddings that the adapter was trained with, where its base has another number."""
    embeddings = model.get_input_embeddings()
    name = next(name for name, module in model.named_modules() if module is embeddings)
    stored = (shapes.get(f"base_model.model.{name}{part}.weight") for part in ("", ".base_layer"))
    rows = next((shape[0] for shape in stored if shape), None)
    if rows is None and has_tokenizer(folder):
        rows = max(len(load_tokenizer(folder, trust)), len(embeddings.weight))
    return None if rows == len(embeddings.weight) else rows


def _can_merge(model: Any) -> bool:
    """Merging is faster, but must leave the function as it is.

    Half precision would round a small update away, and a tied weight would get it in all its places.
    """
    settings = model.active_peft_config
    if settings.peft_type != "LORA" or getattr(settings, "alora_invocation_tokens", None):
        return False
    uses = Counter(weight.data_ptr() for _, weight in model.named_parameters(remove_duplicate=False))
    adapted = (module.get_base_layer() for module in model.modules() if hasattr(module, "get_base_layer"))
    is_tied = any(uses[weight.data_ptr()] > 1 for layer in adapted for weight in layer.parameters())
    return bool(model.dtype.itemsize >= 4) and not is_tied


def _shapes(folder: Path) -> dict[str, list[int]]:
    file = folder / "adapter_model.safetensors"
    if not file.is_file():
        weights = torch.load(folder / "adapter_model.bin", map_location="meta", weights_only=True)
        return {name: list(weight.shape) for name, weight in weights.items()}
    with safe_open(file, "np") as weights:
        return {name: weights.get_slice(name).get_shape() for name in weights.keys()}  # noqa: SIM118


def _head_settings(folder: Path, shapes: dict[str, list[int]]) -> dict[str, Any]:
    """peft stores no class names. They come from a config.json beside it; their number from its head."""
    if (folder / "config.json").is_file():
        config = read_json(folder / "config.json")
        settings = {key: config[key] for key in _HEAD_SETTINGS if config.get(key)}
        if "id2label" in settings:
            names = {int(index): name for index, name in settings["id2label"].items()}
            return settings | {"id2label": names, "ignore_mismatched_sizes": True}
    weights = (f"base_model.{level}{head}.weight" for head in _HEADS for level in ("model.", ""))
    width = next((shapes[name][0] for name in weights if name in shapes), None)
    return {} if width is None else {"num_labels": width, "ignore_mismatched_sizes": True}
