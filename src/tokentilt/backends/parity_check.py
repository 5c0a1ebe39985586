"""Checks that the outputs which we explain match the user's own call, wherever their object has one."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.models import functions
from tokentilt.models.wrappers import REMEDY, Unwrapped

_ROUNDING_IN_FLOAT32 = 1e-3
_ROUNDING_IN_HALF_PRECISION = 0.05


def check_against_predict(
    model: Any,
    inputs: list[Any],
    logits: np.ndarray,
    names: list[str],
    are_named: bool,
    explains_prediction: bool,
) -> None:
    """Check that the class with the largest logit is the one that the object's own `predict` gives.

    They differ if the classes are in the wrong order, or if `predict` has a threshold or a calibration.
    `are_named` says that the user gave the `names`, and so accepts a difference of the second kind.
    """
    if len(names) < 2:
        return
    said = functions.own_predictions(model, inputs) or []
    own_names = functions.own_classes(model) or []
    by_name = next((one for one in (names, own_names) if {*said} <= {*one}), [])
    if not said or len(by_name) != len(names):
        return
    differing = _differing(said, by_name, logits)
    if not differing:
        return

    first = differing[0]
    clash = (
        f"For {inputs[first]!r:.60}, the `predict` of {functions.name_of(model)} says "
        f"{said[first]!r}, and the largest output is that of {names[logits[first].argmax()]!r}."
    )
    is_reordered = sorted(own_names) == sorted(by_name)
    if is_reordered and len(_differing(said, own_names, logits)) < len(differing):
        raise InputError(
            f"{clash} Its outputs are in the order {', '.join(own_names):.80}. List --classes (`classes` in "
            "a study or in Python) in that order, or leave them out."
        )
    if not are_named and (explains_prediction or len(differing) == len(inputs)):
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


def check_against_wrapper(
    wrapper: Unwrapped, documents: Sequence[Document], logits: np.ndarray, precision: str
) -> None:
    """Check that a pipeline or another wrapper gives the outputs that the network within it gives."""
    assert wrapper.compare is not None
    theirs, ours = wrapper.compare([document.segments for document in documents], logits)
    in_float32 = precision == "float32" and wrapper.model.dtype.itemsize >= 4
    rounding = _ROUNDING_IN_FLOAT32 if in_float32 else _ROUNDING_IN_HALF_PRECISION
    gaps = np.abs(theirs - ours)
    if gaps.size and gaps.max() > rounding * max(1, np.abs(theirs).max()):
        place = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"This {wrapper.name} does more than its model does: for your first texts it gives "
            f"{theirs[place]:.4g}, where its model alone gives {ours[place]:.4g}. {REMEDY}"
        )
