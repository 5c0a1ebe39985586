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

# A text is cut to this many, so that the dearest method is checked in seconds.
_TOKENS, _LARGE_UNITS = 8, 4
_CHARACTERS = 32  # of each large unit


class SanityTests:
    """The two tests, on the openings of a few texts."""

    def __init__(self, engine: Engine, texts: Sequence[Document], seed: int) -> None:
        self.engine, self.seed = engine, seed
        shorten = _openings_of_units if engine.unit in LARGE else _opening
        with engine.working():
            encoded = explaining.encode(engine, [shorten(text) for text in engine.encode(texts)])
        # The labels carry the class to explain: the likeliest, and the least likely.
        self._likeliest = [replace(text.document, label=text.predicted) for text in encoded]
        self._unlikeliest = [replace(text.document, label=int(text.logits.argmin())) for text in encoded]

    @cached_property
    def _randomised(self) -> Engine | None:
        backend = self.engine.backend.randomised(self.seed)
        return self.engine.for_backend(backend) if backend else None

    def of(self, method: Method, cell: Cell) -> pa.Table:
        if not self._likeliest:
            return evidence.table([])
        method = method.model_copy(update={"target": "gold"})
        usual, changed = self._scores(self.engine, self._likeliest, method, cell), {}
        if len(self.engine.target.classes) > 1:
            changed[evidence.OTHER_CLASS] = self._scores(self.engine, self._unlikeliest, method, cell)
        if self._randomised:
            changed[evidence.RANDOM_WEIGHTS] = self._scores(self._randomised, self._likeliest, method, cell)
        return evidence.table(
            {
                **cell._asdict(),
                "instance": instance,
                "metric": metric,
                "value": _similarity(usual[instance], own),
            }
            for metric, scores in changed.items()
            for instance, own in scores.items()
            if instance in usual
        )

    def _scores(
        self, engine: Engine, texts: list[Document], method: Method, cell: Cell
    ) -> dict[int, pd.Series]:
        tables, _ = explaining.explain_shard(engine, texts, {cell.method: method}, self.seed)
        rows = tables[cell.method].select(["instance", "special", "score"]).to_pandas()
        return dict(list(rows[~rows["special"]].groupby("instance")["score"]))


def _opening(text: Features) -> Document:
    segments = []
    for segment, string in enumerate(text.document.segments):
        ends = text.offsets[(text.segment == segment) & ~text.special, 1]
        segments.append(string[: ends[_TOKENS - 1]] if len(ends) > _TOKENS else string)
    return text.document.with_segments(segments)


def _openings_of_units(text: Features) -> Document:
    """A blank line parts sentences, paragraphs and passages alike."""
    segments = list(text.document.segments)
    for segment in np.unique(text.segment).tolist():
        places = np.flatnonzero(text.segment == segment)[:_LARGE_UNITS]
        segments[segment] = BLANK_LINE.join(wrap(text.tokens[place], _CHARACTERS)[0] for place in places)
    return text.document.with_segments(segments)


def _similarity(first: pd.Series, second: pd.Series) -> float:
    """Spearman's correlation, where both have enough different scores to rank."""
    if min(first.nunique(), second.nunique()) < 3:
        return np.nan
    return float(np.corrcoef(first.rank(), second.rank())[0, 1])
