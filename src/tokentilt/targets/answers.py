"""The target on a backend that scores answers: the log-probability of an answer, or of each statement."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tokentilt.backends.base import AnswerBackend, Backend, Need
from tokentilt.config.request import ModelRequest
from tokentilt.core.caveats import UNFINISHED, UNLIKELY, UNLIKELY_BELOW
from tokentilt.core.documents import Answer, Document
from tokentilt.core.errors import InputError
from tokentilt.core.units import unit_spans
from tokentilt.features.base import Features
from tokentilt.targets.base import SEVERAL_QUERIES, Target


class Statements(NamedTuple):
    strings: list[str]
    has_token: np.ndarray  # [statements, tokens of the answer]


class AnswerTarget(Target):
    """Each statement has a logit: the sum of its tokens' log-probabilities.

    For `cite`, each sentence of the answer is a statement. Otherwise the whole answer is the only one.
    """

    explains_answer = True
    classes = ("answer",)
    backend: AnswerBackend

    def __init__(self, backend: AnswerBackend, request: ModelRequest) -> None:
        if request.windows:
            raise InputError("An answer is written from one input, so it cannot have `windows`. Remove that.")
        super().__init__(backend, request)
        self.generates = request.generate
        self._cut_once = lru_cache(4096)(self._cut)

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, AnswerBackend) and request.has_answers

    def _statements(self, text: Features) -> Statements:
        """Return the statements of a text's answer."""
        return self._cut_once(text.document.answer)

    def _cut(self, answer: Answer) -> Statements:
        """Cut an answer into statements. A token belongs to the one in which it starts."""
        string = answer.string
        inner_ends: list[int] = []
        if self.request.by_statement:
            inner_ends = unit_spans(Document.of(string), 0, "sentence")[:-1, 1].tolist()
        strings = [string[start:end].strip() for start, end in pairwise([0, *inner_ends, len(string)])]
        of_token = np.searchsorted(inner_ends, self.backend.answer_starts(answer), "right")
        return Statements(strings, of_token == np.arange(len(strings))[:, None])

    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        return np.stack([outputs[:, own].sum(1) for own in self._statements(text).has_token], 1)

    def divisor(self, text: Features) -> int:
        """Return the answer's number of tokens, so that a long answer does not outweigh the others."""
        return int(self._statements(text).has_token.shape[1])

    def name(self, text: Features, index: int) -> str:
        return self._statements(text).strings[index]

    def caveat(self, text: Features) -> str | None:
        """Return the code for a generated answer that was cut off, or for a given one that is unlikely."""
        answer = text.document.answer
        if answer and self.generates:
            return UNFINISHED if answer.is_cut_off else None
        mean_log_probability = text.logits.sum() / self.divisor(text)
        return UNLIKELY if mean_log_probability < math.log(UNLIKELY_BELOW) else None

    def settings(self) -> dict[str, Any]:
        if self.generates:
            return {"task": "answer", "head": self.head, "max_new_tokens": self.request.max_new_tokens}
        return {"task": "answer", "head": self.head, "answer": self.request.answer}

    def lacks(self, need: Need) -> str | None:
        return SEVERAL_QUERIES if need == "transformer" else None

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        from tokentilt.targets.gradients import SumOfTokens

        return SumOfTokens([self._statements(text).has_token[text.target] for text in texts], device)

    def query_weights(self, text: Features) -> np.ndarray:
        """Return equal weights for the tokens of the explained statement, each of which is a query."""
        own = self._statements(text).has_token[text.target]
        return own / max(1, own.sum())
