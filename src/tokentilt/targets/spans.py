"""The target of an extractive reader: the span of the context that it chooses."""

from collections.abc import Sequence

import numpy as np

from tokentilt.backends.base import Backend, ClassBackend, FocusBackend
from tokentilt.config.request import ModelRequest
from tokentilt.core.caveats import UNSURE, UNSURE_BELOW
from tokentilt.core.documents import Document, Focus
from tokentilt.features.base import Features
from tokentilt.targets.focus import FocusTarget

_CONTEXT = 1  # the segment


class SpanTarget(FocusTarget):
    """The probability of the context's likeliest span: that of its start, times that of its end."""

    def __init__(self, backend: ClassBackend, request: ModelRequest) -> None:
        super().__init__(backend, request)
        self._chosen: dict[tuple[str, ...], Focus | None] = {}  # by question and context

    @classmethod
    def is_asked_for(cls, backend: Backend, request: ModelRequest) -> bool:
        return isinstance(backend, FocusBackend) and backend.task == "answer span"

    def focused(self, documents: Sequence[Document]) -> list[Document]:
        return [one if one.focus else one.with_focus(self._span(one)) for one in documents]

    def caveat(self, text: Features) -> str | None:
        return UNSURE if self.value(text, text.logits) < UNSURE_BELOW else None

    def _span(self, document: Document) -> Focus | None:
        """Return the span that the model chooses, or None if the context has no token."""
        if document.segments not in self._chosen:
            self._chosen[document.segments] = self._choose(document)
        return self._chosen[document.segments]

    def _choose(self, document: Document) -> Focus | None:
        # One text at a time, so that the rounding of a batch cannot turn the choice.
        (text,) = self.backend.tokenize([document.with_part(_CONTEXT, fixed=False)])
        places = text.places_in(_CONTEXT)
        if not len(places):
            return None
        (logits,) = self.backend.token_logits([text])
        starts, ends = logits[places].T
        last = int((np.maximum.accumulate(starts) + ends).argmax())
        first = int(starts[: last + 1].argmax())
        start = int(text.offsets[places[first], 0])
        end = int(text.offsets[places[last], 1])
        spelled = document.segments[_CONTEXT][start:end].strip()
        return Focus(string=spelled, segment=_CONTEXT, start=start, end=end, tags=(0,) * (last - first + 1))
