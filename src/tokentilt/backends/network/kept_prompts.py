"""What a language model computed for its latest prompts, so that it need not read them again."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache

from tokentilt.backends.network.prefix_tree import common_length

T = TypeVar("T")
Layers = list[tuple[Tensor, Tensor]]  # each layer's keys and values, [1, heads, tokens, dimensions]

MOST_KEPT_TOKENS = 8192


class KeptPrompts(Generic[T]):
    """Prompts with their states. Beyond `MOST_KEPT_TOKENS`, the oldest is forgotten."""

    def __init__(self) -> None:
        self._prompts: list[tuple[np.ndarray, T]] = []

    def keep(self, ids: np.ndarray, states: T) -> None:
        """Keep the states that the model computed for these ids."""
        self._prompts.append((ids, states))
        while sum(len(kept) for kept, _ in self._prompts) > MOST_KEPT_TOKENS:
            del self._prompts[0]

    def states_of(self, ids: np.ndarray) -> T | None:
        """Return the states of this very prompt, or None if it is not kept."""
        return next((states for kept, states in self._prompts if np.array_equal(kept, ids)), None)

    def nearest(self, ids: np.ndarray) -> tuple[int, T | None]:
        """Return the length of the longest beginning that a kept prompt shares with `ids`, and its states."""
        shared = [(common_length(ids, kept), states) for kept, states in self._prompts]
        return max(shared, key=lambda pair: pair[0], default=(0, None))


def cache_of(length: int, layers: Layers | None) -> DynamicCache:
    """Return a new cache with the first `length` keys and values of these layers."""
    cache = DynamicCache()
    for index, (keys, values) in enumerate(layers if layers and length else []):
        cache.update(keys[..., :length, :], values[..., :length, :], index)
    return cache


def stacked(caches: Sequence[DynamicCache]) -> DynamicCache:
    """Return the caches of single rows as the cache of one batch, which is padded on the left."""
    width = max(cache.get_seq_length() for cache in caches)

    def padded(states: Tensor) -> Tensor:
        return torch.nn.functional.pad(states, (0, 0, width - states.shape[-2], 0))

    batch = DynamicCache()
    for index, layers in enumerate(zip(*(cache.layers for cache in caches), strict=True)):
        keys = torch.cat([padded(layer.keys) for layer in layers])
        values = torch.cat([padded(layer.values) for layer in layers])
        batch.update(keys, values, index)
    return batch
