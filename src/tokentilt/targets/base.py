"""The interface of targets. A target turns a backend's output into the number that is explained.

It does so in two steps. `logits` gives one number for each thing that could be explained, such as each class.
`value` then picks the one that is explained of a text, on the scale that a method asks for.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from tokentilt.backends.base import Backend, Need
from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP, ModelRequest
from tokentilt.core.errors import InputError, suggest
from tokentilt.core.outputs import Head, on_scale
from tokentilt.features.base import Features
from tokentilt.readers import labels

# Reasons why a method is left out. A study's plan gives them too, before any model is loaded.
NO_ANSWER = "it needs an answer in words, which `generate` or `answer` gives"
SEVERAL_QUERIES = "it follows attention from one token, and an answer has several"


class Target(ABC):
    """What is explained in one run. The defaults suit a target of one or more plain scores."""

    explains_answer: ClassVar[bool] = False
    classes: Sequence[str] = ("score",)  # the name of each logit
    head: Head = "identity"  # how the model's logits become probabilities
    generates = False  # whether the model first writes an answer to each document

    def __init__(self, backend: Backend, request: ModelRequest) -> None:
        self.backend = backend
        self.request = request

    @classmethod
    @abstractmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        """Return whether the request means this target, and the backend's outputs can serve it."""

    # From an output to the explained number

    @abstractmethod
    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        """Return [rows, logits] from the backend's outputs [rows, entries] for masked copies of a text."""

    def on_scale(self, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return logits [..., logits] as probabilities, as contrasts, or unchanged."""
        return on_scale(logits, self.head, scale)

    def value(self, text: Features, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return the number that is explained of a text, for each row of logits."""
        return self.on_scale(logits, scale)[..., text.target]

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        """Return `value` beside the numbers that compete with it [rows, numbers], and which of them it is."""
        return self.value(text, logits, scale)[:, None], 0

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
        """Return the size of the terms behind `value`, to which its rounding error is proportional."""
        return float(np.abs(logits).max())

    def divisor(self, text: Features) -> int:
        """Return what a text's values are divided by, before they are averaged with those of other texts."""
        return 1

    @property
    def gives_scores(self) -> bool:
        """Whether the outputs are plain numbers, and no probabilities."""
        return self.head == "identity"

    # Choosing and naming

    def check(self, choice: str | None) -> None:
        """Refuse a choice that `choose` could not follow, before any long work."""
        if choice not in (None, *KINDS_OF_TARGET):
            self.index_of(str(choice))
        if self.request.foil:
            raise InputError(
                "`foil` sets one class against another, and this model has one output. Remove it."
            )

    def choose(self, text: Features, choice: str | None) -> Features:
        """Return the text with the logit to explain: the `predicted` one, the `gold` one, or a named one."""
        if choice in (None, "predicted"):
            return replace(text, target=text.predicted)
        if choice != "gold":
            return replace(text, target=self.index_of(str(choice)))
        if text.document.label is None:
            raise InputError(
                f"Text {text.document.instance} has no label, which `target: gold` needs. Give labels."
            )
        return replace(text, target=text.document.label)

    def index_of(self, name: str, option: str = "target") -> int:
        """Return the index of the class that the option `target` or `foil` names."""
        if len(self.classes) == 1 and name in ("0", "1", "score"):
            return 0
        try:
            index = labels.match([name], list(self.classes), set(), [option])[0]
        except InputError:
            index = None
        if index is None:
            others = KINDS_OF_TARGET if option == "target" else [RUNNER_UP]
            raise InputError(f"{option}: '{name}' is not valid; {suggest(name, [*others, *self.classes])}")
        return index

    def name(self, text: Features, index: int) -> str:
        """Return what one of a text's logits stands for."""
        return self.classes[index]

    @property
    def own_classes(self) -> Sequence[str]:
        """The model's own names for `classes`, where a user gave others."""
        return self.classes

    def caveat(self, text: Features) -> str | None:
        """Return a code for what makes this text's output a poor thing to explain, if anything does."""
        return None

    def settings(self) -> dict[str, Any]:
        """Return every choice of the target's that moves a score. It is stored with the scores."""
        return {}

    # For methods that look into a network

    def lacks(self, need: Need) -> str | None:
        """Return why a method with this need cannot explain this target, or None if it can."""
        if need == "answer":
            return NO_ANSWER
        if need == "gradients" and type(self).differentiable is Target.differentiable:
            return "what is explained has no gradient"
        return None

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        """Return `logits` and `value` as one torch module. See `targets/gradients.py`."""
        raise NotImplementedError

    def query_weights(self, text: Features) -> np.ndarray | None:
        """Return the weight of each query's attention, or None where the network's own head decides it."""
        return None


def runner_up(text: Features, beside: int) -> int:
    """Return the index of a text's largest logit but for one."""
    return next(int(index) for index in np.argsort(-text.logits, kind="stable") if index != beside)
