"""Holding what we explain to the user's own call, on the first texts, wherever their object has one."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine
from tokentilt.models import functions
from tokentilt.models.wrappers import REMEDY, Unwrapped

_ROUNDING = {True: 1e-3, False: 0.05}  # by whether both sides compute in float32


def hold_to_predict(
    model: Any, engine: Engine, texts: Sequence[Document], are_named: bool, explains_prediction: bool
) -> None:
    """Check that the class with the largest output is the one that the object's own `predict` gives.

    They differ if the classes are in the wrong order, or if `predict` has a threshold or a calibration.
    `are_named` says that the user named the classes, and so accepts a difference of the second kind.
    """
    encoded = [text for text in engine.encode(texts) if not text.truncated]
    names = engine.task.classes
    if len(names) < 2 or not encoded:
        return
    said = functions.own_predictions(model, [_as_input(text.source) for text in encoded]) or []
    own_names = functions.own_classes(model) or []
    by_name = next((one for one in (names, own_names) if {*said} <= {*one}), [])
    if not said or len(by_name) != len(names):
        return
    logits = engine.predict(encoded)
    differing = _differing(said, by_name, logits)
    if not differing:
        return

    first = differing[0]
    clash = (
        f"For {_as_input(encoded[first].source)!r:.60}, the `predict` of {functions.name_of(model)} says "
        f"{said[first]!r}, and the largest output is that of {names[logits[first].argmax()]!r}."
    )
    is_reordered = sorted(own_names) == sorted(by_name)
    if is_reordered and len(_differing(said, own_names, logits)) < len(differing):
        raise InputError(
            f"{clash} Its outputs are in the order {', '.join(own_names):.80}. List --classes (`classes` in "
            "a study or in Python) in that order, or leave them out."
        )
    if not are_named and (explains_prediction or len(differing) == len(encoded)):
        raise InputError(
            f"{clash} The outputs may be in another order than {', '.join(names):.80}, or `predict` may have "
            "a threshold of its own. Name them in their order, with --classes (`classes` in a study or in "
            "Python). The class with the largest output then counts as predicted, and `target` names another."
        )
    warnings.warn(
        f"{clash} The class with the largest output counts as predicted. Check the order of `classes`; if "
        "`predict` has a threshold of its own, name the class to explain as `target`.",
        stacklevel=2,
    )


def _differing(said: list[str], names: list[str], logits: np.ndarray) -> list[int]:
    """Return the rows in which the class that `predict` said does not have the largest output."""
    return [row for row, name in enumerate(said) if logits[row, names.index(name)] < logits[row].max()]


def hold_to_wrapper(inner: Unwrapped, engine: Engine, texts: Sequence[Document]) -> None:
    """A text that is cut is left out, since the caller may have asked for another limit."""
    if inner.compare is None or not (encoded := [one for one in engine.encode(texts) if not one.truncated]):
        return
    theirs, ours = inner.compare([text.source.segments for text in encoded], engine.predict(encoded))
    is_exact = engine.task.settings()["precision"] == "float32" and inner.model.dtype.itemsize >= 4
    gaps = np.abs(theirs - ours)
    if gaps.size and gaps.max() > _ROUNDING[is_exact] * max(1, np.abs(theirs).max()):
        place = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"This {inner.name} does more than its model does: for your first texts it gives "
            f"{theirs[place]:.4g}, where its model alone gives {ours[place]:.4g}. {REMEDY}"
        )


def _as_input(text: Document) -> str | tuple[str, ...]:
    return text.segments if len(text.segments) == 2 else text.segments[0]
