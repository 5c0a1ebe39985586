"""What the model does with one text once some of its sources are deleted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tokentilt.citing.context import Context, Sources, masks_keeping
from tokentilt.core.documents import Answer
from tokentilt.core.slots import other_slots
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features

_UNRELATED = "This page is left blank."


class Ablations(Context):
    """A text with its answer. Each log-probability is that of one of the answer's tokens."""

    def __init__(self, engine: Engine, text: Features) -> None:
        super().__init__(engine, text)
        self._finished_replies: dict[Sources, Answer] = {}  # by the sources that were removed

    @cached_property
    def asked(self) -> str:
        """What the model reads whatever is removed: the prompt, and such parts as the question."""
        request = self.engine.request
        slots = other_slots(request.prompt or "", request.system)
        values = [value for name, value in self.text.document.fields if name in slots]
        return "\n".join([request.system or "", request.prompt or "", *values])

    def with_only(self, kept: Sequence[Collection[int]]) -> np.ndarray:
        """Return the log-probabilities [sets, tokens], with each set of sources as the whole context."""
        return self._log_probabilities(self.text, masks_keeping(self.text, self.places, kept))

    def without(self, removed: Sequence[Collection[int]]) -> np.ndarray:
        """Return the log-probabilities [sets, tokens], with each set of sources deleted."""
        return self.with_only([self.sources.difference(one) for one in removed])

    def with_unrelated_context(self) -> np.ndarray:
        """Return the log-probabilities [tokens], with a sentence that says nothing as the whole context."""
        document = self.text.document
        strings = [part.string if part.fixed else _UNRELATED for part in document.texts]
        engine = self.engine.by_token
        return engine.backend_outputs(engine.read([document.with_segments(strings)]))[0]  # type: ignore[no-any-return]

    def with_only_sentence(self, numbers: Sequence[int]) -> np.ndarray:
        """Return the log-probabilities [sentences, tokens], with each sentence as the whole context."""
        sentences = self.by_sentence
        keep = masks_keeping(sentences, np.arange(len(sentences)), [[number] for number in numbers])
        return self._log_probabilities(sentences, keep)

    @property
    def can_reply(self) -> bool:
        """Whether the model would answer from the very sources that are scored.

        It would not if the context is cut, and a given answer leaves it another length than a new one.
        """
        return np.array_equal(
            self._unanswered.offsets[~self._unanswered.special], self.text.offsets[self.places]
        )

    def replies_without(self, removed: Sequence[Sources], stop_after: int | None = None) -> list[Answer]:
        """Return what the model writes with each set of sources deleted, perhaps only `stop_after` tokens."""
        replies = dict(self._finished_replies)
        if missing := [one for one in removed if one not in replies]:
            prompt = self._unanswered
            keep = masks_keeping(
                prompt, np.flatnonzero(~prompt.special), [self.sources - one for one in missing]
            )
            written = self.engine.replies(self.engine.mask(prompt, keep, "delete"), stop_after)
            replies.update(zip(missing, written, strict=True))
            self._finished_replies = {one: reply for one, reply in replies.items() if not reply.is_cut_off}
        return [replies[one] for one in removed]

    @cached_property
    def _unanswered(self) -> Features:
        document = self.text.document
        parts = tuple(part for part in document.parts if part is not document.answer)
        return self.engine.with_options(answer=None).read([replace(document, parts=parts)])[0]

    def _log_probabilities(self, text: Features, keep: np.ndarray) -> np.ndarray:
        return self.engine.outputs([self.engine.mask(text, keep, "delete")])[0]
