"""Occlusion, the overlap of words with an answer, and the random control."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from tokentilt.backends.base import Need
from tokentilt.core.texts import WORD
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import all_but_one
from tokentilt.features.base import Features
from tokentilt.methods.base import Method, Perturbation
from tokentilt.methods.plug_in import PlugInEngine, PlugInText
from tokentilt.methods.scores import Scores


class Occlusion(Perturbation):
    """The fall in output when one token is hidden (Li et al. 2016)."""

    mask_special: bool = False
    """Hide and score boundary tokens too."""

    sampling: ClassVar[bool] = False
    compares_single_outputs: ClassVar[bool] = True
    shard: ClassVar[int] = 32

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[Scores]:
        """Return, for each unit of each text, how far the output falls when only that unit is hidden."""
        requests = [
            engine.mask(text, all_but_one(len(text)), self.filler, self.mask_special) for text in texts
        ]
        scores = []
        for text, logits in zip(texts, engine.logits(requests), strict=True):
            outputs = engine.target.value(text, logits, self.output)
            falls = outputs[-1] - outputs[:-1]  # the last mask hides nothing
            scores.append(self.scores(engine, text, falls, logits[-1]))
        return scores

    def passes(self, tokens: int) -> float:
        return tokens


class WordOverlap(Method):
    """A baseline that asks no model: each word of the answer shares a point among the units with it."""

    sampling: ClassVar[bool] = False
    needs: ClassVar[Need | None] = "answer"
    shard: ClassVar[int] = 32

    def explain_many(
        self, engine: Engine, texts: Sequence[Features], rngs: Sequence[np.random.Generator]
    ) -> list[np.ndarray]:
        """Return each text's scores, by the words that its units share with the explained statement."""
        return [self._overlap(text, engine.target.name(text, text.target)) for text in texts]

    def _overlap(self, text: Features, answer: str) -> np.ndarray:
        """Return a score for each unit, by the words that it shares with `answer`.

        Each distinct word of the answer is worth 1, split equally among the units that contain it. Case and
        punctuation are ignored.
        """
        words = (word.casefold() for word in WORD.findall(answer) if word[0].isalnum())
        units_by_word = {word: np.zeros(len(text), dtype=bool) for word in words}
        starts, ends = text.offsets.T
        for segment, string in enumerate(text.document.segments):
            is_in_segment = (text.segment == segment) & ~text.special
            for match in WORD.finditer(string):
                word = match[0].casefold()
                if word in units_by_word:
                    units_by_word[word] |= is_in_segment & (starts < match.end()) & (ends > match.start())
        points = np.zeros(len(text))
        for has_word in units_by_word.values():
            if has_word.any():
                points += has_word / has_word.sum()
        return points

    def passes(self, tokens: int) -> float:
        return 1


class Random(Method):
    """Uniform random scores: the control that shows what chance looks like."""

    shard: ClassVar[int] = 512

    def explain(self, engine: PlugInEngine, text: PlugInText, rng: np.random.Generator) -> np.ndarray:
        return rng.random(len(text))

    def passes(self, tokens: int) -> float:
        return 1
