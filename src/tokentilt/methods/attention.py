"""Attention as explanation. Each method starts from the rows that the head pools."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from tokentilt.backends.base import Need
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import OfTokens

_CAPACITY = 2**29  # scipy's solver takes int32 capacities, and a residual may reach twice one of them


class OfAttention(OfTokens):
    """A method that reduces the attention maps of all layers."""

    sampling: ClassVar[bool] = False
    needs: ClassVar[Need | None] = "attention"
    shard: ClassVar[int] = 32

    def from_maps(self, maps: np.ndarray, pooling: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[np.ndarray | None]:
        scores = []
        for text, maps in zip(texts, engine.network.attention_maps(texts), strict=True):
            weights = engine.target.query_weights(text)
            if weights is None:
                weights = engine.network.query_weights(maps.shape[1])
            scores.append(self.from_maps(maps, weights))
        return scores

    def passes(self, tokens: int) -> float:
        return 1


class Attention(OfAttention):
    """Attention, averaged over heads, and over an answer's tokens; for the BiLSTM, its attention weights."""

    layers: Literal["last", "all"] = "last"
    """The last layer's attention, or the mean of all layers'."""

    def from_maps(self, maps: np.ndarray, pooling: np.ndarray) -> np.ndarray:
        return pooling @ (maps[-1] if self.layers == "last" else maps.mean(0))


def _with_residual(maps: np.ndarray) -> np.ndarray:
    maps = maps + np.eye(maps.shape[-1])
    return maps / maps.sum(-1, keepdims=True)


class AttentionRollout(OfAttention):
    """The product of all layers' attention, with their residual connections (Abnar and Zuidema 2020)."""

    needs: ClassVar[Need | None] = "transformer"

    def from_maps(self, maps: np.ndarray, pooling: np.ndarray) -> np.ndarray:
        for layer in _with_residual(maps)[::-1]:
            pooling = pooling @ layer
        return pooling


class AttentionFlow(AttentionRollout):
    """The maximum flow to each token, with attention as capacity (Abnar and Zuidema 2020)."""

    max_tokens: PositiveInt = 128
    """Longer texts are skipped and counted: the cost grows with the cube of the length, or faster."""

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[np.ndarray | None]:
        short = [text for text in texts if len(text) <= self.max_tokens]
        scores = iter(super().explain_tokens(engine, short, rngs))
        return [next(scores) if len(text) <= self.max_tokens else None for text in texts]

    def from_maps(self, maps: np.ndarray, pooling: np.ndarray) -> np.ndarray:
        from scipy import sparse
        from scipy.sparse.csgraph import maximum_flow

        layers, count, _ = maps.shape
        if not np.isfinite(maps).all():
            return np.full(count, np.nan)
        # Node l * count + i is token i after l layers. The last node is a source that feeds the top.
        source = (layers + 1) * count
        layer, query, key = np.indices(maps.shape).reshape(3, -1)
        tails = np.concatenate([(layer + 1) * count + query, np.full(count, source)])
        heads = np.concatenate([layer * count + key, layers * count + np.arange(count)])
        capacities = np.rint(_CAPACITY * np.concatenate([_with_residual(maps).ravel(), pooling]))
        edges = (tails.astype(np.int32), heads.astype(np.int32))
        graph = sparse.csr_array((capacities.astype(np.int32), edges), shape=(source + 1, source + 1))
        flows = np.array(
            [maximum_flow(graph, source, token).flow_value for token in range(count)], dtype=float
        )
        return flows / flows.sum()

    def passes(self, tokens: int) -> float:
        return 1 + tokens**2 / 200
