"""Hiding units by putting those of other texts in their places. No attribution method hides them this way."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.core.units import LARGE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features

_FEWEST = 8  # units to draw from. Of fewer, one that decides a class would be in nearly every copy


class Replacer:
    """Makes copies of a text in which the hidden units are replaced by units of the `others`."""

    def __init__(self, engine: Engine, others: Sequence[Features]) -> None:
        """Collect the distinct units of the `others`. Each counts once, however common it is."""
        self._engine = engine
        self._ids = {  # by the unit's spelling
            text.tokens[place]: int(text.ids[place])
            for text in others
            for place in np.flatnonzero(~text.special)
        }

    def copies(self, text: Features, keep: np.ndarray, rng: np.random.Generator) -> list[Features]:
        """Return a copy of the text for each mask of `keep` [rows, units], with its hidden units replaced.

        A unit has the same replacement in every copy, which is never a unit of this text. If the other texts
        have too few such units, the list is empty.
        """
        own = set(text.tokens)
        foreign = [spelling for spelling in self._ids if spelling not in own]
        if len(foreign) < _FEWEST:
            return []
        replacements = [foreign[index] for index in rng.integers(len(foreign), size=len(text))]
        keep = keep | text.special
        engine = self._engine
        if engine.unit == "token" and not engine.backend.takes_strings:
            ids = np.where(keep, text.ids, [self._ids[spelling] for spelling in replacements])
            return [replace(text, ids=row) for row in ids]
        if engine.unit in LARGE:  # so that the text does not grow past the model's limit
            replacements = [new[: len(old)] for new, old in zip(replacements, text.tokens, strict=True)]
        return engine.read([_with_replacements(text, row, replacements) for row in keep])


def _with_replacements(text: Features, keep: np.ndarray, replacements: Sequence[str]) -> Document:
    """Return the text's document, with its replacement in the place of each unit that `keep` hides."""
    if keep.all():
        return text.document
    document = text.document
    for place in np.flatnonzero(~keep)[::-1]:  # from the end, so that the earlier offsets stay true
        segment = int(text.segment[place])
        string = document.segments[segment]
        start, end = text.offsets[place].tolist()
        # A word that takes the place of a punctuation mark must not fuse with its neighbour.
        opening = " " if string[:start][-1:].strip() else ""
        closing = " " if string[end:][:1].strip() else ""
        document = document.with_replaced(segment, start, end, opening + replacements[place] + closing)
    return document
