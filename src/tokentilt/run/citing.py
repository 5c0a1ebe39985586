"""For each statement of an answer: the sources that it rests on, each confirmed by removing it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.run import explaining
from tokentilt.store.evidence import LEAST_FALL

CANDIDATES = 4  # of a statement's sources, by score, are tested
_OF_THE_LARGEST = 0.25  # a source's fall must be this share of the largest one's


def citation_rows(
    engine: Engine, source: Document, name: str, method: Method, seed: int
) -> Iterator[dict[str, Any]]:
    """One row for each statement and source. The statements get the same subsets, and so share passes."""
    with engine.working():
        for text in explaining.encode(engine, [source]):
            statements = [replace(text, target=index) for index in range(len(text.logits))]
            scored = explaining.run_method(engine, name, method, statements, seed)
            for statement, scores in zip(statements, scored, strict=True):
                yield from _rows(
                    engine, statement, np.full(len(text), np.nan) if scores is None else scores.values
                )


def _rows(engine: Engine, statement: Features, scores: np.ndarray) -> Iterator[dict[str, Any]]:
    source, own = statement.document, np.flatnonzero(~statement.special)
    order = own[np.argsort(-scores[own], kind="stable")]
    candidates = order[scores[order] > 0][:CANDIDATES]
    falls = dict(zip(candidates.tolist(), _falls(engine, statement, candidates), strict=True))
    least = max(LEAST_FALL, _OF_THE_LARGEST * max(falls.values(), default=0))
    cited = [place for place, fall in falls.items() if fall >= least]
    whole, without_cited, without_any = _without(engine, statement, [[], cited, own])
    if whole - without_cited < LEAST_FALL:  # other sources stand in for them
        cited, without_cited = [], whole
    ranks = dict(zip(order.tolist(), range(1, len(order) + 1), strict=True))
    for position, place in enumerate(own.tolist()):
        yield {
            "instance": source.instance,
            "id": source.id,
            "statement": statement.target,
            "statement_text": engine.target.name(statement, statement.target),
            "position": position,
            "source_text": source.segments[statement.segment[place]][slice(*statement.offsets[place])],
            "score": scores[place],
            "rank": ranks[place],
            "drop": whole - without_cited,
            "cited": place in cited,
            "source_drop": falls.get(place, np.nan),
            "context_drop": whole - without_any,
            "unit": engine.unit,
            "caveat": engine.target.caveat(statement),
            "unread_share": statement.unread_share,
        }


def _falls(engine: Engine, statement: Features, candidates: np.ndarray) -> np.ndarray:
    """Each is removed alone, and as the last of the candidates, since a copy of a source hides its loss.

    One other source always stays for that. Beside no context at all, any text would seem to matter.
    """
    together = candidates[: int((~statement.special).sum()) - 1]
    alone, the_others = ([place] for place in candidates), (np.setdiff1d(together, one) for one in candidates)
    whole, without_all, *rest = _without(engine, statement, [[], together, *alone, *the_others])
    without_it, with_it = np.reshape(rest, (2, len(candidates)))
    return np.maximum(whole - without_it, with_it - without_all)


def _without(engine: Engine, statement: Features, removed: list[Any]) -> np.ndarray:
    """The statement's log-probability without each of these sets of sources."""
    keep = np.array([~np.isin(np.arange(len(statement)), places) for places in removed])
    return engine.masked(statement, keep, "delete")
