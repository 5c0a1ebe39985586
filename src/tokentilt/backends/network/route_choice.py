"""Finding the fastest route that still gives the plain model's outputs, by trying it on a few inputs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tokentilt.backends.network.protocol import NetworkOnTrial
from tokentilt.backends.network.routes import Route
from tokentilt.core.errors import InputError, first_line
from tokentilt.features.tokens import Tokens
from tokentilt.models.copies import quantiser

# The places of the trial inputs in their list.
FIRST = 0
REVERSED = 1
RESIZED = 2

# The largest difference in a logit that counts as rounding, which grows with the length.
_TOLERANCE = 2e-4
_TOLERANCE_OF_LONG_INPUTS = 2e-3


def make_trial_inputs(texts: Sequence[Tokens], max_length: int) -> list[Tokens]:
    """Return the inputs on which a model is tested, made from the user's first tokenised texts.

    They are the first text, that text reversed, that text at another length, and any second text.
    """
    first = texts[0]
    return [first, _reversed(first), _resized(first, max_length), *texts[1:2]]


def _reversed(text: Tokens) -> Tokens:
    """Return the text with its own tokens' ids in reverse order. Boundary and prompt tokens stay."""
    places = np.flatnonzero(~text.special)
    order = np.arange(len(text))
    order[places] = places[::-1]
    return replace(text, ids=text.ids[order])


def _resized(text: Tokens, max_length: int) -> Tokens:
    """Return the text at another length: its last three tokens are doubled or, if it is long, dropped."""
    places = np.flatnonzero(~text.special)
    is_short = len(text) + 3 <= max_length // 2 or len(places) < 4
    repeats = np.ones(len(text), dtype=int)
    repeats[places[-3:]] = 2 if is_short else 0
    return text.take(np.repeat(np.arange(len(text)), repeats))


@torch.no_grad()
def choose(network: NetworkOnTrial) -> tuple[Route, str | None]:
    """Return the fastest route that reproduces the plain model's outputs, and the model's own precision.

    The precision is a name such as "float16" or "quantised by torchao", or None for plain float32.
    """
    compared = [network.trial_inputs[index] for index in network.trial_indices_to_compare()]
    with _recording_dtypes(network.plain) as dtypes:
        expected = _plain_outputs(network, compared)
    expected_extremes = _plain_outputs(network, network.extreme_inputs) if network.extreme_inputs else None
    route = _first_matching_route(network, expected, expected_extremes)
    return route, _own_precision(network.plain, dtypes)


def _first_matching_route(
    network: NetworkOnTrial, expected: Tensor, expected_extremes: Tensor | None
) -> Route:
    """Return the first route on which the network gives the plain model's outputs, or raise an error.

    `expected` are those outputs for the trial inputs, and `expected_extremes` for a very short and a very
    long input, or None if there are none. A route that raises an error is skipped.
    """
    for route in network.routes():
        try:
            network.use_route(route)
            if _gives_outputs(network, expected, expected_extremes):
                return route
        except torch.OutOfMemoryError:
            raise  # it says nothing of the model, so it is not remembered
        except Exception:  # a model's code may raise anything
            continue
    raise InputError(
        f"This {type(network.plain).__name__} does not give its own logits again for the same text, so no "
        "score could be trusted. Turn off whatever is random in its forward pass."
    )


def _gives_outputs(network: NetworkOnTrial, expected: Tensor, expected_extremes: Tensor | None) -> bool:
    """Return whether the current route reproduces the plain model's outputs.

    `expected` is compared with the trial inputs' outputs, in a batch and alone. `expected_extremes`, unless
    it is None, is compared with those of a very short and a very long input.
    """
    compared = network.trial_indices_to_compare()
    in_a_batch = _route_outputs(network, network.trial_inputs)[compared]
    if not agree(in_a_batch, expected):
        return False
    # A batch with no padding is given no mask, and so may take another path through the model.
    alone = _route_outputs(network, [network.trial_inputs[compared[0]]])
    if not agree(alone, expected[:1]):
        return False
    if expected_extremes is None:
        return True
    with suppress(torch.OutOfMemoryError):
        at_extremes = _route_outputs(network, network.extreme_inputs)
        return agree(at_extremes, expected_extremes, _TOLERANCE_OF_LONG_INPUTS)
    # Each may still fit on its own.
    at_extremes = torch.cat([_route_outputs(network, [text]) for text in network.extreme_inputs])
    return agree(at_extremes, expected_extremes, _TOLERANCE_OF_LONG_INPUTS)


def agree(found: Tensor, expected: Tensor, max_tolerance: float = _TOLERANCE) -> bool:
    """Return whether two outputs are equal but for rounding."""
    if found.shape != expected.shape:
        return False
    largest = float(expected.nan_to_num().abs().max())
    tolerance = min(1e-4 * largest, max_tolerance)
    return torch.allclose(found, expected, rtol=1e-5, atol=tolerance, equal_nan=True)


def _route_outputs(network: NetworkOnTrial, texts: Sequence[Tokens]) -> Tensor:
    """Return the texts' outputs on the current route, from the fewest batches that it allows."""
    batches: dict[int, list[int]] = {}
    for index, text in enumerate(texts):
        # Texts with the same key share a batch: all of them, those of one length, or each on its own.
        if network.can_pad:
            key = 0
        elif network.can_batch:
            key = len(text)
        else:
            key = index
        batches.setdefault(key, []).append(index)
    outputs = []
    order = []
    for indices in batches.values():
        outputs.append(network.logits(None, network.batch([texts[index] for index in indices])))
        order += indices
    return torch.cat(outputs)[np.argsort(order)]  # back in the order of `texts`


def _plain_outputs(network: NetworkOnTrial, texts: Sequence[Tokens]) -> Tensor:
    """Return the plain model's output for each text. Refuse a model that fails on them."""
    try:
        return torch.stack([network.plain_output(text) for text in texts])
    except (InputError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        if library := quantiser(network.plain):
            remedy = f"It is quantised by {library}: pass it unquantised, or wrap it in a function."
        else:
            remedy = "Pass its own tokenizer, or wrap it in a function from texts to probabilities."
        raise InputError(
            f"This {type(network.plain).__name__} does not classify what its tokenizer gives "
            f"({first_line(error)}). {remedy}"
        ) from error


@contextmanager
def _recording_dtypes(model: nn.Module) -> Iterator[set[torch.dtype | None]]:
    """Yield a set that collects the dtypes which the model's linear layers return within this block."""
    dtypes: set[torch.dtype | None] = set()

    def record(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        dtypes.add(getattr(output, "dtype", None))

    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(record))
        yield dtypes


def _own_precision(model: nn.Module, dtypes: set[torch.dtype | None]) -> str | None:
    """Return the reduced precision that a model computes in by itself, or None if it has none.

    That is "quantised by ...", "bfloat16" or "float16". `dtypes` are those that its linear layers returned.
    """
    if library := quantiser(model):
        return f"quantised by {library}"
    if torch.bfloat16 in dtypes:
        return "bfloat16"
    return "float16" if torch.float16 in dtypes else None
