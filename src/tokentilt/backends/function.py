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
from tokentilt.core.errors import ModelError, first_line
from tokentilt.core.progress import waiting
from tokentilt.features.base import Features
from tokentilt.models import functions

Input = str | tuple[str, ...]  # a text, or a pair
_TINY = 1e-15  # a probability of exactly 0 or 1 has no finite log-odds
_ROUNDING = 1e-6


def open_function(request: ModelRequest, documents: Sequence[Document]) -> "Function | None":
    """Return the backend for a model that is a function or has `predict_proba`, and None for any other."""
    if functions.predictor(request.model) is None:
        return None
    return Function(request.model, request.classes, request.score)


def as_input(document: Document) -> Input:
    """Return a document as the user's function takes it: one string, or a tuple of strings for a pair."""
    return document.segments if len(document.segments) > 1 else document.segments[0]


def call(function: Callable[[list[Any]], Any], inputs: list[Any], name: str) -> Any:
    """Call the user's function, and return its result. Any failure becomes a `ModelError`."""
    try:
        with waiting(f"{name}, which was given {len(inputs):,} texts"):
            return function(list(inputs))
    except (Exception, SystemExit) as error:
        empty = " One of them is empty, as all its words are hidden." if "" in inputs else ""
        raise ModelError(
            f"{name} raised {first_line(error)} on a list of {len(inputs)} texts that "
            f"starts with {inputs[0]!r:.80}.{empty} Fix that, and run it again."
        ) from error


class Function(ClassBackend):
    """Each class's logit is its log-odds, so the outputs are the function's own numbers, whatever their sum.

    With `score`, the function may return any numbers, and they are explained as they are.
    Without `classes`, they are known once it has given its first outputs: those of its object, if they fit.
    One probability stands for two classes, unless `classes` has one name.
    """

    called = A_FUNCTION
    options = ("classes", "score")

    def __init__(self, model: Any, classes: list[str] | None = None, score: bool = False) -> None:
        """Wrap a function from a list of texts to probabilities, or an object with `predict_proba`.

        With `score`, it may return any numbers. Without `classes`, the first call of `run` names them.
        """
        super().__init__()
        self.origin = Origin(functions.name_of(model), code=model)
        self.classes = classes or []
        self.head = "identity" if score else "sigmoid"
        self._model = model
        self._predict = functions.predictor(model) or model
        self._gives_scores = score
        self._has_given_classes = bool(classes)
        self._object_classes = functions.own_classes(model) or []  # such as scikit-learn's `classes_`

    @property
    def _name(self) -> str:
        return self.origin.name

    def settings(self) -> dict[str, Any]:
        return {"task": "function", "head": self.head}

    def to_bytes(self, model_input: Document) -> bytes:
        """Serialise a document's texts as the key of its cached output. A function gets no fields."""
        return json.dumps(as_input(model_input)).encode()

    def from_bytes(self, stored: bytes) -> Document:
        """Rebuild a document from the JSON that `to_bytes` returned: one text, or a list of texts."""
        texts = json.loads(stored)
        return Document.of(texts) if isinstance(texts, str) else Document.of(*texts)

    def check(
        self, texts: Sequence[Features], outputs_of: Callable[..., np.ndarray], explains_prediction: bool
    ) -> None:
        """Check that the class with our largest output is the one that the model's `predict` returns.

        `outputs_of` returns our outputs. Truncated texts are skipped, as `predict` would read all of them.
        `explains_prediction` is false if the user chose which class to explain.
        """
        logits = outputs_of(texts)
        untruncated = [index for index, text in enumerate(texts) if not text.truncated]
        if untruncated:
            inputs = [as_input(texts[index].document) for index in untruncated]
            parity_check.check_against_predict(
                self._model,
                inputs,
                logits[untruncated],
                self.classes,
                self._has_given_classes,
                explains_prediction,
            )

    def run(self, inputs: Sequence[Document]) -> np.ndarray:
        """Call the user's function on the documents, validate its result, and return [texts, classes].

        Probabilities are converted to log-odds, and scores are returned as they are. If the user named no
        classes, the first call sets `classes`.
        """
        texts = [as_input(document) for document in inputs]
        outputs = self._as_array(call(self._predict, texts, self._name))
        if not self.classes and outputs.ndim == 2:
            self.classes = self._default_classes(outputs.shape[1])
        self._check_shape(outputs, texts)
        self._check_values(outputs, texts)
        return outputs if self._gives_scores else logit(outputs.clip(_TINY, 1 - _TINY))

    def _default_classes(self, width: int) -> list[str]:
        """Return class names for a function with `width` outputs, where the user gave none.

        These are the model object's own class names if it has any, and otherwise "score" or "0", "1", ...
        """
        # Scores need not be one for each class. Probabilities must be, and `_check_shape` reports a mismatch.
        if len(self._object_classes) == width or (self._object_classes and not self._gives_scores):
            return self._object_classes
        return ["score"] if width == 1 else [str(index) for index in range(width)]

    def _as_array(self, returned: Any) -> np.ndarray:
        """Convert what the user's function returned to a float array, normally [texts, outputs].

        A flat list of scores becomes one column. A single column of probabilities p becomes the two columns 1
        - p and p, if there are two classes or they are not named yet.
        """
        is_tensor = hasattr(returned, "detach")
        try:
            values = np.array(returned.tolist() if is_tensor else returned, dtype=np.float64)
        except (TypeError, ValueError):
            raise ModelError(
                f"{self._name} returned {returned!r:.80}. "
                "Return numbers: a row of probabilities for each text. If it returns replies, say what "
                "counts in them with --outcome (`outcome` in a study or in Python)."
            ) from None
        if self._gives_scores:
            return values[:, None] if values.ndim == 1 else values
        if values.shape[1:] == (1,) and len(self.classes) in (0, 2):
            return np.hstack([1 - values, values])
        return values

    def _check_shape(self, values: np.ndarray, inputs: list[Input]) -> None:
        """Check that there is a row for each input, and a column for each class."""
        if values.shape != (len(inputs), len(self.classes)) or not values.size:
            classes = f"{len(self.classes)} classes" if self.classes else "classes"
            raise ModelError(
                f"{self._name} returned shape {values.shape} for {len(inputs)} texts. Return a row for each "
                f"text, with a probability for each of the {classes}; for one score, pass --score "
                "(`score` in a study or in Python)."
            )

    def _check_values(self, values: np.ndarray, inputs: list[Input]) -> None:
        """Check that all values are finite and, unless they are scores, between 0 and 1."""
        is_finite = np.isfinite(values).all(1)
        if not is_finite.all():
            first_bad = is_finite.argmin()
            raise ModelError(
                f"{self._name} returned NaN or infinity for {inputs[first_bad]!r:.80}. It must answer "
                "any text, even an empty one. Fix that, and run it again."
            )
        is_in_range = ((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all(1)
        if not self._gives_scores and not is_in_range.all():
            first_bad = is_in_range.argmin()
            raise ModelError(
                f"{self._name} returned {values[first_bad].round(3).tolist()!r:.80} for "
                f"{inputs[first_bad]!r:.80}. Return probabilities, from 0 to 1; or pass --score "
                "(`score` in a study or in Python) to explain these numbers as they are."
            )
