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
_OF_THE_LARGEST = 0.25  # a source's drop must be this share of the largest one's


def citation_rows(
    engine: Engine, document: Document, name: str, method: Method, seed: int
) -> Iterator[dict[str, Any]]:
    """Yield a table row for each statement of a document's answer and each source in its context.

    A source is a unit of the context, such as a passage. `method` scores the sources, and the best are
    confirmed by removing them. All statements are scored on the same masks, and so share forward passes.
    """
    with engine.working():
        for text in explaining.encode(engine, [document]):
            # The text has one logit for each statement of its answer.
            statements = [replace(text, target=index) for index in range(len(text.logits))]
            scored = explaining.run_method(engine, name, method, statements, seed)
            for statement, scores in zip(statements, scored, strict=True):
                values = np.full(len(text), np.nan) if scores is None else scores.values
                yield from _rows_of_statement(engine, statement, values)


def _rows_of_statement(engine: Engine, statement: Features, scores: np.ndarray) -> Iterator[dict[str, Any]]:
    """Decide which sources a statement cites, and yield a table row for each source, cited or not.

    The sources with the highest positive `scores` are tested by removing them. A source is cited if the
    statement's log-probability then drops enough, both in absolute terms and relative to the largest drop.
    """
    document = statement.document
    sources = np.flatnonzero(~statement.special)
    best_first = sources[np.argsort(-scores[sources], kind="stable")]
    ranks = {place: rank for rank, place in enumerate(best_first.tolist(), start=1)}
    candidates = best_first[scores[best_first] > 0][:CANDIDATES]
    drops = dict(zip(candidates.tolist(), _drops(engine, statement, candidates), strict=True))
    least_drop = max(LEAST_FALL, _OF_THE_LARGEST * max(drops.values(), default=0))
    cited = [place for place, drop in drops.items() if drop >= least_drop]
    whole, without_cited, without_any = _log_probabilities_without(engine, statement, [[], cited, sources])
    # If the statement stays likely without the cited sources, other sources replace them: cite none.
    if whole - without_cited < LEAST_FALL:
        cited = []
        without_cited = whole
    for position, place in enumerate(sources.tolist()):
        start, end = statement.offsets[place]
        yield {
            "instance": document.instance,
            "id": document.id,
            "statement": statement.target,
            "statement_text": engine.target.name(statement, statement.target),
            "position": position + _blank_passages_before(engine, statement, place),
            "source_text": document.segments[statement.segment[place]][start:end],
            "score": scores[place],
            "rank": ranks[place],
            "drop": whole - without_cited,
            "cited": place in cited,
            "source_drop": drops.get(place, np.nan),
            "context_drop": whole - without_any,
            "unit": engine.unit,
            "caveat": engine.target.caveat(statement),
            "unread_share": statement.unread_share,
        }


def _blank_passages_before(engine: Engine, statement: Features, place: int) -> int:
    """Count the blank passages that the user gave before a source. Each starts where the next one does."""
    if engine.unit != "passage":
        return 0
    starts = statement.document.parts[0].passages or ()
    if statement.segment[place] == 0:
        starts = tuple(start for start in starts if start <= statement.offsets[place][0])
    return len(starts) - len(set(starts))


def _drops(engine: Engine, statement: Features, candidates: np.ndarray) -> np.ndarray:
    """Return how far the statement's log-probability drops without each candidate source.

    Two drops are measured, and the larger is returned: when the candidate is removed from the whole context,
    and when it is removed after the other candidates. The second is needed because a duplicate of a source
    hides the loss of that source.
    """
    sources = int((~statement.special).sum())
    # Never remove every source: compared with no context at all, any text would seem to matter.
    together = candidates[: sources - 1]
    each_alone = [[place] for place in candidates]
    all_but_each = [np.setdiff1d(together, place) for place in candidates]
    whole, without_all, *rest = _log_probabilities_without(
        engine, statement, [[], together, *each_alone, *all_but_each]
    )
    without_it, with_only_it = np.reshape(rest, (2, len(candidates)))
    return np.maximum(whole - without_it, with_only_it - without_all)


def _log_probabilities_without(engine: Engine, statement: Features, removed: list[Any]) -> np.ndarray:
    """Return the statement's log-probability for each entry of `removed`, a list of sources to delete."""
    keep = np.array([~np.isin(np.arange(len(statement)), places) for places in removed])
    return engine.masked(statement, keep, "delete")
