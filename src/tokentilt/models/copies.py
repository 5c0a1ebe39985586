"""Copies of a model that share its weights, so that the caller's model is never changed."""

import copy
import pickle
from collections import OrderedDict
from collections.abc import Collection
from itertools import chain
from typing import Any

import torch
from torch import nn

from tokentilt.core.errors import InputError, first_line
from tokentilt.models import fast_paths
from tokentilt.models.precision import HALF, is_spread

_IMMUTABLE = (bool, int, float, str, type(None))
# accelerate replaces `forward`, for mixed precision or to move inputs, and keeps the plain one here.
_UNWRAPPED_FORWARDS = ("_original_forward", "_old_forward")


def frozen_copy(model: Any, device: torch.device | None = None) -> Any:
    """Return a copy in evaluation mode that computes as the model does, on `device` or else where it is."""
    return _copy(model, device, widened=())


def float32_copy(model: Any, device: torch.device, keep_half: bool = False) -> Any:
    """Return a copy in evaluation mode that computes in float32.

    With `keep_half`, large matrices that are stored in half precision stay so, and take no new memory.
    """
    half = {id(layer.weight) for layer in model.modules() if keep_half and _can_stay_half(layer)}
    # A layer applies the scales of 8-bit weights only while they have 8 bits.
    floats = {
        id(tensor)
        for tensor in chain(model.parameters(), model.buffers())
        if tensor.is_floating_point() and tensor.element_size() > 1
    }
    clone = _copy(model, device, widened=floats - half)
    if half:
        _compute_in_float32(clone)
    if "flash" in str(getattr(clone.config, "_attn_implementation", "")):  # which takes no float32
        clone.set_attn_implementation("sdpa" if clone._supports_sdpa else "eager")
    return clone


def _copy(model: Any, device: torch.device | None, widened: Collection[int]) -> Any:
    """Return a frozen copy, in which the tensors with the ids `widened` are converted to float32."""
    modules = list(model.modules())
    keeps_hooks = is_spread(model)  # accelerate's hooks then bring each layer its inputs and weights
    copies: dict[int, Any] = {}  # deepcopy's memo
    for tensor in chain(model.parameters(), model.buffers()):
        if tensor.is_meta and not keeps_hooks:
            raise InputError(
                "Some of this model's weights were never loaded. Load it with `from_pretrained`."
            )
        copies[id(tensor)] = _frozen(tensor, None if keeps_hooks else device, id(tensor) in widened)
    for own in map(vars, modules):
        if keeps_hooks and "_hf_hook" in own:
            copies[id(own["_hf_hook"])] = own["_hf_hook"]  # it holds the offloaded weights
        elif own.keys() & _UNWRAPPED_FORWARDS:
            copies |= {id(own.get(name)): None for name in ("forward", "_hf_hook")}
    try:
        clone = _deep_copy(modules, copies)
    except (TypeError, RuntimeError, pickle.PicklingError) as error:
        raise InputError(
            f"This {type(model).__name__} cannot be copied ({first_line(error)}), and your own is never "
            "changed. Save it and pass its folder, or wrap it in a function."
        ) from None
    _undo_accelerators(clone)
    clone.eval()
    for layer in clone.modules():
        if isinstance(layer, nn.LSTM):
            layer.flatten_parameters()
    return clone


def _deep_copy(modules: list[nn.Module], copies: dict[int, Any]) -> Any:
    """`deepcopy` of the first module. Most of a module is flags and empty tables, on which that is slow."""
    ordinary = [layer for layer in modules if _copied_as_usual(type(layer))]
    copies |= {id(layer): object.__new__(type(layer)) for layer in ordinary}
    for layer in reversed(ordinary):  # children first
        state = vars(copies[id(layer)])
        for name, value in layer.__getstate__().items():
            if type(value) in (dict, OrderedDict, set) and not value:
                # A hook's handle may refer to this table, and must then find the same copy.
                state[name] = copies.setdefault(id(value), value.copy())
            else:
                state[name] = value if type(value) in _IMMUTABLE else copy.deepcopy(value, copies)
    return copy.deepcopy(modules[0], copies)


def _copied_as_usual(kind: type) -> bool:
    steps = ("__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")
    return all(getattr(kind, step, None) is getattr(nn.Module, step, None) for step in steps)


def _can_stay_half(layer: Any) -> bool:
    return (
        fast_paths.is_large_product(layer) or isinstance(layer, nn.Embedding)
    ) and layer.weight.dtype in HALF


def _frozen(tensor: Any, device: torch.device | None, widen: bool) -> Any:
    if nn.Parameter in type(tensor).__mro__[1:]:  # a quantiser's: its attributes say how to read its bytes
        shared = tensor.data.as_subclass(type(tensor))
        vars(shared).update(vars(tensor))
        return shared
    view = tensor.detach().to(device, torch.float32 if widen else None)
    view = view.clone() if view.is_inference() else view  # autograd refuses those made in inference mode
    return nn.Parameter(view, False) if isinstance(tensor, nn.Parameter) else view


def _undo_accelerators(clone: Any) -> None:
    for layer in clone.modules():
        own = vars(layer)
        if own.keys() & _UNWRAPPED_FORWARDS and own.get("_hf_hook") is None:
            plain = [own.pop(name) for name in _UNWRAPPED_FORWARDS if name in own][-1]
            own.pop("_hf_hook", None)
            own["forward"] = plain
    for layer in clone.modules():
        # Hub kernels may lack a backward pass, and are downloaded again when the mode changes.
        if vars(layer).get("_use_kernels") and hasattr(layer, "reset_kernels"):
            layer.reset_kernels()


def _compute_in_float32(clone: Any) -> None:
    for layer in fast_paths.large_layers(clone):
        if layer.weight.dtype in HALF:
            layer.__class__ = fast_paths.WideningLinear
    for layer in clone.modules():
        if isinstance(layer, nn.Embedding) and _widened not in layer._forward_hooks.values():
            layer.register_forward_hook(_widened)


def _widened(_: nn.Module, __: Any, output: torch.Tensor) -> torch.Tensor:
    return output.float()


def quantiser(model: Any) -> str | None:
    """Return the library or the format that has quantised some of the model's layers, if any has."""
    homes = {type(part).__module__ for part in chain(model.modules(), model.parameters())}
    if any(weight.is_floating_point() and weight.element_size() == 1 for weight in model.parameters()):
        return "FP8"
    libraries = ("torch.ao", "torchao", "bitsandbytes")
    return next((name for name in libraries if any(home.startswith(f"{name}.") for home in homes)), None)
