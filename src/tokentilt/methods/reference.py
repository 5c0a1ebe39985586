"""The method that stands for the model's own dependence on each token, and so for its position bias.

It is a Shapley estimate whose masks treat all positions alike. Occlusion would not do: it has a position
bias of its own, since it hides one token of an otherwise whole text.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from tokentilt.core.outputs import Scale
from tokentilt.core.units import FEW
from tokentilt.engine.core import Engine
from tokentilt.engine.coroutines import Ask
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.methods.scores import Scores
from tokentilt.methods.shapley import ExactShap, QuickShap, Shap

REFERENCE = "(reference)"  # its name beside other methods, none of which can have this one

_STAGES = [QuickShap(per_token=masks, samples=8 * masks) for masks in (8, 8, 16, 32)]
_EXACT = ExactShap(output="contrast")


class Reference(Shap):
    """Independent estimates are averaged, until a new one has the top token of all those before it.

    A noisy estimate would spread the top tokens evenly, and a method that follows the model's position
    bias would be blamed for it. The draws are seeded by this class's name, so no candidate shares them.
    """

    output: Scale = "contrast"
    exact_up_to: int = 0  # units of a text

    shard: ClassVar[int] = 8

    def values(self, engine: Engine, text: Features, ask: Ask) -> Scores:
        """Return the text's Shapley values: exact up to `exact_up_to` units, and otherwise estimated.

        The estimate is a mean of up to four Kernel SHAP runs, weighted by their masks per token. It stops
        early once a run covers every subset, or has the same top token as the mean of the runs before it.
        `ask` gives the logits of masks.
        """
        if text.size <= self.exact_up_to:
            return _EXACT.for_unit(engine.unit).values(engine, text, ask)
        subset_count = 2 ** int((~text.special).sum())
        weighted_sum = np.zeros(len(text))
        weight = 0
        for stage in _STAGES:
            estimate = stage.for_unit(engine.unit).values(engine, text, ask)
            is_exact = stage.masks(text) >= subset_count - 2  # all but the empty and the full subset
            agrees = weight > 0 and _top_token(estimate.values, text) == _top_token(weighted_sum, text)
            weighted_sum += stage.per_token * estimate.values
            weight += stage.per_token
            if is_exact or agrees:
                break
        return replace(estimate, values=weighted_sum / weight)

    def passes(self, tokens: int) -> float:
        """Return the cost in forward passes of a typical text, which needs three of the four estimates.

        A text whose top token is a near tie needs the fourth too, and costs twice as much. The cost is never
        more than the number of subsets.
        """
        if tokens <= self.exact_up_to:
            return _EXACT.passes(tokens)
        return min(sum(stage.passes(tokens) for stage in _STAGES[:3]), 2.0 ** min(tokens, 30))


def _top_token(scores: np.ndarray, text: Features) -> int:
    """Return the index of the highest score, among the tokens that are explained."""
    return int(scores[~text.special].argmax())


def reference_method(target: str | None, unit: str = "token") -> Method:
    """Return the method that computes the reference: the model's own Shapley values for `target`.

    They are exact for a text of at most `FEW` words or larger units. For tokens they are always estimated.
    """
    return Reference.parse({"target": target, "exact_up_to": 0 if unit == "token" else FEW})
