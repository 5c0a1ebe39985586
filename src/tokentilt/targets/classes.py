"""Targets on a backend that gives a logit for each class: one class or score, or one against a foil."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import log_expit

from tokentilt.backends.base import Backend, ClassBackend
from tokentilt.config.request import KINDS_OF_TARGET, RUNNER_UP, ModelRequest
from tokentilt.core.errors import InputError
from tokentilt.core.outputs import Head, on_scale
from tokentilt.features.base import Features
from tokentilt.targets.base import Target, runner_up


class ClassTarget(Target):
    """One class's output. Where the model's head is the identity, that is a score."""

    backend: ClassBackend

    def __init__(self, backend: ClassBackend, request: ModelRequest) -> None:
        """Set up the target that explains one class's output, with the backend's classes and head."""
        super().__init__(backend, request)
        self.classes = backend.classes
        self.head = backend.head
        # `_link` is the function that turns this target's logits into probabilities.
        # Pooling over windows gives each class's log-odds, so a sigmoid then replaces the softmax.
        self._link: Head = "sigmoid" if request.windows and backend.head == "softmax" else backend.head

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, ClassBackend)

    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        """Return the outputs. Where a masked copy has no score, it counts as having the whole text's."""
        if self.gives_scores and len(text.logits):
            return np.where(self.backend.gives_nothing(outputs)[:, None], text.logits, outputs)
        return outputs

    def on_scale(self, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        return on_scale(logits, self._link, scale)

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        """Return all classes' values [rows, classes] on `scale`, and the column of the explained class."""
        return self.on_scale(logits, scale), text.target

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
        """Return the size to which the rounding error of the explained number is proportional.

        It is the largest |logit|. For a probability p, that is multiplied by p(1 - p), the slope of p with
        respect to its logit.
        """
        largest_logit = super().magnitude(text, logits, scale)
        if scale != "probability" or self.head in ("identity", "rate"):
            return largest_logit
        probability = float(self.value(text, logits))
        return largest_logit * probability * (1 - probability)

    @property
    def own_classes(self) -> Sequence[str]:
        return self.backend.own_classes

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        """Return a torch module from the network's logits to each text's explained class, on `scale`."""
        from tokentilt.targets.gradients import ClassValue

        return ClassValue(texts, self.head, scale, device)


class ClassAgainstFoil(ClassTarget):
    """The logarithm of one class's probability over another's, on every scale. Of scores, the difference."""

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, ClassBackend) and request.foil is not None and len(backend.classes) > 1

    def value(self, text: Features, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return log(p(target) / p(foil)) for each row of logits, whatever `scale` is.

        Under a softmax that is the difference of the two logits. Plain scores give their difference too.
        """
        own = logits[..., text.target]
        foil = logits[..., text.foil]
        return log_expit(own) - log_expit(foil) if self._link == "sigmoid" else own - foil

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        """Return the log-odds of target against foil as a single column [rows, 1], and its index, 0."""
        return self.value(text, logits)[:, None], 0

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
        """Return the largest |logit|, which sets the rounding error of the log-odds, whatever `scale` is."""
        return super().magnitude(text, logits, "logit")

    def check(self, choice: str | None) -> None:
        """Check that the target and the foil name classes, and not the same one."""
        target = None if choice in (None, *KINDS_OF_TARGET) else self.index_of(str(choice))
        foil = self._named_foil()
        if foil is not None and foil == target:
            raise InputError(
                f"`target` and `foil` are both '{self.request.foil}'. Name two different classes."
            )

    def choose(self, text: Features, choice: str | None) -> Features:
        """Return a copy of the text with the indices of its `target` and its `foil` set.

        The foil is the class that the user named. If the user asked for the runner-up, or named this text's
        target, it is the highest-scoring class other than the target.
        """
        text = super().choose(text, choice)
        foil = self._named_foil()
        return replace(text, foil=runner_up(text, text.target) if foil in (None, text.target) else foil)

    def _named_foil(self) -> int | None:
        """Return the index of the foil, or None where it is each text's runner-up."""
        return None if self.request.foil == RUNNER_UP else self.index_of(str(self.request.foil), "foil")

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        """Return a torch module for the log-odds of each text's target against its foil, on any `scale`."""
        from tokentilt.targets.gradients import LogOdds

        return LogOdds(texts, self.head, device)
