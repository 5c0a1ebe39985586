"""Methods that score tokens, whatever the unit: gradients and attention. A unit pools its tokens' scores."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, Literal, cast

import numpy as np

from tokentilt.engine.core import Engine
from tokentilt.engine.units import UnitEngine
from tokentilt.methods.base import Method, Scores, as_scores
from tokentilt.models.tokens import Tokens
from tokentilt.models.units import Units, Window


class OfTokens(Method):
    """A method that scores the tokens of each of the model's inputs."""

    pooling: Literal["sum", "mean", "max"] = "sum"
    """How a unit's tokens make its score. `sum` keeps completeness, and can favour long units."""

    def explain_tokens(
        self, engine: Engine, texts: Sequence[Tokens], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        raise NotImplementedError

    def explain_many(
        self, engine: Engine, texts: Sequence[Tokens], rngs: Sequence[np.random.Generator]
    ) -> Sequence[Any]:
        if not isinstance(engine, UnitEngine):
            return self.explain_tokens(engine, texts, rngs)
        inputs = [
            (replace(tokens, target=text.target), rng)
            for text, rng in zip(texts, rngs, strict=True)
            for tokens in engine.inputs_of(text)
        ]
        found = iter(self.explain_tokens(engine, [one for one, _ in inputs], [rng for _, rng in inputs]))
        return [
            self._of_text(text, [*islice(found, len(text.windows))], engine.window_weights(text))
            for text in cast(Sequence[Units], texts)
        ]

    def _of_text(self, text: Units, by_window: list[Any], weights: np.ndarray) -> Scores | None:
        if any(scores is None for scores in by_window):
            return None
        values, magnitudes, change = [], [], 0.0
        for window, scores, weight in zip(text.windows, map(as_scores, by_window), weights, strict=True):
            values.append(weight * self._pooled(window, scores.values))
            magnitudes.append(
                weight * self._pooled(window, np.broadcast_to(scores.magnitude, len(scores.values)))
            )
            change += weight * (scores.output_change - scores.values[window.owners < 0].sum())
        return Scores(
            np.concatenate(values), np.concatenate(magnitudes), change if self.pooling == "sum" else np.nan
        )

    def _pooled(self, window: Window, values: np.ndarray) -> np.ndarray:
        """A unit that the tokenizer drops whole gets 0."""
        owned, count = window.owners >= 0, window.units.stop - window.units.start
        owners, values = window.owners[owned], values[owned]
        sizes = np.bincount(owners, minlength=count)
        if self.pooling == "max":
            largest = np.where(sizes > 0, -np.inf, 0)
            with np.errstate(invalid="ignore"):  # a method may give no magnitudes
                np.maximum.at(largest, owners, values)
            return largest
        return np.bincount(owners, values, count) / (sizes.clip(1) if self.pooling == "mean" else 1)
