"""Finding the fastest route that still gives the plain model's outputs, by trying it on a few inputs."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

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
# In half precision, the tolerance is a multiple of the rounding that was measured on a few outputs.
_TIMES_ROUNDING = 3
_LONG_INPUTS_ROUND_MORE = 2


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


class Choice(NamedTuple):
    """The fastest route that gives the plain model's outputs, and what was measured on the trial inputs."""

    route: Route
    own_precision: str | None  # such as "float16" or "quantised by torchao"; None for plain float32
    difference: float  # the largest between the route's outputs and the plain model's
    rounding: float  # how far rounding in half precision moves an output; 0 in float32


class _Expected(NamedTuple):
    """The plain model's outputs for some texts."""

    outputs: Tensor
    rounding: float  # as measured in half precision, or else 0
    max_tolerance: float  # in float32

    def allows(self, found: Tensor) -> bool:
        """Return whether `found` are the outputs of the first texts, but for rounding."""
        expected = self.outputs[: len(found)]
        if not self.rounding or found.shape != expected.shape:
            return agree(found, expected, self.max_tolerance)
        return torch.allclose(found, expected, rtol=0, atol=_TIMES_ROUNDING * self.rounding, equal_nan=True)


@torch.no_grad()
def choose(network: NetworkOnTrial) -> Choice:
    """Return the first route on which the network gives the plain model's outputs, or raise an error."""
    compared = [network.trial_inputs[index] for index in network.trial_indices_to_compare()]
    with _recording_dtypes(network.plain) as dtypes:
        outputs = _plain_outputs(network, compared)
    expected = _Expected(outputs, _rounding(network, compared, outputs), _TOLERANCE)
    at_extremes = None
    if network.extreme_inputs:
        outputs = _plain_outputs(network, network.extreme_inputs)
        at_extremes = _Expected(
            outputs, _LONG_INPUTS_ROUND_MORE * expected.rounding, _TOLERANCE_OF_LONG_INPUTS
        )
    for route in network.routes():
        try:
            network.use_route(route)
            found = _route_outputs(network, network.trial_inputs)[network.trial_indices_to_compare()]
            if expected.allows(found) and _holds_for_other_batches(network, expected, at_extremes):
                difference = float((found - expected.outputs).nan_to_num().abs().max())
                return Choice(route, _own_precision(network.plain, dtypes), difference, expected.rounding)
        except torch.OutOfMemoryError:
            raise  # it says nothing of the model, so it is not remembered
        except Exception:  # a model's code may raise anything
            continue
    raise InputError(
        f"This {type(network.plain).__name__} does not give its own logits again for the same text, so no "
        "score could be trusted. Turn off whatever is random in its forward pass."
    )


def _rounding(network: NetworkOnTrial, texts: Sequence[Tokens], outputs: Tensor) -> float:
    """Return how far the plain model's `outputs` for some texts move when it rounds differently."""
    others = [_plain_outputs(jittered, texts) for jittered in network.jittered()]
    return max((float((other - outputs).nan_to_num().abs().max()) for other in others), default=0)


def _holds_for_other_batches(
    network: NetworkOnTrial, expected: _Expected, at_extremes: _Expected | None
) -> bool:
    """Return whether the route also gives the expected outputs for one text alone, and at extreme lengths."""
    # A batch with no padding is given no mask, and so may take another path through the model.
    first = network.trial_inputs[network.trial_indices_to_compare()[0]]
    if not expected.allows(_route_outputs(network, [first])):
        return False
    if at_extremes is None:
        return True
    with suppress(torch.OutOfMemoryError):
        return at_extremes.allows(_route_outputs(network, network.extreme_inputs))
    # Each may still fit on its own.
    return at_extremes.allows(torch.cat([_route_outputs(network, [text]) for text in network.extreme_inputs]))


def agree(found: Tensor, expected: Tensor, max_tolerance: float = _TOLERANCE) -> bool:
    """Return whether two outputs are equal but for the rounding of float32."""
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
