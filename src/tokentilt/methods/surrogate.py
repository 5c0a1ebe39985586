"""LIME, fitted by the lime package."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from tokentilt.engine.core import Engine
from tokentilt.methods.base import Layer, Perturbation, Scores
from tokentilt.models.tokens import Tokens
from tokentilt.tasks.base import DELETED, Need


class Lime(Perturbation):
    """A ridge regression of the output on which tokens are kept (Ribeiro et al. 2016)."""

    samples: int | None = Field(None, ge=2)
    """Masks. Default: the square of the text's length, from 16 up to `max_samples`."""
    max_samples: int = Field(5000, ge=16)
    """The most masks that the default gives a text. An audit lowers it to 1000."""
    sampler: Literal["lime", "bernoulli"] = "lime"
    """`lime` hides a uniformly drawn number of tokens; `bernoulli` hides each with probability 0.5."""
    kernel: Literal["lime", "embedding"] = "lime"
    """A mask's weight: lime's own, or exp(-d²/2) for the cosine distance d of the embeddings."""
    layer: Layer = "word"
    """The embeddings of the `embedding` kernel."""
    mask_special: bool = False
    """Hide and score boundary tokens too."""

    shard: ClassVar[int] = 8
    _library: ClassVar[str] = "lime.lime_base"

    def requirements(self) -> list[Need]:
        if self.kernel == "lime":
            return []
        return ["embeddings", "embedding block"] if self.layer == "block" else ["embeddings"]

    def passes(self, tokens: int) -> float:
        return self.samples or min(max(tokens**2, 16), self.max_samples)

    def explain_many(
        self, engine: Engine, texts: Sequence[Tokens], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        masks = [self._sample(text, rng) for text, rng in zip(texts, rngs, strict=True)]
        pairs = list(zip(texts, masks, strict=True))
        logits = engine.logits(
            [engine.mask(text, keep, self.filler, self.mask_special) for text, keep in pairs]
        )
        return [
            self._fit(engine, text, keep, found) for (text, keep), found in zip(pairs, logits, strict=True)
        ]

    def _features(self, text: Tokens) -> np.ndarray:
        return ~text.fixed if self.mask_special else ~text.special

    def _sample(self, text: Tokens, rng: np.random.Generator) -> np.ndarray:
        """Masks [samples, tokens]. As in lime, the first is the whole text."""
        features = self._features(text)
        samples, count = int(self.passes(text.size)), int(features.sum())
        draws = rng.random((samples - 1, count))
        keep = np.ones((samples, len(text)), dtype=bool)
        if self.sampler == "bernoulli":
            keep[1:, features] = draws < 0.5
        else:
            keep[1:, features] = draws.argsort(1) >= rng.integers(1, count + 1, (samples - 1, 1))
        return keep

    def _fit(self, engine: Engine, text: Tokens, keep: np.ndarray, logits: np.ndarray) -> Scores:
        from lime.lime_base import LimeBase

        features = self._features(text)
        values = np.where(features, np.nan, 0)
        if np.isfinite(logits).all():
            data = keep[:, features].astype(float)
            if self.kernel == "lime":  # lime: 100 times the cosine distance of the masks, at width 25
                distances = 100 * (1 - np.sqrt(data.mean(1))) / 25
            else:
                distances = self._embedding_distances(engine, text, keep)
            outputs = engine.outputs(logits, self.output)
            _, weights, *_ = LimeBase(
                lambda d: np.exp(-(d**2) / 2), random_state=0
            ).explain_instance_with_data(
                data, outputs, distances, text.target, data.shape[1], feature_selection="none"
            )
            values[features] = [weight for _, weight in sorted(weights)]
        return self.scores(engine, text, values, logits[0])

    def _embedding_distances(self, engine: Engine, text: Tokens, keep: np.ndarray) -> np.ndarray:
        """A token's embedding depends on no other token, so two rows give the cosine of every mask."""
        from tokentilt.models.batches import Batch

        task = engine.neural
        ends, type_ids = engine.mask(text, np.array([[True], [False]]), self.filler, self.mask_special)
        deleted = ends == DELETED
        batch = Batch.pad([(np.where(deleted, text.ids, ends), type_ids)], task.pad_id, task.device)
        embedded = task.embed(batch, self.layer).cpu().double().numpy()
        kept, hidden = embedded * ~(deleted | text.fixed)[..., None]
        own = (kept**2).sum(1)
        products = np.where(keep, own, (kept * hidden).sum(1)).sum(1)
        squares = np.where(keep, own, (hidden**2).sum(1)).sum(1)
        return 1 - products / np.maximum(np.sqrt(squares * own.sum()), 1e-12)
