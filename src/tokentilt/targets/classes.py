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
        super().__init__(backend, request)
        self.classes = backend.classes
        self.head = backend.head
        # Pooled over windows, each class's logit is its own log-odds.
        self._link: Head = "sigmoid" if request.windows and backend.head == "softmax" else backend.head

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, ClassBackend)

    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def on_scale(self, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        return on_scale(logits, self._link, scale)

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        return self.on_scale(logits, scale), text.target

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
        """Return the size of the terms behind `value`. For a probability, it is scaled by the slope."""
        of_logits = super().magnitude(text, logits, scale)
        if scale != "probability" or self.gives_scores:
            return of_logits
        probability = float(self.value(text, logits))
        return of_logits * probability * (1 - probability)

    @property
    def own_classes(self) -> Sequence[str]:
        return self.backend.own_classes

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        from tokentilt.targets.gradients import ClassValue

        return ClassValue(texts, self.head, scale, device)


class ClassAgainstFoil(ClassTarget):
    """The logarithm of one class's probability over another's, on every scale. Of scores, the difference."""

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, ClassBackend) and request.foil is not None and len(backend.classes) > 1

    def value(self, text: Features, logits: np.ndarray, scale: str = "probability") -> np.ndarray:
        """Return the log-odds of the target against the foil, whatever `scale` is."""
        own = logits[..., text.target]
        foil = logits[..., text.foil]
        return log_expit(own) - log_expit(foil) if self._link == "sigmoid" else own - foil

    def all_values(self, text: Features, logits: np.ndarray, scale: str) -> tuple[np.ndarray, int]:
        return self.value(text, logits)[:, None], 0

    def magnitude(self, text: Features, logits: np.ndarray, scale: str) -> float:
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
        """Return the text with its target and its foil chosen.

        Where the named foil is this text's own target, the runner-up stands in.
        """
        text = super().choose(text, choice)
        foil = self._named_foil()
        return replace(text, foil=runner_up(text, text.target) if foil in (None, text.target) else foil)

    def _named_foil(self) -> int | None:
        """Return the index of the foil, or None where it is each text's runner-up."""
        return None if self.request.foil == RUNNER_UP else self.index_of(str(self.request.foil), "foil")

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        from tokentilt.targets.gradients import LogOdds

        return LogOdds(texts, self.head, device)
