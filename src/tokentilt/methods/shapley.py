"""Shapley values of hidden tokens, computed by shap, or from all subsets."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.special import comb

from tokentilt.core.outputs import Scale
from tokentilt.core.units import FEW
from tokentilt.engine.core import Engine
from tokentilt.engine.coroutines import Ask, interleave
from tokentilt.engine.masks import all_subsets
from tokentilt.features.base import Features
from tokentilt.methods.base import Perturbation
from tokentilt.methods.scores import Scores

_TREE_PASSES = 4  # the tree's time grows as a pass's does, and is about that of a few on a small model
_SIDE_BY_SIDE = 2**21  # masks times tokens. shap holds all of a text's masks for as long as it runs
# Masks come in complementary pairs. Two for each token give as many equations as scores, and none to spare.
_FEWEST_PER_TOKEN = 3


class Shap(Perturbation):
    """shap asks for one text's masks a few at a time, so the texts run side by side and share batches."""

    _library: ClassVar[str] = "shap"

    def values(self, engine: Engine, text: Features, ask: Ask) -> Scores:
        """Return one text's scores. `ask` gives the logits of its masks, in batches with other texts'."""
        raise NotImplementedError

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        """Return each text's scores, from `values`. The texts run as coroutines, and share batches."""
        explainers = [partial(self.values, engine, text) for text in texts]
        mask_cells = [self.passes(text.size) * len(text) for text in texts]
        return interleave(engine, explainers, rngs, mask_cells, _SIDE_BY_SIDE)


class PartitionShap(Shap):
    """Owen values over shap's tree of the text (Lundberg and Lee 2017)."""

    evaluations: int = Field(500, ge=4)
    """The budget of masked texts."""

    sampling: ClassVar[bool] = False
    shard: ClassVar[int] = 32

    def values(self, engine: Engine, text: Features, ask: Ask) -> Scores:
        """Return the Owen value of each token that is not fixed, for the explained class."""
        from tokentilt.methods.partition import owen_values

        def game(kept_players: np.ndarray) -> np.ndarray:
            """Return all classes' outputs [rows, classes] for masks over the tokens that are not fixed.

            shap needs every class, since it spends its budget wherever any class's output changes.
            """
            keep = np.ones((len(kept_players), len(text)), dtype=bool)
            keep[:, ~text.fixed] = kept_players
            logits = ask(engine.mask(text, keep, self.filler))
            return engine.target.all_values(text, logits, self.output)[0]

        none_and_all = np.array([[False], [True]]).repeat(len(text), 1)
        end_logits = ask(engine.mask(text, none_and_all, self.filler))
        (empty, full), column = engine.target.all_values(text, end_logits, self.output)
        values = np.zeros(len(text))
        values[~text.fixed] = owen_values(text, game, empty, full, self.evaluations)[:, column]
        return self.scores(engine, text, values, end_logits[1], (full - empty)[column])

    def passes(self, tokens: int) -> float:
        """Return a text's estimated cost in forward passes: its masks, plus the time to build the tree.

        A short text needs only about 0.7 × tokens² masks, which may be less than the budget of `evaluations`.
        """
        return min(self.evaluations, 0.7 * tokens**2) + _TREE_PASSES


class KernelShap(Shap):
    """Shapley values by weighted regression on sampled masks (Lundberg and Lee 2017)."""

    samples: int = Field(500, ge=4)
    """Masks. A text gets at least three for each token, as the regression is mostly noise with fewer."""

    shard: ClassVar[int] = 8
    revision: ClassVar[int] = 2

    def values(self, engine: Engine, text: Features, ask: Ask) -> Scores:
        """Return shap's estimate of each token's Shapley value, or NaN if an output is not finite."""
        import shap

        players = ~text.special

        def logits(kept_players: np.ndarray) -> np.ndarray:
            """Return the logits for masks [rows, explained tokens]. Boundary and fixed tokens are kept."""
            keep = np.ones((len(kept_players), len(text)), dtype=bool)
            keep[:, players] = kept_players
            return ask(engine.mask(text, keep, self.filler))

        def game(kept_players: np.ndarray) -> np.ndarray:
            """Return the explained number for each mask [rows, explained tokens]. This is shap's model."""
            return engine.target.value(text, logits(kept_players), self.output)

        # shap explains the mask that keeps all tokens, against the mask that keeps none as its background.
        none_and_all = np.array([[0.0], [1.0]]).repeat(players.sum(), 1)
        empty, full = game(none_and_all)
        values = np.where(players, np.nan, 0)
        if np.isfinite(full - empty):
            explainer = shap.KernelExplainer(game, none_and_all[:1])
            values[players] = explainer.shap_values(
                none_and_all[1], nsamples=self.masks(text), l1_reg=False, silent=True
            )
        return self.scores(engine, text, values, logits(none_and_all)[1], full - empty)

    def masks(self, text: Features) -> int:
        """Return how many masks shap may draw. It draws them in complementary pairs, and none twice."""
        return int(self.passes(text.size))

    def passes(self, tokens: int) -> float:
        """Return a text's cost in forward passes: `samples` masks, or more if a long text needs more."""
        return max(self.samples, _FEWEST_PER_TOKEN * tokens)


class QuickShap(KernelShap):
    """Kernel SHAP of the logit, with few masks in complementary pairs."""

    output: Scale = "contrast"
    """What is explained: the logit less the mean of all classes' logits."""
    samples: int = Field(64, ge=4)
    """The fewest masks. With much fewer, two tokens of a short text may never be hidden apart."""
    per_token: int = Field(4, ge=_FEWEST_PER_TOKEN)
    """Masks for each token."""

    shard: ClassVar[int] = 16
    revision: ClassVar[int] = 1  # it always had enough masks

    def masks(self, text: Features) -> int:
        """Return how many masks shap may draw: `per_token` for each explained token, at least `samples`."""
        return max(self.samples, self.per_token * int((~text.special).sum()))

    def passes(self, tokens: int) -> float:
        """Return a text's cost in forward passes: the drawn masks, and the empty and the full mask.

        It is never more than the number of subsets of the tokens.
        """
        every_mask = 2 ** min(int(tokens), 30)
        return min(max(self.samples, self.per_token * tokens) + 2, every_mask)


class ExactShap(Shap):
    """Shapley values from all subsets of a text's units."""

    max_units: int = Field(FEW, ge=1, le=20)
    """A text with more units is refused. Each further unit doubles the cost."""

    sampling: ClassVar[bool] = False
    shard: ClassVar[int] = 4
    _library: ClassVar[str] = ""

    def values(self, engine: Engine, text: Features, ask: Ask) -> Scores:
        """Return each unit's Shapley value: its weighted mean contribution to all subsets of the others."""
        keep = all_subsets(text)
        logits = ask(engine.mask(text, keep, self.filler))
        outputs = engine.target.value(text, logits, self.output)
        players = np.flatnonzero(~text.special)
        subset_sizes = keep[:, players].sum(1)
        values = np.zeros(len(text))
        for player in players:
            has_player = keep[:, player]  # the subsets without it come in the same order
            contributions = outputs[has_player] - outputs[~has_player]
            weights = 1 / (len(players) * comb(len(players) - 1, subset_sizes[has_player] - 1))
            values[player] = weights @ contributions
        return self.scores(engine, text, values, logits[-1], outputs[-1] - outputs[0])

    def why_too_long(self, tokens: int) -> str | None:
        """Return why a text with more than `max_units` units is refused, or None for a shorter text."""
        reason = f"it evaluates all subsets, and its `max_units` is {self.max_units}"
        return reason if tokens > self.max_units else None

    def passes(self, tokens: int) -> float:
        return 2.0 ** min(tokens, self.max_units)
