"""What the targets share that explain a span of the text, which stays in place while the rest is hidden."""

import numpy as np

from tokentilt.backends.base import FocusBackend
from tokentilt.config.request import KINDS_OF_TARGET
from tokentilt.core.errors import InputError
from tokentilt.features.base import Features
from tokentilt.targets.classes import ClassTarget


class FocusTarget(ClassTarget):
    """The probability of a document's focus."""

    backend: FocusBackend
    takes_labels = False
    takes_windows = False

    def check(self, choice: str | None) -> None:
        """Refuse the options that name a class, and `windows`."""
        given = {
            "target": choice not in (None, KINDS_OF_TARGET[0]),
            **self.request.model_dump(include={"foil", "windows"}),
        }
        for option, value in given.items():
            if value:
                raise InputError(f"`{option}` is not for {self.backend.called}. Remove it.")

    def name(self, text: Features, index: int) -> str:
        focus = text.document.focus
        return focus.string if focus else ""

    def query_weights(self, text: Features) -> np.ndarray:
        """Return equal weights for the tokens of the focus."""
        return text.in_focus / text.in_focus.sum()
