"""The outputs of a model that only writes. Each reply is cached, and an output is made of several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokentilt.backends.base import FIRST_SAMPLES, Backend, ReplyBackend, Sample
from tokentilt.core.replies import Reply
from tokentilt.engine.evaluator import Evaluator


class ReplyEvaluator(Evaluator):
    """It samples adaptively: only an input whose first replies disagree gets all of its `samples`."""

    backend: ReplyBackend

    def __init__(self, backend: ReplyBackend) -> None:
        super().__init__(backend)
        self._most = backend.samples

    def replies(self, samples: Sequence[Sample]) -> list[Reply]:
        """Return the reply for each sample, from the cache or from the model."""
        return [Reply.from_bytes(cached.value) for cached in self._cached(samples)]

    @contextmanager
    def single_replies(self) -> Iterator[None]:
        before = self._most
        self._most = 1
        try:
            yield
        finally:
            self._most = before

    def _outputs_of_group(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Return for each document the rate of each class in its replies, or their mean score."""
        first = min(FIRST_SAMPLES, self._most)
        replies = self._replies_to_each(inputs, range(first))
        read = self.backend.outcome.read
        varying = [index for index, own in enumerate(replies) if len(set(map(read, own))) > 1]
        more = self._replies_to_each([inputs[index] for index in varying], range(first, self._most))
        for index, own in zip(varying, more, strict=True):
            replies[index] += own
        return [self.backend.output_of(own) for own in replies]

    def _replies_to_each(self, documents: Sequence[Any], numbers: range) -> list[list[Reply]]:
        """Return for each document its replies with these numbers."""
        replies = iter(self.replies([Sample(one, number) for one in documents for number in numbers]))
        return [[next(replies) for _ in numbers] for _ in documents]


def evaluator_for(backend: Backend) -> Evaluator:
    """Return a new evaluator, with an empty cache, of the kind that a backend needs."""
    return ReplyEvaluator(backend) if isinstance(backend, ReplyBackend) else Evaluator(backend)
