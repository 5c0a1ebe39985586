"""What the model does with one text once some of its sources are deleted."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tokentilt.core.documents import Answer, Span
from tokentilt.core.slots import other_slots
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features

Sources = frozenset[int]  # counted from 0, among the units that are explained

_UNRELATED = "This page is left blank."


class Ablations:
    """A text with its answer. Each log-probability is that of one of the answer's tokens."""

    def __init__(self, engine: Engine, text: Features) -> None:
        self._engine = engine
        self._text = text
        self.places = np.flatnonzero(~text.special)  # of the sources, among the text's units
        self.sources: Sources = frozenset(range(len(self.places)))
        self.strings = [
            text.document.segments[text.segment[one]][slice(*text.offsets[one])] for one in self.places
        ]
        self._finished_replies: dict[Sources, Answer] = {}  # by the sources that were removed

    @cached_property
    def asked(self) -> str:
        """What the model reads whatever is removed: the prompt, and such parts as the question."""
        request = self._engine.request
        slots = other_slots(request.prompt or "", request.system)
        values = [value for name, value in self._text.document.fields if name in slots]
        return "\n".join([request.system or "", request.prompt or "", *values])

    def with_only(self, kept: Sequence[Collection[int]]) -> np.ndarray:
        """Return the log-probabilities [sets, tokens], with each set of sources as the whole context."""
        return self._log_probabilities(self._text, self._masks(self._text, self.places, kept))

    def without(self, removed: Sequence[Collection[int]]) -> np.ndarray:
        """Return the log-probabilities [sets, tokens], with each set of sources deleted."""
        return self.with_only([self.sources.difference(one) for one in removed])

    def with_unrelated_context(self) -> np.ndarray:
        """Return the log-probabilities [tokens], with a sentence that says nothing as the whole context."""
        document = self._text.document
        strings = [part.string if part.fixed else _UNRELATED for part in document.texts]
        engine = self._engine.by_token
        return engine.backend_outputs(engine.read([document.with_segments(strings)]))[0]  # type: ignore[no-any-return]

    def sentences_of(self, source: int) -> dict[int, Span]:
        """Return the start and end of each sentence within a source's string, by the sentence's number."""
        place = self.places[source]
        start, end = self._text.offsets[place]
        sentences = self._by_sentence
        starts, ends = sentences.offsets.T
        is_within = (sentences.segment == self._text.segment[place]) & (starts >= start) & (ends <= end)
        return {int(one): (starts[one] - start, ends[one] - start) for one in np.flatnonzero(is_within)}

    def with_only_sentence(self, numbers: Sequence[int]) -> np.ndarray:
        """Return the log-probabilities [sentences, tokens], with each sentence as the whole context."""
        sentences = self._by_sentence
        keep = self._masks(sentences, np.arange(len(sentences)), [[number] for number in numbers])
        return self._log_probabilities(sentences, keep)

    @cached_property
    def _by_sentence(self) -> Features:
        return self._engine.with_options(unit="sentence").read([self._text.document])[0]

    @property
    def can_reply(self) -> bool:
        """Whether the model would answer from the very sources that are scored.

        It would not if the context is cut, and a given answer leaves it another length than a new one.
        """
        return np.array_equal(
            self._unanswered.offsets[~self._unanswered.special], self._text.offsets[self.places]
        )

    def replies_without(self, removed: Sequence[Sources], stop_after: int | None = None) -> list[Answer]:
        """Return what the model writes with each set of sources deleted, perhaps only `stop_after` tokens."""
        replies = dict(self._finished_replies)
        if missing := [one for one in removed if one not in replies]:
            prompt = self._unanswered
            keep = self._masks(
                prompt, np.flatnonzero(~prompt.special), [self.sources - one for one in missing]
            )
            written = self._engine.replies(self._engine.mask(prompt, keep, "delete"), stop_after)
            replies.update(zip(missing, written, strict=True))
            self._finished_replies = {one: reply for one, reply in replies.items() if not reply.is_cut_off}
        return [replies[one] for one in removed]

    @cached_property
    def _unanswered(self) -> Features:
        document = self._text.document
        parts = tuple(part for part in document.parts if part is not document.answer)
        return self._engine.with_options(answer=None).read([replace(document, parts=parts)])[0]

    def _log_probabilities(self, text: Features, keep: np.ndarray) -> np.ndarray:
        return self._engine.outputs([self._engine.mask(text, keep, "delete")])[0]

    @staticmethod
    def _masks(text: Features, places: np.ndarray, kept: Sequence[Collection[int]]) -> np.ndarray:
        """Return masks [sets, units] that keep only those `places` whose indices are in each set."""
        keep = np.tile(text.special, (len(kept), 1))
        for row, indices in zip(keep, kept, strict=True):
            row[places[list(indices)]] = True
        return keep
