"""What a neural network can give to methods, found by trying it on the first text."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from operator import attrgetter
from typing import Any, Literal

import torch
from torch import Tensor, nn

from tokentilt.backends.base import NO_LAYERS, UNIFORM, Need
from tokentilt.backends.network.routes import agree
from tokentilt.core.errors import first_line
from tokentilt.models.batches import to_device
from tokentilt.models.copies import quantiser

Pooled = Literal["first", "last", "mean"]
_STOCK = ("torch.nn.", "transformers.", "tokentilt.")


def why_not(network: Any, need: Need) -> str | None:
    """The reason that is given when a method with this need is left out."""
    trial, failure = _TRIALS[need]
    try:
        return trial(network)
    except Exception as error:  # a model's code may raise anything
        return f"{failure} ({first_line(error)})"


def _reads(network: Any, layer: str) -> bool:
    """Whether embeddings decide the output: given those of other tokens, it must answer for those."""
    text, reverse = (network.batch([probe]) for probe in network.probes[:2])
    with torch.no_grad():
        return agree(
            network.logits(network.embed(reverse, layer), text, layer), network.logits(None, reverse)
        )


def _embeddings(network: Any) -> str | None:
    if network.route.takes_embeddings or _reads(network, "word"):
        return None
    return "this model reads its tokens through more than their embeddings"


def _embedding_block(network: Any) -> str | None:
    return None if _reads(network, "block") else "this model has no embedding block; use `layer: word`"


def _gradients(network: Any) -> str | None:
    if (library := quantiser(network.plain)) in ("torch.ao", "torchao"):
        return f"a model quantised by {library} gives no gradients"
    if reason := network.lacks("embeddings"):
        return reason
    stock = all(type(layer).__module__.startswith(_STOCK) for layer in network.plain.modules())
    if stock and network.architecture.gradients_tested:
        return None
    batch = network.batch(network.probes[:1])
    embedded = network.embed(batch).requires_grad_()
    (gradient,) = torch.autograd.grad(network.logits(embedded, batch)[0, -1], embedded)
    return None if gradient.any() else "no gradient reaches this model's embeddings"


def is_activation(layer: nn.Module) -> bool:
    stock = isinstance(layer, nn.GELU | nn.SiLU | nn.Tanh | nn.ReLU)
    return stock or type(layer).__module__ == "transformers.activations"


def _activations(network: Any, probes: list[int]) -> list[tuple[str, Tensor]]:
    """The name and the input of each activation that is called on a batch of these probes."""
    calls: list[tuple[str, Tensor]] = []
    batch = network.batch([network.probes[index] for index in probes])
    with ExitStack() as hooks, torch.no_grad():
        network.logits(None, batch)  # so that a prefix is cached before the hooks listen
        for name, layer in network.module.named_modules():
            if is_activation(layer):
                hook = layer.register_forward_pre_hook(
                    lambda _, inputs, name=name: calls.append((name, inputs[0]))
                )
                hooks.enter_context(hook)
        network.logits(network.embed(batch), batch)
    return calls


def activation_calls(network: Any) -> Counter[str]:
    """How often one pass calls each activation: more than once, where layers are shared."""
    return network.finding("calls", lambda: Counter(name for name, _ in _activations(network, [0])))


def inline_activation_ends(network: Any, model: Any) -> tuple[nn.Module, nn.Module] | None:
    """The modules on each side of the head's inline activation, if the head is the architecture's own."""
    inline = network.architecture.inline_activation
    for owner in model.modules():
        if type(owner).__module__.startswith("transformers."):
            with suppress(AttributeError):
                return attrgetter(inline.before, inline.after)(owner)
    return None


def _paired_activations(network: Any) -> str | None:
    """DeepLIFT runs texts and baselines as a batch's two halves, and compares them at each activation."""
    paired = network.can_batch and all(
        one.shape == other.shape and len(one) % 2 == 0 and _halves_swapped(one, other)
        for (_, one), (_, other) in zip(
            _activations(network, [0, 1]), _activations(network, [1, 0]), strict=True
        )
    )
    return None if paired else "this model's activations do not keep a text apart from its baseline"


def _halves_swapped(one: Tensor, other: Tensor) -> bool:
    apart = (one.roll(len(one) // 2, 0) - other).abs().max()
    return bool(apart <= 0.1 * (one - other).abs().max() + 1e-5)


def _attention(network: Any) -> str | None:
    if getattr(network.config, "uniform", False):
        return UNIFORM
    if getattr(network.config, "is_encoder_decoder", False) and not network.has_cross_attention:
        return "an encoder and a decoder have no one attention map"
    text = network.probes[0]
    keys = network.attention(network.batch([text])).shape[1]
    if keys != len(text):
        return "this model's attention covers other places than the text's tokens, such as virtual tokens"
    return None if network.pooled_token() else "it is unknown which tokens this model's head reads"


def _self_attention(network: Any) -> str | None:
    if not network.architecture.self_attention:
        return NO_LAYERS
    if reason := network.lacks("attention"):
        return reason
    _, keys, layers, queries = network.attention(network.batch(network.probes[:1])).shape
    whole = keys == queries and layers >= getattr(network.config, "num_hidden_layers", layers)
    return None if whole else "not all of this model's layers are self-attention over the text"


def pooled_token(network: Any, logits_of: Callable[[Any], Tensor]) -> Pooled | None:
    """The rows of the last layer that the gradient of a logit reaches."""
    if not network.architecture.self_attention:
        return "first"  # its one query
    if network.lacks("gradients"):
        return None
    batch = network.batch([network.probes[0 if len(network.probes[0]) > 1 else 2]])
    output = network.forward(
        network.embed(batch).requires_grad_(), batch, module=network.plain, output_hidden_states=True
    )
    (gradient,) = torch.autograd.grad(logits_of(output)[0, -1], output.hidden_states[-1], allow_unused=True)
    if gradient is None:
        return None
    rows = gradient[0]
    if not rows[1:].any():
        return "first"
    if not rows[:-1].any():
        return "last"
    return "mean" if torch.allclose(rows, rows[:1].expand_as(rows)) else None


@torch.no_grad()
def bare_norm(network: Any) -> str | None:
    """The name of a norm that takes the bare word embeddings, and is all that reads them."""
    text, batch = network.probes[0], network.batch(network.probes[:1])
    words = network.embed(batch)
    if network.free_tokens:
        network.logits(words, batch)  # so that the prefix is cached before the hooks listen
    norms: dict[nn.Module, str] = {
        layer: name for name, layer in network.module.named_modules() if isinstance(layer, nn.LayerNorm)
    }
    calls: list[tuple[nn.Module, Tensor]] = []
    with ExitStack() as hooks:
        for layer in norms:
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda own, inputs: calls.append((own, inputs[0])))
            )
        expected = network.logits(words, batch)
    if not calls:
        return None
    first, states = calls[0]
    word = words[0, text.special.argmin()]
    if states.shape[-1] != len(word) or not (states == word).all(-1).any():
        return None
    # If nothing else reads the embeddings, they may change as long as the norm gets the old ones.
    old_inputs = (states for layer, states in calls if layer is first)
    doubled = torch.where(to_device(text.special, words.device)[:, None], words, 2 * words)
    with first.register_forward_pre_hook(lambda *_: next(old_inputs)):
        return norms[first] if agree(network.logits(doubled, batch), expected) else None


_TRIALS: dict[Need, tuple[Callable[[Any], str | None], str]] = {
    "embeddings": (_embeddings, "this model cannot be run from embeddings"),
    "embedding block": (_embedding_block, "this model has no embedding block; use `layer: word`"),
    "gradients": (_gradients, "this model gives no gradients"),
    "paired activations": (_paired_activations, "DeepLIFT cannot follow this model's activations"),
    "attention": (_attention, "this model gives no attention maps"),
    "transformer": (_self_attention, "this model gives no attention maps"),
}
