"""The outputs of a model that only writes. Each reply is cached, and an output is made of several."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tokentilt.backends.base import FIRST_SAMPLES, Backend, ReplyBackend, Sample
from tokentilt.core.notes import Note
from tokentilt.core.outcomes import shortened
from tokentilt.core.progress import say
from tokentilt.core.replies import Reply
from tokentilt.engine.evaluator import Evaluator


class ReplyEvaluator(Evaluator):
    """It samples adaptively: only an input whose first replies disagree gets all of its `samples`."""

    backend: ReplyBackend

    def __init__(self, backend: ReplyBackend) -> None:
        super().__init__(backend)
        self._most = backend.samples
        self._has_shown_reading = False
        self._unreadable: Reply | None = None
        # The hashes of the inputs that got several replies, and of those whose replies disagreed.
        self._sampled: set[int] = set()
        self._varying: set[int] = set()

    def replies(self, samples: Sequence[Sample]) -> list[Reply]:
        """Return the reply for each sample, from the cache or from the model."""
        replies = [Reply.from_bytes(cached.value) for cached in self._cached(samples)]
        for reply in replies:
            self._keep_as_example(reply)
        return replies

    def _keep_as_example(self, reply: Reply) -> None:
        """Show how the first class or number is read, and remember the first reply that gives none."""
        outcome = self.backend.outcome
        if self._has_shown_reading and self._unreadable:
            return
        value = outcome.read(reply)
        if value is None:
            self._unreadable = self._unreadable or reply
        elif not self._has_shown_reading:
            self._has_shown_reading = True
            if outcome.classes or outcome.is_score:
                say(f"`outcome` reads {value!r} in the first reply: {shortened(reply.shown)!r}.")

    def notes(self) -> list[Note]:
        """Return the usual notes, why a reply could not be read, and how often the replies varied."""
        notes = super().notes()
        if self._unreadable and not self._unreadable.is_blocked:
            notes.append(Note("unreadable_example", why=self.backend.outcome.why_unread(self._unreadable)))
        if self._varying:
            notes.append(
                Note("varying_replies", count=len(self._varying), total=len(self._sampled), most=self._most)
            )
        return notes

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
        if first > 1:
            self._sampled.update(hash(one.parts) for one in inputs)
            self._varying.update(hash(inputs[index].parts) for index in varying)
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
