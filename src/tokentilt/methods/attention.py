"""Attention as explanation. Each method starts from the rows that the head pools."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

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

    def from_maps(self, maps: np.ndarray, query_weights: np.ndarray) -> np.ndarray:
        """Return each token's score, from attention [layers, queries, tokens] and each query's weight."""
        raise NotImplementedError

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[np.ndarray | None]:
        """Return a score for each token of each text, computed from its attention maps by `from_maps`.

        The maps' rows (queries) are weighted as the target says, such as equally over an answer's tokens.
        Otherwise the rows are those that the classification head reads, such as that of [CLS].
        """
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

    def from_maps(self, maps: np.ndarray, query_weights: np.ndarray) -> np.ndarray:
        """Return the attention that each token gets, as a weighted mean over the queries.

        The attention is that of the last layer, or the mean of all layers, as the option `layers` says.
        """
        return query_weights @ (maps[-1] if self.layers == "last" else maps.mean(0))


def _with_residual(maps: np.ndarray) -> np.ndarray:
    """Return the maps with the identity added for the residual connection, and rows that sum to 1."""
    maps = maps + np.eye(maps.shape[-1])
    return maps / maps.sum(-1, keepdims=True)


class AttentionRollout(OfAttention):
    """The product of all layers' attention, with their residual connections (Abnar and Zuidema 2020)."""

    needs: ClassVar[Need | None] = "transformer"

    def from_maps(self, maps: np.ndarray, query_weights: np.ndarray) -> np.ndarray:
        """Return each token's rollout score: the query weights times the product of all layers' attention.

        Each layer's map includes its residual connection. They are multiplied from the last layer to the
        first.
        """
        weights = query_weights
        for layer in _with_residual(maps)[::-1]:
            weights = weights @ layer
        return weights


class AttentionFlow(AttentionRollout):
    """The maximum flow to each token, with attention as capacity (Abnar and Zuidema 2020)."""

    max_tokens: PositiveInt = 128
    """Longer texts are skipped and counted: the cost grows with the cube of the length, or faster."""

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> Sequence[np.ndarray | None]:
        """Return each text's scores, or None for one that is longer than `max_tokens`."""
        short = [text for text in texts if len(text) <= self.max_tokens]
        scores = iter(super().explain_tokens(engine, short, rngs))
        return [next(scores) if len(text) <= self.max_tokens else None for text in texts]

    def from_maps(self, maps: np.ndarray, query_weights: np.ndarray) -> np.ndarray:
        """Return the maximum flow from the top layer to each input token, as a share of all flows."""
        from scipy.sparse.csgraph import maximum_flow

        token_count = maps.shape[1]
        if not np.isfinite(maps).all():
            return np.full(token_count, np.nan)
        graph = _flow_graph(maps, query_weights)
        source = graph.shape[0] - 1
        flows = np.array(
            [maximum_flow(graph, source, token).flow_value for token in range(token_count)], dtype=float
        )
        return flows / flows.sum()

    def passes(self, tokens: int) -> float:
        """Return a text's estimated cost in forward passes: one, plus the time of the max-flow solver."""
        return 1 + tokens**2 / 200


def _flow_graph(maps: np.ndarray, query_weights: np.ndarray) -> Any:
    """Return the graph for attention flow, as a sparse matrix of integer capacities [from node, to node].

    Node `l * tokens + i` is token i after l layers. Each attention weight in `maps` [layers, queries,
    tokens], with the residual connection added, is an edge from its query to its key one layer below. The
    last node is a source that feeds the top layer by `query_weights`.
    """
    from scipy import sparse

    layers, tokens, _ = maps.shape
    source = (layers + 1) * tokens
    layer, query, key = np.indices(maps.shape).reshape(3, -1)
    from_nodes = np.concatenate([(layer + 1) * tokens + query, np.full(tokens, source)])
    to_nodes = np.concatenate([layer * tokens + key, layers * tokens + np.arange(tokens)])
    capacities = np.rint(_CAPACITY * np.concatenate([_with_residual(maps).ravel(), query_weights]))
    edges = (from_nodes.astype(np.int32), to_nodes.astype(np.int32))
    return sparse.csr_array((capacities.astype(np.int32), edges), shape=(source + 1, source + 1))
