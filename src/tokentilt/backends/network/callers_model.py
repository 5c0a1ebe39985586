"""Checking our copy of a network against the object that the caller holds."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tokentilt.core.errors import InputError
from tokentilt.models import precision
from tokentilt.models.wrappers import REMEDY, in_evaluation

# Shares of the largest logit.
_TOLERANCE = 1e-2  # the caller's process may multiply in TF32, or on another device
_TOLERANCE_IN_LOWER_PRECISION = 0.25  # a copy in float32 is meant to differ. This finds only another function


@torch.no_grad()
def difference_from(model: Any, copy: Any, arguments: dict[str, Tensor]) -> float | None:
    """Return how far a copy's logits lie from the caller's model's, and refuse more than rounding.

    Return None if the caller's model does not run where it is, as with a CUDA kernel on the CPU.
    """
    found = _logits(copy, arguments)
    try:
        with in_evaluation(model):
            expected = _logits(model, arguments)
    except (RuntimeError, ValueError, TypeError):
        return None
    difference = float((found - expected).nan_to_num().abs().max())
    is_rounded = model.dtype in precision.HALF or any(
        "_original_forward" in vars(one) for one in model.modules()
    )
    tolerance = _TOLERANCE_IN_LOWER_PRECISION if is_rounded else _TOLERANCE
    if difference > tolerance * max(1, float(expected.nan_to_num().abs().max())):
        raise InputError(
            f"Our copy of this {type(model).__name__} gives logits that lie {difference:.2g} from your "
            f"model's own, so its scores would be another model's. {REMEDY}"
        )
    return difference


def _logits(model: Any, arguments: dict[str, Tensor]) -> Tensor:
    """Call a model on its own device, and return its first output in float32 on the CPU."""
    device = precision.input_device(model)
    output = model(**{name: value.to(device) for name, value in arguments.items()})
    if isinstance(output, Mapping):
        output = output["logits"] if "logits" in output else next(iter(output.values()))
    logits = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
    return logits.float().cpu()  # type: ignore[no-any-return]
