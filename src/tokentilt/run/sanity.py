"""Do a method's scores change with the class, and with the weights (Adebayo et al. 2018)?"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from textwrap import wrap

import numpy as np
import pandas as pd
import pyarrow as pa

from tokentilt.core.cells import Cell
from tokentilt.core.documents import Document
from tokentilt.core.units import BLANK_LINE, LARGE
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.run import explaining
from tokentilt.store import evidence

# A text is cut to this many, so that the most expensive method is checked in seconds.
_TOKENS = 8
_LARGE_UNITS = 4
_CHARACTERS = 32  # of each large unit, and on each side of a focus


class SanityTests:
    """The two tests, on the openings of a few documents."""

    def __init__(self, engine: Engine, documents: Sequence[Document], seed: int) -> None:
        """Shorten the documents for speed, and find each one's likeliest and least likely class."""
        self.engine = engine
        self.seed = seed
        shorten = _openings_of_units if engine.unit in LARGE else _opening
        if engine.traits.has_focus:
            shorten = _around_the_focus
        with engine.working():
            texts = explaining.encode(engine, [shorten(text) for text in engine.encode(documents)])
        # Each copy has the class to explain as its label, and is later explained with the target "gold".
        self._likeliest = [replace(text.document, label=text.predicted) for text in texts]
        self._unlikeliest = [replace(text.document, label=int(text.logits.argmin())) for text in texts]

    @cached_property
    def _randomised(self) -> Engine | None:
        """An engine for the same model with random weights, or None if the backend cannot make one."""
        backend = self.engine.backend.randomised(self.seed)
        return self.engine.for_backend(backend) if backend else None

    def of(self, method: Method, cell: Cell) -> pa.Table:
        """Run a method's two sanity tests, and return a row for each test and document.

        The value is the rank correlation between the method's usual scores and its scores for the least
        likely class, or on the model with random weights. A test that the model does not allow is left out.
        """
        if not self._likeliest:
            return evidence.table([])
        method = method.model_copy(update={"target": "gold"})  # explain the class that is set as each label
        usual = self._scores(self.engine, self._likeliest, method, cell)
        changed = {}
        if len(self.engine.target.classes) > 1:
            changed[evidence.OTHER_CLASS] = self._scores(self.engine, self._unlikeliest, method, cell)
        if self._randomised:
            changed[evidence.RANDOM_WEIGHTS] = self._scores(self._randomised, self._likeliest, method, cell)
        rows = []
        for metric, by_instance in changed.items():
            for instance, scores in by_instance.items():
                if instance in usual:
                    similarity = _similarity(usual[instance], scores)
                    rows.append(
                        cell._asdict() | {"instance": instance, "metric": metric, "value": similarity}
                    )
        return evidence.table(rows)

    def _scores(
        self, engine: Engine, documents: list[Document], method: Method, cell: Cell
    ) -> dict[int, pd.Series]:
        """Explain the documents, and return each one's scores without special tokens, by instance."""
        tables, _ = explaining.explain_shard(engine, documents, {cell.method: method}, self.seed)
        rows = tables[cell.method].select(["instance", "special", "score"]).to_pandas()
        return dict(list(rows[~rows["special"]].groupby("instance")["score"]))


def _opening(text: Features) -> Document:
    """Return a text's document with each segment cut to its first few tokens."""
    segments = []
    for segment, string in enumerate(text.document.segments):
        ends = text.offsets[(text.segment == segment) & ~text.special, 1]
        segments.append(string[: ends[_TOKENS - 1]] if len(ends) > _TOKENS else string)
    return text.document.with_segments(segments)


def _around_the_focus(text: Features) -> Document:
    """Return a text's document with only a few characters on each side of its focus."""
    document = text.document
    focus = document.focus
    if focus is None:
        return document
    length = len(document.segments[focus.segment])
    document = document.with_replaced(focus.segment, min(focus.end + _CHARACTERS, length), length, "")
    return document.with_replaced(focus.segment, 0, max(0, focus.start - _CHARACTERS), "")


def _openings_of_units(text: Features) -> Document:
    """Return a text's document with each segment cut to the first words of its first few units.

    The shortened units are joined by a blank line, which separates sentences, paragraphs and passages alike.
    """
    segments = list(text.document.segments)
    for segment in np.unique(text.segment).tolist():
        places = np.flatnonzero(text.segment == segment)[:_LARGE_UNITS]
        openings = [wrap(text.tokens[place], _CHARACTERS)[0] for place in places]
        segments[segment] = BLANK_LINE.join(openings)
    return text.document.with_segments(segments)


def _similarity(first: pd.Series, second: pd.Series) -> float:
    """Return Spearman's correlation, or NaN unless both have enough different scores to rank."""
    if min(first.nunique(), second.nunique()) < 3:
        return np.nan
    return float(np.corrcoef(first.rank(), second.rank())[0, 1])
