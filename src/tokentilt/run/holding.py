"""Holding what we explain to the user's own call, on the first texts, wherever their object has one."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.models import functions
from tokentilt.models.wrappers import REMEDY, Unwrapped

_ROUNDING = {True: 1e-3, False: 0.05}  # by whether both sides compute in float32


def hold_to_predict(model: Any, engine: Engine, texts: Sequence[Text], are_named: bool) -> None:
    """The columns' names must be those of the object's `predict`. `are_named`: the user chose them.

    A threshold of its own or a calibration also makes `predict` differ, but only for some texts.
    """
    encoded, names = [text for text in engine.encode(texts) if not text.truncated], engine.task.classes
    if len(names) < 2 or not encoded:
        return
    said = functions.own_predictions(model, [_as_input(text.source) for text in encoded]) or []
    by_name = next((one for one in (names, functions.own_classes(model) or []) if {*said} <= {*one}), [])
    if not said or len(by_name) != len(names):
        return
    differing = [
        (text, name, names[logits.argmax()])
        for text, name, logits in zip(encoded, said, engine.predict(encoded), strict=True)
        if logits[by_name.index(name)] < logits.max()
    ]
    for text, name, ours in differing[:1]:
        clash = (
            f"For {_as_input(text.source)!r:.60}, the `predict` of {functions.name_of(model)} says {name!r}, "
            f"and the largest output is that of {ours!r}."
        )
        if len(differing) == len(encoded) and not are_named:
            raise InputError(
                f"{clash} The outputs may be in another order than {', '.join(names):.80}. Name them in "
                "their order, with --classes (`classes` in a study or in Python)."
            )
        warnings.warn(
            f"{clash} The class with the largest output is explained. Check the order of `classes`; if "
            "`predict` has a threshold of its own, name the class to explain as `target`.",
            stacklevel=2,
        )


def hold_to_wrapper(inner: Unwrapped, engine: Engine, texts: Sequence[Text]) -> None:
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


def _as_input(text: Text) -> str | tuple[str, ...]:
    return text.segments if len(text.segments) == 2 else text.segments[0]
