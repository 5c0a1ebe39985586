"""A plain function from texts to probabilities, or an object with `predict_proba`, as a backend."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from tokentilt.backends import parity_check
from tokentilt.backends.base import A_FUNCTION, ClassBackend, Origin
from tokentilt.config.request import ModelRequest
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError, ModelError, first_line
from tokentilt.core.progress import waiting
from tokentilt.features.base import Features
from tokentilt.models import functions

Input = str | tuple[str, ...]  # a text, or a pair
_FOR_NETWORKS = ("generate", "answer", "prompt", "hypothesis", "multi_label")
_TINY = 1e-15  # a probability of exactly 0 or 1 has no finite log-odds
_ROUNDING = 1e-6


def open_function(request: ModelRequest, documents: Sequence[Document]) -> "Function | None":
    """Return the backend for a model that can be called on a list of texts, or else None."""
    if functions.predictor(request.model) is None:
        return None
    if stray := [key for key in _FOR_NETWORKS if getattr(request, key)]:
        raise InputError(f"`{stray[0]}` is not for a function, which gets the bare text. Remove it.")
    return Function(request.model, request.classes, request.score, request.max_length)


def _as_input(document: Document) -> Input:
    return document.segments if len(document.segments) > 1 else document.segments[0]


class Function(ClassBackend):
    """Each class's logit is its log-odds, so the outputs are the function's own numbers, whatever their sum.

    With `score`, the function may return any numbers, and they are explained as they are.
    Without `classes`, they are known once it has given its first outputs: those of its object, if they fit.
    One probability stands for two classes, unless `classes` has one name.
    """

    called = A_FUNCTION

    def __init__(
        self, model: Any, classes: list[str] | None = None, score: bool = False, max_length: int | None = None
    ) -> None:
        super().__init__(max_length)
        self.origin = Origin(functions.name_of(model), code=model)
        self.classes = classes or []
        self.head = "identity" if score else "sigmoid"
        self._model = model
        self._predict = functions.predictor(model) or model
        self._score = score
        self._are_named = bool(classes)
        self._of_object = functions.own_classes(model) or []

    @property
    def _name(self) -> str:
        return self.origin.name

    def settings(self) -> dict[str, Any]:
        return {"task": "function", "head": self.head, "max_length": self.max_length}

    def to_bytes(self, model_input: Document) -> bytes:
        """Return the texts alone, since a function gets no fields."""
        return json.dumps(_as_input(model_input)).encode()

    def from_bytes(self, stored: bytes) -> Document:
        texts = json.loads(stored)
        return Document.of(texts) if isinstance(texts, str) else Document.of(*texts)

    def check(
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        logits = outputs_of(texts)
        whole = [index for index, text in enumerate(texts) if not text.truncated]
        if whole:
            inputs = [_as_input(texts[index].document) for index in whole]
            parity_check.check_against_predict(
                self._model, inputs, logits[whole], self.classes, self._are_named, explains_prediction
            )

    def run(self, inputs: Sequence[Document]) -> np.ndarray:
        texts = [_as_input(document) for document in inputs]
        outputs = self._checked(self._call(texts), texts)
        return outputs if self._score else logit(outputs.clip(_TINY, 1 - _TINY))

    def _call(self, inputs: list[Input]) -> Any:
        try:
            with waiting(f"{self._name}, which was given {len(inputs):,} texts"):
                return self._predict(list(inputs))
        except (Exception, SystemExit) as error:
            empty = " One of them is empty, as all its words are hidden." if "" in inputs else ""
            raise ModelError(
                f"{self._name} raised {first_line(error)} on a list of {len(inputs)} texts that "
                f"starts with {inputs[0]!r:.80}.{empty} Mend that, and run it again."
            ) from error

    def _names_for(self, width: int) -> list[str]:
        if len(self._of_object) == width or (self._of_object and not self._score):
            return self._of_object
        return ["score"] if width == 1 else [*map(str, range(width))]

    def _checked(self, answer: Any, inputs: list[Input]) -> np.ndarray:
        try:
            values = np.array(answer.tolist() if hasattr(answer, "detach") else answer, dtype=np.float64)
        except (TypeError, ValueError):
            raise ModelError(
                f"{self._name} returned {answer!r:.80}. Return numbers: a row of probabilities for each text."
            ) from None
        if self._score and values.ndim == 1:
            values = values[:, None]
        if values.shape[1:] == (1,) and not self._score and len(self.classes) in (0, 2):
            values = np.hstack([1 - values, values])
        if not self.classes and values.ndim == 2:
            self.classes = self._names_for(values.shape[1])
        if values.shape != (len(inputs), len(self.classes)) or not values.size:
            classes = f"{len(self.classes)} classes" if self.classes else "classes"
            raise ModelError(
                f"{self._name} returned shape {values.shape} for {len(inputs)} texts. Return a row for each "
                f"text, with a probability for each of the {classes}; for one score, pass --score "
                "(`score` in a study or in Python)."
            )
        valid = np.isfinite(values).all(1)
        if not valid.all():
            raise ModelError(
                f"{self._name} returned NaN or infinity for {inputs[valid.argmin()]!r:.80}. It must answer "
                "any text, even an empty one. Mend that, and run it again."
            )
        valid = ((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all(1)
        if not self._score and not valid.all():
            raise ModelError(
                f"{self._name} returned {values[valid.argmin()].round(3).tolist()!r:.80} for "
                f"{inputs[valid.argmin()]!r:.80}. Return probabilities, from 0 to 1; or pass --score "
                "(`score` in a study or in Python) to explain these numbers as they are."
            )
        return values
