"""Keeping what was measured about a model in memory, so that a later call need not try it again."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

Measurements = dict[Hashable, Any]  # by name

_BY_MODEL: WeakKeyDictionary[nn.Module, dict[Hashable, Measurements]] = WeakKeyDictionary()


def measurements_of(model: Any, question: Hashable) -> Measurements:
    """Return the dictionary that caches test results for a model, such as its route. Callers add to it.

    There is one for each `question`: any hashable value that tells apart the ways of asking a model, such
    as its prompt. A change to the model's modules, hooks or config gives a new, empty one. A change to the
    values of its weights does not, so callers store nothing that depends on those.
    """
    modules = tuple(_module_state(module) for module in model.modules())
    shapes = tuple((weight.shape, weight.dtype) for weight in model.parameters())
    key = (question, modules, shapes, repr(vars(model.config)))
    return _BY_MODEL.setdefault(model, {}).setdefault(key, {})


def _module_state(module: nn.Module) -> Hashable:
    """Return a hashable snapshot of a module's type, hooks and attributes, to detect later changes.

    Weights and the training flag are left out.
    """
    attributes = [(name, _comparable(value)) for name, value in vars(module).items() if name != "training"]
    return (type(module), *module._forward_hooks, *module._forward_pre_hooks, *attributes)


def _comparable(value: Any) -> Hashable:
    """Return a hashable form of a value: a number or string itself, a callable's id, or else False."""
    if isinstance(value, bool | int | float | str):
        return value
    return id(value) if callable(value) else False
