"""A prompted causal language model. The prompt before the text is computed once, for all rows."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from tokentilt.backends.network import continuations
from tokentilt.backends.network.continuations import Continuation
from tokentilt.backends.network.prompted import Prompted, total
from tokentilt.backends.network.protocol import Pooled
from tokentilt.backends.network.routes import Route, usual_routes
from tokentilt.models.batches import Batch, to_device

# Limits on how far back a token attends, as configs name them.
_WINDOW_NAMES = ("sliding_window", "attention_chunk_size", "window_size")


class _PrefixLayer(DynamicLayer):
    """One row of keys and values, lent to every row of a batch. It keeps nothing of theirs."""

    def __init__(self, keys: Tensor, values: Tensor) -> None:
        """Make one layer of a key-value cache from the keys and values of a prompt's prefix (one row)."""
        super().__init__()
        self.lazy_initialization(keys, values)
        self.keys = keys
        self.values = values

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        """Return the prefix's keys and values in front of each row's own, and store nothing."""

        def joined(prefix: Tensor, own: Tensor) -> Tensor:
            """Repeat the one-row `prefix` for each row of `own`, and join them along the token axis."""
            return torch.cat([prefix.expand(len(own), -1, -1, -1), own], -2)

        return joined(self.keys, keys), joined(self.values, values)


class PromptedCausal(Prompted):
    """It reads each class's name after the prompt: all of them in one pass, where the model allows that."""

    def prepare(self) -> None:
        """Build the prefix tree of the class names' tokens, and read the model's sliding window size."""
        self._tree = continuations.tree(self.class_ids, self.device)
        self._window = _attention_window(self.config.get_text_config())

    def routes(self) -> Iterator[Route]:
        """Yield the routes that cache the prefix or score all classes at once, and then plainer ones."""
        # Try each optimisation only where it can help: with a prefix to cache, or several passes to merge.
        caching = (True, False) if self.takes_own_masks and len(self._prefix_ids()) > 1 else (False,)
        branching = (True, False) if self.takes_own_masks and len(self.chains) > 1 else (False,)
        for caches_prefix, classes_at_once, takes_embeddings in product(caching, branching, (True, False)):
            yield Route(takes_embeddings, caches_prefix=caches_prefix, classes_at_once=classes_at_once)
        # Then the general routes that do not pad, without the one that computes only the first token.
        for route in usual_routes(replace(self.architecture, last_attention=None)):
            if not route.pads:
                yield route

    def _prefix_ids(self) -> np.ndarray:
        """Return the ids of the prompt's tokens that come before the text."""
        first = self.trial_inputs[0]
        return first.ids[: first.special.argmin()]  # the prompt's tokens are marked as special

    def use_route(self, route: Route) -> None:
        """Run the model by this route from now on, and clear the cache of the prompt before the text."""
        super().use_route(route)
        self._prefix = to_device(self._prefix_ids(), self.device)
        self.free_tokens = len(self._prefix) if route.caches_prefix else 0  # cached, so they cost nothing
        self._prefix_states: list[tuple[Tensor, Tensor]] = []  # each layer's keys and values, on first use

    def pooled_token(self) -> Pooled:
        """Return "last": a causal model predicts the class from the prompt's last token."""
        return "last"

    def logits(
        self, embedded: Tensor | None, batch: Batch, layer: str = "word", module: Any = None
    ) -> Tensor:
        """Return each class name's log-probability after the prompt [rows, classes].

        If the route allows, all names are appended as one prefix tree and scored in a single pass. Otherwise
        there is a pass for each of `chains`, a token sequence that scores some of the names.
        """
        # The tree's attention mask ignores any sliding window, so the row must fit that and the length limit.
        width = batch.ids.shape[1] + len(self._tree.ids)
        tree_fits = width <= min(self._window, self.encoder.max_length)
        tails = [self._tree] if self.route.classes_at_once and tree_fits else self.chains
        parts = [tail.log_probabilities(self._step_logits(embedded, batch, tail, module)) for tail in tails]
        return total(parts)

    def _step_logits(
        self, embedded: Tensor | None, batch: Batch, continuation: Continuation, module: Any
    ) -> Tensor:
        """Append class names' tokens (`continuation`) to each prompt, and return the next-token logits.

        The shape is [rows, steps, vocabulary], for the prompt's last token and then each appended token. The
        start of the prompt is taken from the key-value cache, if the route has one.
        """
        lengths = batch.lengths
        cached = self._cached_length(batch)
        tail = (continuation.ids, torch.zeros_like(continuation.ids))
        embedded, batch = self.with_tail(embedded, batch, "word", 0, tail)
        arguments: dict[str, Any] = {}
        if not continuation.is_chain:
            arguments |= _tree_layout(continuation, lengths, batch.ids.shape[1], cached, self.dtype)
        if cached:
            arguments |= {self.cache_argument: self._prefix_cache(cached), "use_cache": True}
            embedded = None if embedded is None else embedded[:, cached:]
            batch = Batch(batch.ids[:, cached:], batch.type_ids[:, cached:], batch.mask)
        last_of_prompt = lengths - 1 - cached
        places = last_of_prompt[:, None] + torch.arange(len(continuation.ids) + 1, device=self.device)
        return self.logits_at(places, embedded, batch, module, **arguments)

    def _cached_length(self, batch: Batch) -> int:
        """Return how many leading tokens of every row can be taken from the cache of the prompt's prefix.

        That is 0 if the route caches none. It can be less than the whole prefix, since the prefix's last
        token may merge with the start of a text.
        """
        if not self.route.caches_prefix:
            return 0
        most = min(len(self._prefix), int(batch.lengths.min()) - 1)  # at least one token is left to run
        is_shared = (batch.ids[:, :most] == self._prefix[:most]).all(0)
        return int(is_shared.cumprod(0).sum())

    def _prefix_cache(self, length: int) -> DynamicCache:
        """Return a cache with the keys and values of the prefix's first `length` tokens."""
        if not self._prefix_states:
            self._prefix_states = self._run_prefix()
        cache = DynamicCache()
        cache.layers = [
            _PrefixLayer(keys[..., :length, :], values[..., :length, :])
            for keys, values in self._prefix_states
        ]
        return cache

    @torch.no_grad()
    def _run_prefix(self) -> list[tuple[Tensor, Tensor]]:
        """Run the model on the prefix, and return each layer's keys and values."""
        cache = DynamicCache()
        self.module.base_model(input_ids=self._prefix[None], use_cache=True, **{self.cache_argument: cache})
        if cache.get_seq_length() != len(self._prefix):
            raise ValueError("this model keeps its past in another way")
        return [(layer.keys, layer.values) for layer in cache.layers]


def _attention_window(config: Any) -> float:
    """Return how many tokens back the model can attend, or infinity if the config sets no limit."""
    sizes = [getattr(config, name, None) for name in _WINDOW_NAMES]
    return min((size for size in sizes if isinstance(size, int) and size > 0), default=np.inf)


def _tree_layout(
    tree: Continuation, lengths: Tensor, width: int, cached: int, dtype: torch.dtype
) -> dict[str, Any]:
    """Return `position_ids` and `attention_mask` for prompts followed by a prefix tree of class names.

    Each token of a name sees only the prompt and that name, and is positioned as if the name alone followed.
    `lengths` are the prompts' lengths, and `width` is the batch's with the tree appended. The first `cached`
    tokens come from the cache, so they are keys but not queries.
    """
    places = torch.arange(width, device=lengths.device)
    node = places - lengths[:, None]  # [rows, places]: the index in the tree
    is_node = (node >= 0) & (node < len(tree.ids))
    node = node.clamp(0, len(tree.ids) - 1)
    positions = torch.where(is_node, lengths[:, None] + tree.depths[node], places)

    # These are [rows, queries, keys].
    is_later = places > places[cached:, None]
    are_both_nodes = is_node[:, cached:, None] & is_node[:, None]
    is_other_branch = are_both_nodes & ~tree.visible[node[:, cached:, None], node[:, None]]
    is_hidden = is_later | is_other_branch
    mask = is_hidden[:, None].to(dtype) * torch.finfo(dtype).min
    return {"position_ids": positions[:, cached:], "attention_mask": mask}
