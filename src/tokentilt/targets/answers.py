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
from tokentilt.core.documents import Answer
from tokentilt.core.errors import InputError
from tokentilt.core.units import statement_ends
from tokentilt.features.base import Features
from tokentilt.targets.base import SEVERAL_QUERIES, Target


class Statements(NamedTuple):
    strings: list[str]
    has_token: np.ndarray  # [statements, tokens of the answer]


class AnswerTarget(Target):
    """Each statement has a logit: the sum of its tokens' log-probabilities.

    For `cite`, each sentence of the answer is a statement. Otherwise the whole answer is the only one.
    """

    options = ("generate", "answer")
    takes_windows = False
    explains_answer = True
    classes = ("answer",)
    backend: AnswerBackend

    def __init__(self, backend: AnswerBackend, request: ModelRequest) -> None:
        """Set up the target that explains an answer's log-probability. Refuse `windows`."""
        if request.windows:
            raise InputError("An answer is written from one input, so it cannot have `windows`. Remove that.")
        super().__init__(backend, request)
        self.generates = request.generate  # whether the model writes the answer, or the user gave it
        self._cut_once = lru_cache(4096)(self._cut)  # so each answer is cut into statements only once

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, AnswerBackend) and request.has_answers

    def _statements(self, text: Features) -> Statements:
        """Return the statements of a text's answer."""
        return self._cut_once(text.document.answer)

    def _cut(self, answer: Answer) -> Statements:
        """Cut an answer into statements, and return their strings and which tokens each has.

        With `by_statement`, each sentence is a statement. Otherwise the whole answer is the only one. A token
        belongs to the statement in which it starts.
        """
        string = answer.string
        inner_ends = statement_ends(string) if self.request.by_statement else []
        strings = [string[start:end].strip() for start, end in pairwise([0, *inner_ends, len(string)])]
        statement_of_token = np.searchsorted(inner_ends, self.backend.answer_starts(answer), "right")
        return Statements(strings, statement_of_token == np.arange(len(strings))[:, None])

    def logits(self, text: Features, outputs: np.ndarray) -> np.ndarray:
        """Return each statement's log-probability [rows, statements], by summing those of its tokens.

        `outputs` [rows, tokens] has the log-probability of each of the answer's tokens, for each masked copy
        of the text.
        """
        return np.stack(
            [outputs[:, in_statement].sum(1) for in_statement in self._statements(text).has_token], 1
        )

    def divisor(self, text: Features) -> int:
        """Return the answer's number of tokens.

        A text's values are divided by it before they are averaged over texts, so that a long answer does not
        outweigh the others.
        """
        return int(self._statements(text).has_token.shape[1])

    def name(self, text: Features, index: int) -> str:
        """Return the string of the answer's statement with this index."""
        return self._statements(text).strings[index]

    def caveat(self, text: Features) -> str | None:
        """Return the code of a warning about the text's answer, or None if there is nothing to warn of.

        A generated answer is `UNFINISHED` if it was cut off at the limit on new tokens. An answer that the
        user gave is `UNLIKELY` if the model gives its tokens a low mean log-probability.
        """
        answer = text.document.answer
        if answer and self.generates:
            return UNFINISHED if answer.is_cut_off else None
        # These logits are the statements' log-probabilities, and the divisor is the number of tokens.
        mean_log_probability = text.logits.sum() / self.divisor(text)
        return UNLIKELY if mean_log_probability < math.log(UNLIKELY_BELOW) else None

    def settings(self) -> dict[str, Any]:
        """Return the settings that affect scores, with the limit on new tokens or the answer's column."""
        if self.generates:
            return {"task": "answer", "head": self.head, "max_new_tokens": self.request.most_new_tokens}
        return {"task": "answer", "head": self.head, "answer": self.request.answer}

    def lacks(self, need: Need) -> str | None:
        """Return why a method with this need cannot explain an answer, or None if it can.

        Only attention rollout and flow, whose need is "transformer", cannot: they start from one token.
        """
        return SEVERAL_QUERIES if need == "transformer" else None

    def differentiable(self, texts: Sequence[Features], scale: str, device: Any) -> Any:
        """Return a torch module that sums the log-probabilities of each text's explained statement.

        `scale` is ignored, since an answer is always explained by its log-probability.
        """
        from tokentilt.targets.gradients import SumOfTokens

        return SumOfTokens([self._statements(text).has_token[text.target] for text in texts], device)

    def query_weights(self, text: Features) -> np.ndarray:
        """Return a weight for each token of the answer, with which their rows of attention are averaged.

        The tokens of the explained statement share a weight of 1 equally, and all others get 0.
        """
        in_statement = self._statements(text).has_token[text.target]
        return in_statement / max(1, in_statement.sum())
