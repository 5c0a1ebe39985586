"""What a neural network can give to methods, found by running it on its trial inputs."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from tokentilt.backends.base import NO_LAYERS, UNIFORM, Need
from tokentilt.backends.network.protocol import NetworkOnTrial, Pooled
from tokentilt.backends.network.route_choice import FIRST, RESIZED, REVERSED, agree
from tokentilt.core.errors import first_line
from tokentilt.models.batches import Batch, to_device
from tokentilt.models.copies import quantiser
from tokentilt.models.memory import NoMemoryError

_KNOWN_LIBRARIES = ("torch.nn.", "transformers.", "tokentilt.")


def why_not(network: NetworkOnTrial, need: Need) -> str | None:
    """Test whether the network can supply `need`, such as gradients. Return why not, or None if it can."""
    check, reason_if_it_raises = _CHECKS[need]
    try:
        return check(network)
    except (NoMemoryError, torch.OutOfMemoryError):
        raise  # lack of memory says nothing of the model, so it is not remembered
    except Exception as error:  # a model's code may raise anything
        return f"{reason_if_it_raises} ({first_line(error)})"


def _trial_batch(network: NetworkOnTrial, *indices: int) -> Batch:
    """Return a batch of the network's trial inputs (the short texts it is tested on) at these indices."""
    return network.batch([network.trial_inputs[index] for index in indices])


def _follows_embeddings(network: NetworkOnTrial, layer: str) -> bool:
    """Return whether the network's output depends only on the embeddings passed in, and not on the ids.

    The test passes a text's ids with the embeddings of the reversed text, and expects the reversed text's
    output. `layer` is "word" for word embeddings, or "block" for the embedding block's output.
    """
    text = _trial_batch(network, FIRST)
    reverse = _trial_batch(network, REVERSED)
    with torch.no_grad():
        from_embeddings = network.logits(network.embed(reverse, layer), text, layer)
        return agree(from_embeddings, network.logits(None, reverse))


def _why_no_embeddings(network: NetworkOnTrial) -> str | None:
    """Return why the network cannot be run from word embeddings, or None if it can."""
    if network.route.takes_embeddings or _follows_embeddings(network, "word"):
        return None
    return "this model reads its tokens through more than their embeddings"


def _why_no_embedding_block(network: NetworkOnTrial) -> str | None:
    """Return why we cannot feed the network at its embedding block's output, or None if we can.

    The embedding block is the module that, in BERT, adds positions to the word embeddings.
    """
    if _follows_embeddings(network, "block"):
        return None
    return "this model has no embedding block; use `layer: word`"


def _why_no_gradients(network: NetworkOnTrial) -> str | None:
    """Return why the network gives no gradients at its embeddings, or None if it does."""
    library = quantiser(network.plain)
    if library in ("torch.ao", "torchao"):
        return f"a model quantised by {library} gives no gradients"
    if reason := network.lacks("embeddings"):
        return reason
    has_only_known_layers = all(
        type(layer).__module__.startswith(_KNOWN_LIBRARIES) for layer in network.plain.modules()
    )
    # Our test suite covers this architecture, so no backward pass is needed unless it has custom layers.
    if has_only_known_layers and network.architecture.gradients_tested:
        return None
    batch = _trial_batch(network, FIRST)
    embedded = network.embed(batch).requires_grad_()
    (gradient,) = torch.autograd.grad(network.logits(embedded, batch)[0, -1], embedded)
    return None if gradient.any() else "no gradient reaches this model's embeddings"


def is_activation(layer: nn.Module) -> bool:
    """Return whether a layer is one of torch's or transformers' elementwise nonlinearities."""
    if isinstance(layer, nn.GELU | nn.SiLU | nn.Tanh | nn.ReLU):
        return True
    return type(layer).__module__ == "transformers.activations"


def _activation_inputs(network: NetworkOnTrial, batch: Batch) -> list[tuple[str, Tensor]]:
    """Run a batch, and return the name and the input of each activation that is called, in order."""
    calls: list[tuple[str, Tensor]] = []

    def record(name: str, _layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        calls.append((name, inputs[0]))

    with ExitStack() as hooks, torch.no_grad():
        # A first pass caches any prompt prefix, so that the hooks do not record the prefix's own pass.
        network.logits(None, batch)
        for name, layer in network.module.named_modules():
            if is_activation(layer):
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        network.logits(network.embed(batch), batch)
    return calls


def activation_calls(network: NetworkOnTrial) -> Counter[str]:
    """Return how often one forward pass calls each activation module, by its name.

    The count is above 1 where layers are shared. It is measured once for each model, and then cached.
    """

    def count() -> Counter[str]:
        calls = _activation_inputs(network, _trial_batch(network, FIRST))
        return Counter(name for name, _ in calls)

    return network.measure_once("calls", count)


def inline_activation_ends(network: NetworkOnTrial, model: nn.Module) -> tuple[nn.Module, nn.Module] | None:
    """Return the two modules around an activation that the classifier head calls as a plain function.

    Such an activation, like the `torch.tanh` in RoBERTa's head, has no module to put a hook on. Return None
    if the architecture has no such activation, or `model` has a custom head.
    """
    inline = network.architecture.inline_activation
    if inline is None:
        return None
    for owner in model.modules():
        if type(owner).__module__.startswith("transformers."):
            with suppress(AttributeError):
                return attrgetter(inline.before, inline.after)(owner)
    return None


def _why_no_paired_activations(network: NetworkOnTrial) -> str | None:
    """Return why DeepLIFT cannot compare a text with its baseline at each activation, or None if it can.

    DeepLIFT puts texts in the first half of a batch and baselines in the second, so each activation's input
    must keep that layout. The test swaps two texts, and expects the halves of each input to swap.
    """
    reason = "this model's activations do not keep a text apart from its baseline"
    if not network.can_batch:
        return reason
    in_order = _activation_inputs(network, _trial_batch(network, FIRST, REVERSED))
    exchanged = _activation_inputs(network, _trial_batch(network, REVERSED, FIRST))
    for (_, one), (_, other) in zip(in_order, exchanged, strict=True):
        if not _are_halves_exchanged(one, other):
            return reason
    return None


def _are_halves_exchanged(one: Tensor, other: Tensor) -> bool:
    """Return whether swapping the first and second half of the rows of `one` gives roughly `other`."""
    if one.shape != other.shape or len(one) % 2:
        return False
    difference = (one - other).abs().max()
    difference_after_exchange = (one.roll(len(one) // 2, 0) - other).abs().max()
    # The swap must remove nine tenths of the difference, up to rounding.
    return bool(difference_after_exchange <= 0.1 * difference + 1e-5)


def _why_no_attention(network: NetworkOnTrial) -> str | None:
    """Return why the network's attention cannot score a text's tokens, or None if it can."""
    if getattr(network.config, "uniform", False):
        return UNIFORM
    if getattr(network.config, "is_encoder_decoder", False) and not network.has_cross_attention:
        return "an encoder and a decoder have no one attention map"
    key_count = network.attention(_trial_batch(network, FIRST)).shape[1]
    if key_count != len(network.trial_inputs[FIRST]):
        return "this model's attention covers other places than the text's tokens, such as virtual tokens"
    return None if network.pooled_token() else "it is unknown which tokens this model's head reads"


def _why_no_self_attention(network: NetworkOnTrial) -> str | None:
    """Return why not every layer gives a map of self-attention over the text, or None if each does."""
    if not network.architecture.self_attention:
        return NO_LAYERS
    if reason := network.lacks("attention"):
        return reason
    _, keys, layers, queries = network.attention(_trial_batch(network, FIRST)).shape
    if keys == queries and layers >= getattr(network.config, "num_hidden_layers", layers):
        return None
    return "not all of this model's layers are self-attention over the text"


def pooled_token(network: NetworkOnTrial, logits_of: Callable[[Any], Tensor]) -> Pooled | None:
    """Return which token's final hidden state the head reads: "first", "last", or the "mean" of all.

    It is found from where a logit's gradient is not zero. Return None if there is no gradient, or it fits
    none of the three. `logits_of` extracts the logits from the model's raw output.
    """
    if not network.architecture.self_attention:
        return "first"  # such a model, like our BiLSTM, pools with a single attention query
    if network.lacks("gradients"):
        return None
    # With a single token, "first" and "last" could not be told apart.
    has_several_tokens = len(network.trial_inputs[FIRST]) > 1
    batch = _trial_batch(network, FIRST if has_several_tokens else RESIZED)
    embedded = network.embed(batch).requires_grad_()
    output = network.forward(embedded, batch, module=network.plain, output_hidden_states=True)
    (gradient,) = torch.autograd.grad(logits_of(output)[0, -1], output.hidden_states[-1], allow_unused=True)
    if gradient is None:
        return None
    by_token = gradient[0]
    if not by_token[1:].any():
        return "first"
    if not by_token[:-1].any():
        return "last"
    return "mean" if torch.allclose(by_token, by_token[:1].expand_as(by_token)) else None


@torch.no_grad()
def embedding_norm_name(network: NetworkOnTrial) -> str | None:
    """Return the name of the first LayerNorm, if the word embeddings go straight into it and nowhere else.

    Return None if there is no LayerNorm, if something (such as positions) is added to the embeddings first,
    or if another part of the model reads them too.
    """
    text = network.trial_inputs[FIRST]
    batch = _trial_batch(network, FIRST)
    embedded = network.embed(batch)
    norm_names: dict[nn.Module, str] = {
        layer: name for name, layer in network.module.named_modules() if isinstance(layer, nn.LayerNorm)
    }
    calls: list[tuple[nn.Module, Tensor]] = []

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        calls.append((layer, inputs[0]))

    if network.free_tokens:
        # A first pass caches the prompt's prefix, so that the hooks do not record the prefix's own pass.
        network.logits(embedded, batch)
    with ExitStack() as hooks:
        for layer in norm_names:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        expected = network.logits(embedded, batch)
    if not calls:
        return None

    first_norm, norm_input = calls[0]
    first_word = embedded[0, text.special.argmin()]  # the first token that is not special
    gets_bare_embedding = norm_input.shape[-1] == len(first_word) and (norm_input == first_word).all(-1).any()
    if not gets_bare_embedding:
        return None

    # Double the embeddings, but feed the norm its old input. The output changes only if another part of the
    # model reads the embeddings.
    old_inputs = (states for layer, states in calls if layer is first_norm)
    is_special = to_device(text.special, embedded.device)
    doubled = torch.where(is_special[:, None], embedded, 2 * embedded)
    with first_norm.register_forward_pre_hook(lambda *_: next(old_inputs)):
        is_unchanged = agree(network.logits(doubled, batch), expected)
    return norm_names[first_norm] if is_unchanged else None


# For each need: its check, and the reason that is given if the check raises an error.
_CHECKS: dict[Need, tuple[Callable[[NetworkOnTrial], str | None], str]] = {
    "embeddings": (_why_no_embeddings, "this model cannot be run from embeddings"),
    "embedding block": (_why_no_embedding_block, "this model has no embedding block; use `layer: word`"),
    "gradients": (_why_no_gradients, "this model gives no gradients"),
    "paired activations": (_why_no_paired_activations, "DeepLIFT cannot follow this model's activations"),
    "attention": (_why_no_attention, "this model gives no attention maps"),
    "transformer": (_why_no_self_attention, "this model gives no attention maps"),
}
