"""Finding the fastest way to run a model that still gives the plain model's logits."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn

from tokentilt.core.errors import InputError, first_line
from tokentilt.features.tokens import Tokens
from tokentilt.models import fast_paths
from tokentilt.models.architectures import Architecture
from tokentilt.models.copies import quantiser

STAND_IN = "A text of some length, to try the model on."
_OF_LONG_INPUTS = 2e-3  # the difference in a logit that counts as rounding, which grows with the length
_FINDINGS: WeakKeyDictionary[nn.Module, dict[Hashable, dict[Hashable, Any]]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Route:
    takes_embeddings: bool = True  # as `inputs_embeds`; otherwise it is given ids
    pads: bool = True
    batches: bool = True
    fast_paths: tuple[Callable[[Any], None], ...] = (fast_paths.use_onednn,)
    caches_prefix: bool = False
    answers_at_once: bool = False  # all answers follow the prompt in one row, hidden from each other

    def in_bfloat16(self) -> Route:
        return replace(self, fast_paths=(fast_paths.use_bfloat16, *self.fast_paths))


def usual(known: Architecture) -> Iterator[Route]:
    if known.last_attention:
        yield Route(fast_paths=(fast_paths.use_onednn, fast_paths.pool_early))
    yield Route()
    yield Route(pads=False)  # a decoder that is fed embeddings reads its last row
    yield Route(takes_embeddings=False)
    yield Route(takes_embeddings=False, pads=False)
    yield Route(takes_embeddings=False, pads=False, fast_paths=())
    yield Route(takes_embeddings=False, pads=False, batches=False, fast_paths=())  # the plain model itself


def probes(network: Any) -> list[Tokens]:
    """The user's first text; the same in reverse; the same at another length; and their second text."""
    texts = network.trial(network.first_texts)
    first, *others = [text for text in texts if not text.is_empty] or network.trial([network.stand_in])
    words = np.flatnonzero(~first.special)
    reverse = np.arange(len(first))
    reverse[words] = words[::-1]
    repeats = np.ones(len(first), dtype=int)
    repeats[words[-3:]] = 2 if len(first) + 3 <= network.encoder.max_length // 2 or len(words) < 4 else 0
    resized = first.take(np.repeat(np.arange(len(first)), repeats))
    return [first, replace(first, ids=first.ids[reverse]), resized, *others[:1]]


@torch.no_grad()
def choose(network: Any) -> tuple[Route, str | None]:
    """The route, and the precision that the model itself chooses, if it does."""
    checked = network.checked_probes()
    expected, precision = _reference(network, [network.probes[index] for index in checked])
    alone = [network.probes[checked[0]]]  # a batch with no padding is given no mask
    at_extremes = _reference(network, network.extremes)[0] if network.extremes else None
    for route in network.routes():
        try:
            network.follow(route)
            if (
                agree(_logits(network, network.probes)[checked], expected)
                and agree(_logits(network, alone), expected[:1])
                and (
                    at_extremes is None
                    or agree(_logits(network, network.extremes), at_extremes, _OF_LONG_INPUTS)
                )
            ):
                return route, precision
        except Exception:  # a model's code may raise anything
            continue
    raise InputError(
        f"This {type(network.plain).__name__} does not give its own logits again for the same text, so no "
        "score could be trusted. Turn off whatever is random in its forward pass."
    )


def agree(found: Tensor, expected: Tensor, most: float = 2e-4) -> bool:
    tolerance = min(1e-4 * float(expected.nan_to_num().abs().max()), most)
    return found.shape == expected.shape and torch.allclose(found, expected, 1e-5, tolerance, equal_nan=True)


def _logits(network: Any, texts: Sequence[Tokens]) -> Tensor:
    """In the fewest batches that the route allows."""
    groups: dict[int, list[int]] = {}
    for index, text in enumerate(texts):
        groups.setdefault(0 if network.can_pad else len(text) if network.can_batch else index, []).append(
            index
        )
    parts = [
        network.logits(None, network.batch([texts[index] for index in group])) for group in groups.values()
    ]
    return torch.cat(parts)[np.argsort(np.concatenate(list(groups.values())))]


def _reference(network: Any, texts: Sequence[Tokens]) -> tuple[Tensor, str | None]:
    dtypes = set()
    with ExitStack() as hooks:
        for layer in network.plain.modules():
            if isinstance(layer, nn.Linear):
                hook = layer.register_forward_hook(
                    lambda _, __, output: dtypes.add(getattr(output, "dtype", 0))
                )
                hooks.enter_context(hook)
        try:
            expected = torch.stack([network.reference(text) for text in texts])
        except InputError:
            raise
        except Exception as error:
            library = quantiser(network.plain)
            remedy = (
                f"It is quantised by {library}: pass it unquantised, or wrap it in a function."
                if library
                else "Pass its own tokenizer, or wrap it in a function from texts to probabilities."
            )
            raise InputError(
                f"This {type(network.plain).__name__} does not classify what its tokenizer gives "
                f"({first_line(error)}). {remedy}"
            ) from error
    if library := quantiser(network.plain):
        return expected, f"quantised by {library}"
    return expected, next((name for name in ("bfloat16", "float16") if getattr(torch, name) in dtypes), None)


def remembered(model: Any, question: Hashable) -> dict[Hashable, Any]:
    """What earlier calls found out about this model, if its modules, hooks and config are as they were.

    No weight is kept between calls, so each call explains the weights as they then are.
    """
    modules = tuple(map(_state, model.modules()))
    shapes = tuple((weight.shape, weight.dtype) for weight in model.parameters())
    key = (question, modules, shapes, repr(vars(model.config)))
    return _FINDINGS.setdefault(model, {}).setdefault(key, {})


def _state(layer: nn.Module) -> Hashable:
    """All of a module that can change its function, but for its weights."""
    settings = [
        (name, value if isinstance(value, bool | int | float | str) else callable(value) and id(value))
        for name, value in vars(layer).items()
        if name != "training"
    ]
    return (type(layer), *layer._forward_hooks, *layer._forward_pre_hooks, *settings)
