"""A text as the sources that can be removed from it."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tokentilt.core.conversations import outline_of, places_of
from tokentilt.core.documents import Span
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features

Sources = frozenset[int]  # counted from 0, among the units that are explained


class Context:
    """The sources of one text, and their sentences."""

    def __init__(self, engine: Engine, text: Features) -> None:
        self.engine = engine
        self.text = text
        self.places = np.flatnonzero(~text.special)  # of the sources, among the text's units
        self.sources: Sources = frozenset(range(len(self.places)))
        self.strings = [
            text.document.segments[text.segment[one]][slice(*text.offsets[one])] for one in self.places
        ]

    @cached_property
    def positions(self) -> list[int]:
        """The user's own number for each source, which also counts any blank passages."""
        return [
            number + self._blank_passages_before(place) for number, place in enumerate(self.places.tolist())
        ]

    def columns_of(self, source: int) -> dict[str, Any]:
        """Return the columns that say which source it is and, in a conversation, where it stands."""
        columns: dict[str, Any] = {"position": self.positions[source], "source_text": self.strings[source]}
        document = self.text.document
        if outline := outline_of(document):
            message, call = places_of(outline)[self.text.segment[self.places[source]]]
            tool = call or message.answers
            number = message.numbers[-1 if call else 0] if message.numbers else None
            columns |= {
                "role": message.role,
                "message": number,
                "tool": tool and tool.name,
                "turn": outline.turn,
            }
        return columns

    def sentences_of(self, source: int) -> dict[int, Span]:
        """Return the start and end of each sentence within a source's string, by the sentence's number."""
        place = self.places[source]
        start, end = self.text.offsets[place]
        sentences = self.by_sentence
        starts, ends = sentences.offsets.T
        is_within = (sentences.segment == self.text.segment[place]) & (starts >= start) & (ends <= end)
        return {int(one): (starts[one] - start, ends[one] - start) for one in np.flatnonzero(is_within)}

    @cached_property
    def by_sentence(self) -> Features:
        """The same text, cut into sentences."""
        return self.engine.with_options(unit="sentence").read([self.text.document])[0]

    def _blank_passages_before(self, place: int) -> int:
        """Count the blank passages that the user gave before a unit. Each starts where the next one does."""
        if self.engine.unit != "passage":
            return 0
        starts = self.text.document.parts[0].passages or ()
        if self.text.segment[place] == 0:
            starts = tuple(start for start in starts if start <= self.text.offsets[place][0])
        return len(starts) - len(set(starts))


def masks_keeping(text: Features, places: np.ndarray, kept: Sequence[Collection[int]]) -> np.ndarray:
    """Return masks [sets, units] that keep only those `places` whose indices are in each set."""
    keep = np.tile(text.special, (len(kept), 1))
    for row, indices in zip(keep, kept, strict=True):
        row[places[list(indices)]] = True
    return keep
