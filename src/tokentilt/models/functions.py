"""Finding a model that is a plain function, or an object with `predict_proba`."""

import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tokentilt.core.errors import InputError

_REFERENCE = re.compile(r"(.+\.py)(?::(\w+))?")


def file_of(model: str) -> Path | None:
    """The file of `file.py:name`; None for a Hub id or a folder."""
    match = _REFERENCE.fullmatch(model)
    if match is None or Path(model).is_dir() or not (match[2] or Path(model).is_file()):
        return None
    if not match[2]:
        raise InputError(f"{model} is a Python file. Name the function in it, as in {model}:predict.")
    return Path(match[1]).expanduser()


def predictor(model: Any) -> Callable[[list[Any]], Any] | None:
    """What to call with a list of texts. None for a neural network or a pipeline, which we look into."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba
    if hasattr(model, "decision_function") and not callable(model):
        raise InputError(
            f"This {name_of(model)} has no predict_proba. Pass its `decision_function`, with score=True."
        )
    libraries = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return model if callable(model) and not libraries & {"torch", "transformers"} else None


def _owner(model: Any) -> Any:
    """The object itself, also where one of its methods is given."""
    return model.__self__ if inspect.ismethod(model) else model


def own_classes(model: Any) -> list[str] | None:
    """scikit-learn's `classes_`, or SetFit's `labels`, which only name the numbers that its head learned."""
    owner = _owner(model)
    if not (hasattr(owner, "predict_proba") or hasattr(owner, "decision_function")):
        return None
    if (names := getattr(owner, "classes_", None)) is None:
        names = getattr(owner, "labels", None)
        learned = getattr(getattr(owner, "model_head", None), "classes_", None)
        if learned is not None:
            labels = dict(enumerate([] if names is None else names))
            names = [labels.get(one, one) for one in learned]
    return None if names is None else [str(name) for name in names]


def own_predictions(model: Any, inputs: list[Any]) -> list[str] | None:
    """The class that the object's own `predict` gives each text, if it has one that gives classes."""
    owner = _owner(model)
    if own_classes(model) is None or not hasattr(owner, "predict"):
        return None
    try:
        predicted = np.array(owner.predict(inputs))
    except Exception:  # it may take other arguments, and is then no witness
        return None
    return [str(name) for name in predicted] if predicted.shape == (len(inputs),) else None


def name_of(model: Any) -> str:
    return str(getattr(model, "__name__", type(model).__name__))


def source_of(model: Any) -> str:
    """The code of a function or of an object's class, where Python still has it."""
    try:
        return inspect.getsource(model if inspect.isroutine(model) else type(model))
    except (OSError, TypeError):
        return name_of(model)
