"""Shapley values of hidden tokens, computed by shap."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import Field

from tokentilt.methods.base import Perturbation, Scores

if TYPE_CHECKING:
    from tokentilt.engine.core import Engine
    from tokentilt.engine.coroutines import Ask
    from tokentilt.models.tokens import Tokens


class PartitionShap(Perturbation):
    """Owen values over shap's tree of the text (Lundberg and Lee 2017)."""

    evaluations: int = Field(500, ge=4)
    """The budget of masked texts."""

    sampling: ClassVar[bool] = False
    shard: ClassVar[int] = 32

    def explain_many(
        self, engine: Engine, texts: Sequence[Tokens], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        from tokentilt.engine.coroutines import interleave

        return interleave(engine, [partial(self._owen_values, engine, text) for text in texts], rngs)

    def _owen_values(self, engine: Engine, text: Tokens, ask: Ask) -> Scores:
        from tokentilt.methods.partition import owen_values

        def game(keep: np.ndarray) -> np.ndarray:
            return engine.outputs(ask(engine.mask(text, keep, self.filler)), self.output)

        ends = ask(engine.mask(text, np.array([[False], [True]]).repeat(len(text), 1), self.filler))
        empty, full = engine.outputs(ends, self.output)
        values = owen_values(text, game, empty, full, self.evaluations)[:, text.target]
        return self.scores(engine, text, values, ends[1], (full - empty)[text.target])

    def passes(self, tokens: int) -> float:
        return min(self.evaluations, 0.7 * tokens**2)


class KernelShap(Perturbation):
    """Shapley values by weighted regression on sampled masks (Lundberg and Lee 2017)."""

    samples: int = Field(500, ge=4)
    """Masks. A long text gets at least twice as many as it has tokens, or the regression has no solution."""

    shard: ClassVar[int] = 8

    def explain(self, engine: Engine, text: Tokens, rng: np.random.Generator) -> Scores:
        import shap

        from tokentilt.engine.coroutines import global_random

        words = ~text.special

        def game(kept_words: np.ndarray) -> np.ndarray:
            keep = np.ones((len(kept_words), len(text)), dtype=bool)
            keep[:, words] = kept_words
            return engine.masked(text, keep, self.filler, self.output)

        values = np.zeros(len(text))
        present = np.ones((1, words.sum()))
        change = (game(present) - game(0 * present))[0]
        if np.isfinite(change):
            with global_random(rng):
                explainer = shap.KernelExplainer(game, 0 * present)
                samples = int(self.passes(len(text)))
                values[words] = explainer.shap_values(present[0], nsamples=samples, l1_reg=False, silent=True)
        else:
            values[words] = np.nan
        return self.scores(engine, text, values, engine.predict([text])[0], change)

    def passes(self, tokens: int) -> float:
        return max(self.samples, 2 * tokens)
