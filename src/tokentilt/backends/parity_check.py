"""Checks that the outputs which we explain match the user's own call, wherever their object has one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.progress import warn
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
    """Check that the class with the largest logit is the one that the model's own `predict` returns.

    They differ if the classes are in the wrong order, or if `predict` has a threshold or a calibration. A
    mismatch is an error if the model's own class order fits better. Otherwise it is only a warning if the
    user gave the class `names` (`are_named`), or if they chose the class to explain (`explains_prediction` is
    false) and some inputs do match.
    """
    if len(names) < 2:
        return
    predicted = functions.own_predictions(model, inputs) or []
    own_names = functions.own_classes(model) or []
    # `predict` may return the user's class names or the model's own. With neither, we cannot compare.
    predict_names = next((candidate for candidate in (names, own_names) if {*predicted} <= {*candidate}), [])
    if not predicted or len(predict_names) != len(names):
        return
    differing = _mismatched_rows(predicted, predict_names, logits)
    if not differing:
        return

    first = differing[0]
    clash = (
        f"For {inputs[first]!r:.60}, the `predict` of {functions.name_of(model)} says "
        f"{predicted[first]!r}, and the largest output is that of {names[logits[first].argmax()]!r}."
    )
    is_reordered = sorted(own_names) == sorted(predict_names)
    if is_reordered and len(_mismatched_rows(predicted, own_names, logits)) < len(differing):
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
    warn(
        f"{clash} The class with the largest output counts as predicted. Check the order of `classes`; if "
        "`predict` has a threshold of its own, name the class to explain as `target`."
    )


def _mismatched_rows(predicted: list[str], names: list[str], logits: np.ndarray) -> list[int]:
    """Return the indices of the rows whose `predicted` class does not have the largest logit."""
    return [row for row, name in enumerate(predicted) if logits[row, names.index(name)] < logits[row].max()]


def check_against_wrapper(
    wrapper: Unwrapped, documents: Sequence[Document], logits: np.ndarray, precision: str
) -> None:
    """Raise an error if a wrapper, such as a pipeline, gives other outputs than its bare network.

    `logits` are the bare network's, for `documents`. The tolerance is wider in half precision.
    """
    assert wrapper.compare is not None
    # Both on the wrapper's scale.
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
