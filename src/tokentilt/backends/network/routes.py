"""The ways to run a network. `route_choice.py` takes the fastest that gives the plain model's outputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from tokentilt.models import fast_paths
from tokentilt.models.architectures import Architecture

STAND_IN = "A text of some length, to try the model on."


@dataclass(frozen=True)
class Route:
    """One way to run a network: how it gets its inputs, and which optimisations are on."""

    takes_embeddings: bool = True  # as `inputs_embeds`; otherwise it is given ids
    pads: bool = True  # rows of different lengths share a batch
    batches: bool = True  # a batch has more than one row
    fast_paths: tuple[Callable[[Any], None], ...] = (fast_paths.use_cpu_kernels,)  # each alters our copy
    caches_prefix: bool = False  # tokens with which several rows begin are computed once
    classes_at_once: bool = False  # all class names follow the prompt in one row, hidden from each other

    def described(self) -> list[str]:
        """Return the names of the route's optimisations, for the record."""
        flags = ("takes_embeddings", "pads", "batches", "caches_prefix", "classes_at_once")
        return [
            *(flag for flag in flags if getattr(self, flag)),
            *(path.__name__ for path in self.fast_paths),
        ]

    def followed_by(self, fast_path: Callable[[Any], None]) -> Self:
        """Return the same route, with one more change to our copy of the model."""
        return replace(self, fast_paths=(*self.fast_paths, fast_path))

    def in_bfloat16(self) -> Self:
        """Return the same route, with the model computing in bfloat16."""
        return replace(self, fast_paths=(fast_paths.use_bfloat16, *self.fast_paths))


def usual_routes(architecture: Architecture) -> Iterator[Route]:
    """Yield the routes that any network may be tried on, fastest first."""
    # For a known encoder whose head reads only the first token, the last layer can skip the other tokens.
    if architecture.last_attention:
        yield Route(fast_paths=(fast_paths.use_cpu_kernels, fast_paths.pool_early))
    yield Route()
    # Given embeddings, a decoder classifier cannot detect padding, and reads the last position even if
    # padded.
    yield Route(pads=False)
    yield Route(takes_embeddings=False)
    yield Route(takes_embeddings=False, pads=False)
    yield Route(takes_embeddings=False, pads=False, fast_paths=())
    yield Route(takes_embeddings=False, pads=False, batches=False, fast_paths=())  # the plain model itself
