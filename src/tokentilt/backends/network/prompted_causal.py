"""A prompted causal language model. The prompt before the text is computed once, for all rows."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from tokentilt.backends.network import abilities, continuations, routes
from tokentilt.backends.network.continuations import Continuation
from tokentilt.backends.network.prompted import Prompted, total
from tokentilt.backends.network.routes import Route
from tokentilt.models.batches import Batch, to_device

_WINDOWS = (
    "sliding_window",
    "attention_chunk_size",
    "window_size",
)  # limits on attention, as configs name them


class _PrefixLayer(DynamicLayer):
    """One row of keys and values, lent to every row of a batch. It keeps nothing of theirs."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys, self.values = keys, values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        def joined(prefix: Tensor, own: Tensor) -> Tensor:
            return torch.cat([prefix.expand(len(own), -1, -1, -1), own], -2)

        return joined(self.keys, keys), joined(self.values, values)


class PromptedCausal(Prompted):
    def prepare(self) -> None:
        self._tree = continuations.tree(self.answers, self.device)
        windows = (getattr(self.config.get_text_config(), name, None) for name in _WINDOWS)
        self._window = min((size for size in windows if isinstance(size, int) and size > 0), default=np.inf)

    def routes(self) -> Iterator[Route]:
        caches = (True, False) if len(self._prefix_ids()) > 1 else (False,)
        for caches_prefix in caches:
            for at_once in (True, False) if len(self.chains) > 1 else (False,):
                for takes_embeddings in (True, False):
                    yield Route(takes_embeddings, caches_prefix=caches_prefix, answers_at_once=at_once)
        yield from (
            route for route in routes.usual(replace(self.architecture, last_attention=None)) if not route.pads
        )

    def _prefix_ids(self) -> np.ndarray:
        first = self.probes[0]
        return first.ids[: first.special.argmin()]

    def follow(self, route: Route) -> None:
        super().follow(route)
        self._prefix = to_device(self._prefix_ids(), self.device)
        self.free_tokens = len(self._prefix) if route.caches_prefix else 0
        self._prefix_states: list[tuple[Tensor, Tensor]] = []

    def pooled_token(self) -> abilities.Pooled:
        return "last"

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        # The tree's own mask would lift a window on attention, and its row must fit the model.
        width = batch.ids.shape[1] + len(self._tree.ids)
        at_once = self.route.answers_at_once and width <= min(self._window, self.encoder.max_length)
        tails = [self._tree] if at_once else self.chains
        return total([own.log_probabilities(self._steps(embedded, batch, own, module)) for own in tails])

    def _steps(
        self, embedded: Tensor | None, batch: Batch, continuation: Continuation, module: Any
    ) -> Tensor:
        """The logits [rows, steps, vocabulary] at the prompt's last token and along a continuation."""
        lengths, cached = batch.lengths, self._cached_length(batch)
        tail = continuation.ids, torch.zeros_like(continuation.ids)
        embedded, batch = self.with_tail(embedded, batch, "word", 0, tail)
        more = (
            {} if continuation.is_chain else _tree_layout(continuation, lengths, batch.ids.shape[1], cached)
        )
        if cached:
            more |= {self.cache_argument: self._cache(cached), "use_cache": True}
            embedded = None if embedded is None else embedded[:, cached:]
            batch = Batch(batch.ids[:, cached:], batch.type_ids[:, cached:], batch.mask)
        places = (lengths - 1 - cached)[:, None] + torch.arange(len(continuation.ids) + 1, device=self.device)
        return self.logits_at(places, embedded, batch, module, **more)

    def _cached_length(self, batch: Batch) -> int:
        """How much of the prefix all rows share: a text may join the prefix's last token to its own first."""
        if not self.route.caches_prefix:
            return 0
        most = min(len(self._prefix), int(batch.lengths.min()) - 1)
        return int((batch.ids[:, :most] == self._prefix[:most]).all(0).cumprod(0).sum())

    def _cache(self, length: int) -> DynamicCache:
        if not self._prefix_states:
            with torch.no_grad():
                ids, filled = self._prefix[None], DynamicCache()
                self.module.base_model(input_ids=ids, use_cache=True, **{self.cache_argument: filled})
            if filled.get_seq_length() != len(self._prefix):
                raise ValueError("this model keeps its past in another way")
            self._prefix_states = [(layer.keys, layer.values) for layer in filled.layers]
        cache = DynamicCache()
        cache.layers = [
            _PrefixLayer(keys[..., :length, :], values[..., :length, :])
            for keys, values in self._prefix_states
        ]
        return cache


def _tree_layout(tree: Continuation, lengths: Tensor, width: int, cached: int) -> dict[str, Any]:
    """Positions and a mask under which each answer's tokens see only the prompt and their own beginning."""
    places = torch.arange(width, device=lengths.device)
    node = places - lengths[:, None]
    is_node = (node >= 0) & (node < len(tree.ids))
    node = node.clamp(0, len(tree.ids) - 1)
    positions = torch.where(is_node, lengths[:, None] + tree.depths[node], places)
    both = is_node[:, cached:, None] & is_node[:, None]
    hidden = (places > places[cached:, None]) | (both & ~tree.visible[node[:, cached:, None], node[:, None]])
    mask = hidden[:, None].float() * torch.finfo(torch.float32).min
    return {"position_ids": positions[:, cached:], "attention_mask": mask}
