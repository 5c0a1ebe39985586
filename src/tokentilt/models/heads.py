"""Whether a classifier's head was ever trained. Only evidence fails a model; a guess is a warning."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import nn


def warn_if_untrained(model: Any, missing: Sequence[str] = ()) -> bool:
    """True where the checkpoint lacked some weights, so that they are known to be random."""
    if missing:
        warnings.warn(
            f"The classification head looks untrained: the checkpoint has no {missing[0]}, so these are "
            "explanations of random weights. Use a fine-tuned checkpoint.",
            stacklevel=2,
        )
    elif looks_new(model):
        warnings.warn(
            "The classification head looks untrained: its weights are spread as new ones are. "
            "If it was never fine-tuned, these are explanations of random weights.",
            stacklevel=2,
        )
    return bool(missing)


def looks_new(model: Any) -> bool:
    """Return whether the weights of the head are spread as newly drawn ones are."""
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    if not layers or not layers[-1].weight.is_floating_point():
        return False
    head, config = layers[-1], model.config
    if head.bias is not None and head.bias.any():
        return False
    if _differs_from_its_base(model):
        return False
    # A head without a bias looks much the same after training, so it must also have been added at loading.
    own_classes = {type(layer).__name__ for layer in model.modules()}
    if head.bias is None and own_classes & set(config.architectures or own_classes):
        return False
    spread = getattr(config, "initializer_range", None) or getattr(config, "init_std", None)
    if not spread:
        return True
    standard_error = (2 * head.weight.numel()) ** -0.5
    return abs(float(head.weight.detach().float().std()) / spread - 1) < 4 * standard_error


def _differs_from_its_base(model: Any) -> bool:
    """peft keeps the base model's head beside the copy that it trains, or loads from an adapter."""
    return any(
        not own.equal(original)
        for wrapper in model.modules()
        if hasattr(wrapper, "original_module") and hasattr(wrapper, "modules_to_save")
        for copy in wrapper.modules_to_save.values()
        for own, original in zip(copy.parameters(), wrapper.original_module.parameters(), strict=False)
    )
