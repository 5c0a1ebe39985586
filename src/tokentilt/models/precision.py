"""Which precision a network runs in, and how to see the rounding of a half-precision one."""

from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from tokentilt.core.errors import InputError
from tokentilt.models.sizes import LARGE

HALF = (torch.float16, torch.bfloat16)
JITTERS = 3  # copies of a model, which each round in another way
_JITTERED_SHARE = 0.25  # of an embedding's dimensions


def can_generate(model: Any) -> bool:
    """Return whether a network is a language model."""
    return hasattr(model, "can_generate") and bool(model.can_generate())


def is_large(model: nn.Module) -> bool:
    """Return whether a model has too many weights to be given a second copy of them."""
    return sum(weight.numel() for weight in model.parameters()) > LARGE


def is_spread(model: nn.Module) -> bool:
    """Return whether accelerate has put a model on several devices, or has offloaded some of it."""
    places = {weight.device for weight in model.parameters()}
    has_hooks = any("_hf_hook" in vars(layer) for layer in model.modules())
    return has_hooks and (len(places) > 1 or torch.device("meta") in places)


def input_device(model: Any) -> torch.device:
    """Return the device to which a model's inputs are sent."""
    if not is_spread(model):
        return torch.device(model.device)
    hooks = (vars(layer).get("_hf_hook") for layer in chain([model.get_input_embeddings()], model.modules()))
    devices = (getattr(hook, "execution_device", None) for hook in hooks)
    return torch.device(next((device for device in devices if device is not None), "cpu"))


def runs_as_loaded(model: Any, precision: str | None) -> bool:
    """Return whether a model keeps its own precision. `precision` is the one that the user asks for, if any.

    Only a small model that is no language model is converted to float32 unasked.
    """
    if not is_spread(model):
        return precision is None and (can_generate(model) or is_large(model))
    if precision and model.dtype != (torch.bfloat16 if precision == "bfloat16" else torch.float32):
        raise InputError(
            f"This model is spread over devices or offloaded, so it cannot be converted to {precision}. "
            "Load it in that precision, or remove `precision`."
        )
    return True


def add_jitter(model: nn.Module, seed: int) -> None:
    """Move some dimensions of a model's embeddings by their last bit.

    That is no more than one rounding does, and makes all later layers round differently. So the change in
    the outputs shows how much of them is rounding error.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):
            layer.register_forward_hook(partial(_jittered, seed))


def _jittered(seed: int, _layer: nn.Module, _inputs: Any, embedded: Tensor) -> Tensor:
    draws = torch.rand(embedded.shape[-1], generator=torch.Generator().manual_seed(seed))
    steps = (draws < _JITTERED_SHARE / 2).float() - (draws > 1 - _JITTERED_SHARE / 2).float()
    factors = 1 + steps.to(embedded.device) * torch.finfo(embedded.dtype).eps / 2
    return (embedded * factors).to(embedded.dtype)
