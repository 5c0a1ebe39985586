"""What `route_choice.py` and `abilities.py` use of a network. `Network` imports them, and documents it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, Protocol, TypeVar

from torch import Tensor

from tokentilt.backends.base import Need
from tokentilt.backends.network.routes import Route
from tokentilt.features.base import Features
from tokentilt.features.tokens import Tokens
from tokentilt.models.architectures import Architecture
from tokentilt.models.batches import Batch

T = TypeVar("T")

Pooled = Literal["first", "last", "mean"]  # which of the last layer's rows a head reads


class NetworkOnTrial(Protocol):
    """A network that is run on its trial inputs, to find out how it behaves."""

    plain: Any
    module: Any
    config: Any
    architecture: Architecture
    route: Route
    trial_inputs: list[Tokens]
    extreme_inputs: Sequence[Tokens]
    can_pad: bool
    can_batch: bool
    free_tokens: int
    has_cross_attention: bool

    def routes(self) -> Iterator[Route]: ...
    def jittered(self) -> Sequence["NetworkOnTrial"]: ...
    def use_route(self, route: Route) -> None: ...
    def trial_indices_to_compare(self) -> list[int]: ...
    def measure_once(self, name: str, measure: Callable[[], T]) -> T: ...
    def lacks(self, need: Need) -> str | None: ...
    def batch(self, texts: Sequence[Features]) -> Batch: ...
    def embed(self, batch: Batch, layer: str = ...) -> Tensor: ...
    def plain_output(self, text: Tokens) -> Tensor: ...
    def logits(self, embedded: Tensor | None, batch: Batch, layer: str = ...) -> Tensor: ...
    def forward(self, embedded: Tensor | None, batch: Batch, *, module: Any, **more: Any) -> Any: ...
    def attention(self, batch: Batch) -> Tensor: ...
    def pooled_token(self) -> Pooled | None: ...
