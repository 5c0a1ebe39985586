"""Whether a classifier's head was ever trained. Only evidence fails a model; a guess is a warning."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from tokentilt.core.errors import InputError
from tokentilt.core.progress import warn


def check_trained(model: Any, missing: Sequence[str], allow_untrained: bool) -> bool:
    """Return whether the head is known to be random. Refuse such a head unless it is allowed, and warn of it.

    `missing` are the weights that the checkpoint lacked. A head that only looks new gets a warning.
    """
    evidence = f"the checkpoint has no {missing[0]}" if missing else _added_at_loading(model)
    if evidence and not allow_untrained:
        raise InputError(
            f"The classification head is untrained: {evidence}. Its explanations would mean nothing. Use a "
            "fine-tuned classifier, or for a model of embeddings give --task similarity (`task` in Python). "
            "To explain random weights, pass --allow-untrained (`allow_untrained` in Python)."
        )
    if evidence:
        warn(
            f"The classification head is untrained: {evidence}, so these are explanations of random weights."
        )
    elif looks_new(model):
        warn(
            "The classification head looks untrained: its weights are spread as new ones are. "
            "If it was never fine-tuned, these are explanations of random weights."
        )
    return bool(evidence)


def _added_at_loading(model: Any) -> str | None:
    """Return the evidence that a loaded model's head was added to its checkpoint and never trained, if any.

    Only a bias can show that, since any training moves it from zero.
    """
    saved_as = model.config.architectures or ()
    had_head = any(name.endswith(("ForSequenceClassification", type(model).__name__)) for name in saved_as)
    was_added = getattr(model, "name_or_path", "") and not had_head
    if was_added and looks_new(model) and _linear_layers(model)[-1].bias is not None:
        return f"{model.name_or_path} was saved without it, and its bias is still zero"
    return None


def _linear_layers(model: Any) -> list[nn.Linear]:
    return [layer for layer in model.modules() if isinstance(layer, nn.Linear)]


def looks_new(model: Any) -> bool:
    """Return whether the weights of the head are spread as newly drawn ones are."""
    layers = _linear_layers(model)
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
