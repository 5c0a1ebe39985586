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
        """Return what the kernel needs of a model: nothing for lime's own, and otherwise its embeddings."""
        if self.kernel == "lime":
            return []
        return ["embeddings", "embedding block"] if self.layer == "block" else ["embeddings"]

    def passes(self, tokens: int) -> float:
        """Return the number of masks: `samples`, or else tokens², at least 16 and at most `max_samples`."""
        return self.samples or min(max(tokens**2, 16), self.max_samples)

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        """Draw each text's masks, run them all in shared batches, and fit a regression for each text."""
        requests = [
            engine.mask(text, self._draw_masks(text, rng), self.filler, self.mask_special)
            for text, rng in zip(texts, rngs, strict=True)
        ]
        return [
            self._fit(engine, request.text, request.keep, logits)
            for request, logits in zip(requests, engine.logits(requests), strict=True)
        ]

    def _can_hide(self, text: Features) -> np.ndarray:
        """Return which tokens the masks may hide. They are the variables of the regression."""
        return ~text.fixed if self.mask_special else ~text.special

    def _draw_masks(self, text: Features, rng: np.random.Generator) -> np.ndarray:
        """Return random masks [samples, tokens]. As in lime, the first keeps the whole text.

        The `bernoulli` sampler hides each token with probability 0.5. The `lime` sampler draws a count
        uniformly from 1 to all tokens, and hides that many at random.
        """
        can_hide = self._can_hide(text)
        token_count = int(can_hide.sum())
        samples = int(self.passes(text.size))
        draws = rng.random((samples - 1, token_count))
        keep = np.ones((samples, len(text)), dtype=bool)
        if self.sampler == "bernoulli":
            keep[1:, can_hide] = draws < 0.5
        else:
            hidden_counts = rng.integers(1, token_count + 1, (samples - 1, 1))
            keep[1:, can_hide] = draws.argsort(1) >= hidden_counts
        return keep

    def _fit(self, engine: Engine, text: Features, keep: np.ndarray, logits: np.ndarray) -> Scores:
        """Return each token's coefficient in lime's weighted regression of the output on the masks.

        `logits` has a row for each mask in `keep`. Masks that are closer to the whole text weigh more. Tokens
        that cannot be hidden get 0, and the others get NaN if any logit is not finite.
        """
        from lime.lime_base import LimeBase

        can_hide = self._can_hide(text)
        values = np.where(can_hide, np.nan, 0)
        if np.isfinite(logits).all():
            data = keep[:, can_hide].astype(float)
            if self.kernel == "lime":
                # As in lime: 100 times the cosine distance from the full mask, over a kernel width of 25.
                distances = 100 * (1 - np.sqrt(data.mean(1))) / 25
            else:
                distances = self._embedding_distances(engine, text, keep)
            outputs = engine.target.value(text, logits, self.output)[:, None]
            lime = LimeBase(lambda distance: np.exp(-(distance**2) / 2), random_state=0)
            _, weights, *_ = lime.explain_instance_with_data(
                data, outputs, distances, label=0, num_features=data.shape[1], feature_selection="none"
            )
            # Of an output that never moves, the fit is only rounding error.
            values[can_hide] = [weight for _, weight in sorted(weights)] if np.ptp(outputs) else 0
        return self.scores(engine, text, values, logits[0])

    def _embedding_distances(self, engine: Engine, text: Features, keep: np.ndarray) -> np.ndarray:
        """Return the cosine distance between each masked text's embeddings and the whole text's."""
        totals = np.zeros((3, len(keep)))
        for window in text.windows:
            token_masks = window.token_masks(keep[:, window.units])
            totals += self._embedding_products(engine, window.tokens, token_masks)
        masked_by_whole, masked_squared, whole_squared = totals
        return 1 - masked_by_whole / np.maximum(np.sqrt(masked_squared * whole_squared), 1e-12)

    def _embedding_products(self, engine: Engine, text: Features, keep: np.ndarray) -> np.ndarray:
        """Return the three dot products [3, masks] from which each mask's cosine distance is computed.

        With m the flattened embeddings of the masked text and w those of the whole text, they are m·w, m·m
        and w·w. Fixed tokens are left out. A token's embedding depends on no other token, so only two inputs
        are embedded: one with every token kept, and one with every token hidden.
        """
        is_deleted = engine.filler(self.filler) == DELETED
        # The second row hides all tokens. Deleting would shorten it, so those are set to zero below instead.
        all_and_none = np.array([[True], [is_deleted]]).repeat(len(text), 1)
        rows = engine.mask(text, all_and_none, self.filler, self.mask_special).render().inputs
        kept, hidden = engine.network.embeddings_of(list(rows), self.layer) * ~text.fixed[:, None]
        if is_deleted:
            hidden = hidden * ~self._can_hide(text)[:, None]
        kept_squared = (kept**2).sum(1)
        masked_by_whole = np.where(keep, kept_squared, (kept * hidden).sum(1)).sum(1)
        masked_squared = np.where(keep, kept_squared, (hidden**2).sum(1)).sum(1)
        whole_squared = np.full(len(keep), kept_squared.sum())
        return np.stack([masked_by_whole, masked_squared, whole_squared])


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
        """Draw each text's masks, run them all in shared batches, and fit a Lasso for each text."""
        requests = [
            engine.mask(text, self._draw_masks(text, rng), self.filler)
            for text, rng in zip(texts, rngs, strict=True)
        ]
        return [
            self._fit(engine, request.text, request.keep, logits)
            for request, logits in zip(requests, engine.logits(requests), strict=True)
        ]

    def _draw_masks(self, text: Features, rng: np.random.Generator) -> np.ndarray:
        """Return `samples` masks that keep each unit with probability 0.5.

        A text with no more subsets of units than `samples` gets each subset once instead.
        """
        count = int((~text.special).sum())
        if count <= np.log2(self.samples):
            return all_subsets(text)
        keep = np.ones((self.samples, len(text)), dtype=bool)
        keep[:, ~text.special] = rng.random((self.samples, count)) < 0.5
        return keep

    def _fit(self, engine: Engine, text: Features, keep: np.ndarray, logits: np.ndarray) -> Scores:
        """Return each unit's score: its coefficient in a Lasso regression of the output on the masks.

        `logits` has a row for each mask in `keep`. Masks and outputs are scaled to unit variance for the fit,
        and the coefficients are scaled back. Special units get 0, and the others get NaN if any output is not
        finite.
        """
        from sklearn import linear_model, preprocessing

        outputs = engine.target.value(text, logits, self.output)
        values = np.where(text.special, 0, np.nan)
        if np.isfinite(outputs).all():
            spread = outputs.std() or 1
            scaler = preprocessing.StandardScaler()
            masks = scaler.fit_transform(keep[:, ~text.special].astype(float))
            fitted = linear_model.Lasso(self.alpha, max_iter=100_000, random_state=0)
            fitted.fit(masks, outputs / spread)
            values[~text.special] = fitted.coef_ * spread / scaler.scale_
        return self.scores(engine, text, values, text.logits)

    def passes(self, tokens: int) -> float:
        """Return a text's cost in forward passes: `samples` masks, or all subsets if those are fewer."""
        return min(self.samples, 2.0 ** min(tokens, 30))
