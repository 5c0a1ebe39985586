"""A plain function from texts to probabilities."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import logit

from tokentilt.core.documents import Document
from tokentilt.core.errors import ModelError, first_line
from tokentilt.core.progress import waiting
from tokentilt.models.tokens import Block, Tokens
from tokentilt.tasks.words import OfStrings, Words

Input = str | tuple[str, str]
_TINY = 1e-15  # a probability of exactly 0 or 1 has no finite log-odds
_ROUNDING = 1e-6


class Function(OfStrings):
    """Each class's logit is its log-odds, so the outputs are the function's own numbers, whatever their sum.

    With `score`, the function may return any numbers, and they are explained as they are.
    Without `classes`, they are known once it has given its first answers: the `own_classes` of its object,
    if they fit those. One probability stands for two classes, unless `classes` has one name.
    """

    called = "a plain function"

    def __init__(
        self,
        predict: Callable[[list[Any]], Any],
        name: str,
        classes: list[str] | None = None,
        score: bool = False,
        max_length: int | None = None,
        fixed: int | None = None,
        own_classes: list[str] | None = None,
    ) -> None:
        self._predict, self._name, self._score, self._max_length = predict, name, score, max_length
        self.classes, self._fixed, self._of_object = classes or [], fixed, own_classes or []
        self.head = "identity" if score else "sigmoid"
        self._words = Words(max_length, fixed)

    def encode(self, texts: Sequence[Document]) -> list[Tokens]:
        return [self._words.encode(text) for text in texts]

    def settings(self) -> dict[str, Any]:
        fixed = {} if self._fixed is None else {"fixed": ("first", "second")[self._fixed]}
        return {"task": "function", "head": self.head, "max_length": self._max_length, **fixed}

    def inputs(self, block: Block) -> Iterable[bytes]:
        return (json.dumps(self._words.decode(row)).encode() for row in block[0])

    def block_of(self, model_input: bytes) -> Block:
        text = json.loads(model_input)
        tokens = self._words.encode(Document.of(*((text,) if isinstance(text, str) else tuple(text))))
        return tokens.ids[None], tokens.type_ids

    def evaluate(self, batches: Iterable[Sequence[Block]]) -> np.ndarray:
        inputs = [self._words.decode(row) for batch in batches for ids, _ in batch for row in ids]
        outputs = self._checked(self._call(inputs), inputs)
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
