"""Keeping what was measured about a model in memory, so that a later call need not try it again."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

Measurements = dict[Hashable, Any]  # by name

_BY_MODEL: WeakKeyDictionary[nn.Module, dict[Hashable, Measurements]] = WeakKeyDictionary()


def measurements_of(model: Any, question: Hashable) -> Measurements:
    """Return what earlier calls measured for this question. The caller adds its own measurements to it.

    It is empty if the model's modules, hooks or config have changed since. No weight is kept between calls,
    so each call explains the weights as they then are.
    """
    modules = tuple(_module_state(module) for module in model.modules())
    shapes = tuple((weight.shape, weight.dtype) for weight in model.parameters())
    key = (question, modules, shapes, repr(vars(model.config)))
    return _BY_MODEL.setdefault(model, {}).setdefault(key, {})


def _module_state(module: nn.Module) -> Hashable:
    """Return all of a module that can change what it computes, but for its weights."""
    attributes = [(name, _comparable(value)) for name, value in vars(module).items() if name != "training"]
    return (type(module), *module._forward_hooks, *module._forward_pre_hooks, *attributes)


def _comparable(value: Any) -> Hashable:
    """Return a number or string as it is, the identity of a function, and False for anything else."""
    if isinstance(value, bool | int | float | str):
        return value
    return id(value) if callable(value) else False
