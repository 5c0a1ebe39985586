"""The method `greedy`: `top_sets.py` searches each text, and the texts' searches share batches."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from tokentilt.core.outputs import Scale
from tokentilt.engine.core import Engine
from tokentilt.engine.coroutines import Ask, interleave
from tokentilt.features.base import Features
from tokentilt.methods import top_sets
from tokentilt.methods.base import Filler, Perturbation
from tokentilt.methods.scores import Scores

_SIDE_BY_SIDE = 2**23  # masks times units, of the texts that are searched together


class Greedy(Perturbation):
    """A search for the units that give the output when kept alone, and take it away when removed."""

    output: Scale = "contrast"
    """What is explained: the logit less the mean of all classes' logits."""
    filler: Filler = "delete"
    """How a unit is hidden: `delete`, or the token `mask`, `pad` or `unk`."""

    shard: ClassVar[int] = 32
    repeats: ClassVar[int] = 3
    compares_single_outputs: ClassVar[bool] = True

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        """Return each text's scores. A step of one search is small, so many searches run side by side."""
        searches = [
            partial(self._search, engine, text, noise, rng)
            for text, noise, rng in zip(texts, self._noises(engine, texts), rngs, strict=True)
        ]
        mask_cells = [self.passes(text.size) * len(text) for text in texts]
        return interleave(engine, searches, rngs, mask_cells, _SIDE_BY_SIDE)

    def _noises(self, engine: Engine, texts: Sequence[Features]) -> list[float]:
        """Return for each text how far the model's outputs for it lie apart, when it is asked again."""
        if engine.backend.is_deterministic:
            return [0] * len(texts)
        askings = [[text.logits for text in texts], *engine.asked_again(texts, self.repeats)]
        return [
            float(np.ptp(engine.target.value(text, np.array(logits), self.output)))
            for text, *logits in zip(texts, *askings, strict=True)
        ]

    def _search(
        self, engine: Engine, text: Features, noise: float, rng: np.random.Generator, ask: Ask
    ) -> Scores:
        """Return one text's scores. `ask` gives the logits of its masks, in batches with other texts'."""
        target = engine.target
        places = np.flatnonzero(~text.special)
        has_probability = not target.gives_scores and text.foil is None

        def game(kept_units: np.ndarray) -> top_sets.Outputs:
            """Return the model's outputs for masks [rows, explained units]."""
            keep = np.ones((len(kept_units), len(text)), dtype=bool)
            keep[:, places] = kept_units
            logits = ask(engine.mask(text, keep, self.filler))
            probabilities = target.value(text, logits) if has_probability else np.full(len(keep), np.nan)
            return top_sets.Outputs(target.value(text, logits, self.output), probabilities)

        rounding = top_sets.ROUNDING * target.magnitude(text, text.logits, self.output)
        values = np.zeros(len(text))
        values[places] = top_sets.search(game, len(places), noise, rounding, rng)
        return self.scores(engine, text, values, text.logits)

    def passes(self, tokens: int) -> float:
        return top_sets.passes(tokens)

    def passes_if_rough(self, tokens: int) -> float:
        return top_sets.passes(tokens) + top_sets.random_subset_count(tokens)
