"""Linear models of the output on random masks: LIME, fitted by lime, and scikit-learn's Lasso."""

from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from tokentilt.backends.base import Need
from tokentilt.core.outputs import Scale
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import all_subsets
from tokentilt.features.base import DELETED, Features
from tokentilt.methods.base import Layer, Perturbation
from tokentilt.methods.scores import Scores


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
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        masks = [self._sample(text, rng) for text, rng in zip(texts, rngs, strict=True)]
        pairs = list(zip(texts, masks, strict=True))
        logits = engine.logits(
            [engine.mask(text, keep, self.filler, self.mask_special) for text, keep in pairs]
        )
        return [
            self._fit(engine, text, keep, found) for (text, keep), found in zip(pairs, logits, strict=True)
        ]

    def _features(self, text: Features) -> np.ndarray:
        return ~text.fixed if self.mask_special else ~text.special

    def _sample(self, text: Features, rng: np.random.Generator) -> np.ndarray:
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

    def _fit(self, engine: Engine, text: Features, keep: np.ndarray, logits: np.ndarray) -> Scores:
        from lime.lime_base import LimeBase

        features = self._features(text)
        values = np.where(features, np.nan, 0)
        if np.isfinite(logits).all():
            data = keep[:, features].astype(float)
            if self.kernel == "lime":  # lime: 100 times the cosine distance of the masks, at width 25
                distances = 100 * (1 - np.sqrt(data.mean(1))) / 25
            else:
                distances = self._embedding_distances(engine, text, keep)
            outputs = engine.target.value(text, logits, self.output)[:, None]
            _, weights, *_ = LimeBase(
                lambda d: np.exp(-(d**2) / 2), random_state=0
            ).explain_instance_with_data(data, outputs, distances, 0, data.shape[1], feature_selection="none")
            values[features] = [weight for _, weight in sorted(weights)]
        return self.scores(engine, text, values, logits[0])

    def _embedding_distances(self, engine: Engine, text: Features, keep: np.ndarray) -> np.ndarray:
        """A token's embedding depends on no other token, so two rows give the cosine of every mask."""
        inputs = [(one.tokens, one.token_masks(keep[:, one.units])) for one in text.windows]
        products, squares, whole = sum(self._embedding_products(engine, *one) for one in inputs)  # type: ignore[misc]
        return 1 - products / np.maximum(np.sqrt(squares * whole), 1e-12)

    def _embedding_products(self, engine: Engine, text: Features, keep: np.ndarray) -> np.ndarray:
        """[3, masks]: the masked text's embeddings times the whole text's, and each times itself."""
        is_deleted = engine.filler(self.filler) == DELETED
        staying = text.fixed if self.mask_special else text.special
        all_and_none = np.array([[True], [is_deleted]]).repeat(len(text), 1)
        rows = engine.mask(text, all_and_none, self.filler, self.mask_special).render().inputs
        kept, hidden = engine.network.embeddings_of(list(rows), self.layer) * ~text.fixed[:, None]
        if is_deleted:
            hidden = hidden * staying[:, None]
        own = (kept**2).sum(1)
        products = np.where(keep, own, (kept * hidden).sum(1)).sum(1)
        squares = np.where(keep, own, (hidden**2).sum(1)).sum(1)
        return np.stack([products, squares, np.full(len(keep), own.sum())])


class Lasso(Perturbation):
    """A sparse regression on random halves of the text, as in ContextCite (Cohen-Wang et al. 2024)."""

    output: Scale = "contrast"
    """What is explained: the logit less the mean of all classes' logits."""
    samples: int = Field(64, ge=4)
    """Random halves. A text that has no more subsets than this gets each of them once."""
    alpha: PositiveFloat = 0.01
    """The weight of the penalty, with the masks and the outputs scaled to a standard deviation of 1."""

    _library: ClassVar[str] = "sklearn.linear_model"

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        requests = [
            engine.mask(text, self._halves(text, rng), self.filler)
            for text, rng in zip(texts, rngs, strict=True)
        ]
        return [
            self._fit(engine, request.text, request.keep, logits)
            for request, logits in zip(requests, engine.logits(requests), strict=True)
        ]

    def _halves(self, text: Features, rng: np.random.Generator) -> np.ndarray:
        count = int((~text.special).sum())
        if count <= np.log2(self.samples):
            return all_subsets(text)
        keep = np.ones((self.samples, len(text)), dtype=bool)
        keep[:, ~text.special] = rng.random((self.samples, count)) < 0.5
        return keep

    def _fit(self, engine: Engine, text: Features, keep: np.ndarray, logits: np.ndarray) -> Scores:
        from sklearn import linear_model, preprocessing

        outputs = engine.target.value(text, logits, self.output)
        values = np.where(text.special, 0, np.nan)
        if np.isfinite(outputs).all():
            scaler, spread = preprocessing.StandardScaler(), outputs.std() or 1
            masks = scaler.fit_transform(keep[:, ~text.special].astype(float))
            fitted = linear_model.Lasso(self.alpha, max_iter=100_000, random_state=0)
            fitted.fit(masks, outputs / spread)
            values[~text.special] = fitted.coef_ * spread / scaler.scale_
        return self.scores(engine, text, values, text.logits)

    def passes(self, tokens: int) -> float:
        return min(self.samples, 2.0 ** min(tokens, 30))
