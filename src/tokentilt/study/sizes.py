"""How many weights a study's model has: by its files once they are there, and until then by its name."""

import json
import re
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tokentilt.config.models import BiLSTM, Function, Served
from tokentilt.store.files import if_sound, read_record
from tokentilt.study.plan import Plan


class Size(NamedTuple):
    weights: float
    active: float  # the weights that each token passes through: all but the embeddings


_KNOWN = {  # by a part of the checkpoint's name
    "l-2_h-128": Size(4.4e6, 0.4e6),
    "modernbert-base": Size(150e6, 110e6),
    "distil": Size(67e6, 43e6),
    "roberta-base": Size(125e6, 85e6),
    "large": Size(360e6, 310e6),
    "": Size(110e6, 85e6),
}
_COUNT_IN_A_NAME = re.compile(r"(?<![a-z\d.])(?:(\d+)x)?(\d+(?:\.\d+)?)([bm])(?![a-z\d])")  # 7B, 8x7B, 135M


def model_size(plan: Plan, model: str) -> Size:
    spec = plan.model(model)
    if isinstance(spec, BiLSTM):
        active = 8 * spec.hidden_size * (spec.embedding_size + spec.hidden_size)
        return Size(active + 40_000 * spec.embedding_size, active)
    if isinstance(spec, Function | Served):  # nothing is known of it, and a job that times out is resumed
        return _KNOWN["l-2_h-128"]
    file = plan.checkpoint_file(model)
    downloaded = if_sound(read_record, plan.study.results / file) if file else None
    return _of_checkpoint(str(downloaded["folder"] if downloaded else spec.checkpoint), str(spec.checkpoint))


@cache
def _of_checkpoint(source: str, name: str) -> Size:
    """An adapter is as large as its base. The job itself says what is wrong with a folder."""
    folder = Path(source)
    try:
        if (adapter := folder / "adapter_config.json").is_file():
            base = str(json.loads(adapter.read_bytes())["base_model_name_or_path"])
            return _by_name(base) if Path(base) == folder else _of_checkpoint(base, base)
        return _by_config(json.loads((folder / "config.json").read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):
        return _by_name(name)


def _by_name(name: str) -> Size:
    if counts := _COUNT_IN_A_NAME.findall(name.lower()):
        weights = max(
            int(experts or 1) * float(n) * {"b": 1e9, "m": 1e6}[unit] for experts, n, unit in counts
        )
        return Size(weights, 0.9 * weights)
    return next(size for part, size in _KNOWN.items() if part in name.lower())


def _by_config(config: dict[str, Any]) -> Size:
    config = config | config.get("text_config", {})

    def first(*keys: str) -> Any:
        return next((config[key] for key in keys if config.get(key)), None)

    width = first("hidden_size", "dim", "n_embd", "d_model")
    depth = first("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers")
    inner = first("moe_intermediate_size", "intermediate_size", "hidden_dim", "d_ff", "ffn_dim") or 4 * width
    experts = first("num_local_experts", "num_experts", "n_routed_experts") or 1
    is_gated = first("hidden_act", "hidden_activation") in ("silu", "gelu_pytorch_tanh") or first(
        "is_gated_act"
    )
    # Grouped attention has fewer keys and values than queries.
    shared = (first("num_key_value_heads") or 0) / (first("num_attention_heads") or 1) or 1
    attention, feed_forward = 2 * (1 + shared) * width**2, (3 if is_gated else 2) * width * inner * experts
    active = depth * (attention + feed_forward)
    if config.get("is_encoder_decoder"):  # a decoder's layer attends twice
        active = 2 * active + depth * attention
    tables = 2 if config.get("tie_word_embeddings") is False else 1
    return Size(active + tables * config["vocab_size"] * width, active)
