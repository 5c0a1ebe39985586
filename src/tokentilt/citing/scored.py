"""`cite` on a model that scores answers: from one document to its rows of the three tables."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import cast

import numpy as np

from tokentilt.backends.base import AnswerBackend
from tokentilt.citing.ablations import Ablations
from tokentilt.citing.claims import CutAnswer
from tokentilt.citing.finding import Finding, find
from tokentilt.citing.spans import sourced_spans
from tokentilt.citing.tables import Row, Rows, Verdict
from tokentilt.core.documents import Answer, Document
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.methods.greedy import Greedy
from tokentilt.run import explaining

_BESIDE_EACH_ALONE = 15  # about so many scorings and replies does a search take, beside one for each source


def most_outputs(sources: int) -> float:
    """Return about how many outputs it takes to cite one answer."""
    return sources + _BESIDE_EACH_ALONE


def cite_document(engine: Engine, document: Document, name: str, method: Method, seed: int) -> Iterator[Rows]:
    """Yield the rows for a document's answer, or nothing if the model cannot read the document.

    Any `method` but `greedy` scores the sources for each statement, and so proposes which to remove first.
    """
    outcome = re.compile(engine.request.outcome) if engine.request.outcome else None
    with engine.working():
        for text in explaining.encode(engine, [document]):
            scores = None
            if not isinstance(method, Greedy):
                statements = [replace(text, target=index) for index in range(len(text.logits))]
                scored = explaining.run_method(engine, name, method, statements, seed)
                scores = np.array(
                    [np.full(len(text), np.nan) if one is None else one.values for one in scored]
                )
                scores = scores[:, ~text.special]
            proposed = None if scores is None else np.nan_to_num(scores).max(0)
            answer = cast(Answer, text.document.answer)
            cut = CutAnswer(answer.string, cast(AnswerBackend, engine.backend).answer_starts(answer))
            finding = find(Ablations(engine, text), cut, outcome, proposed)
            writer = _RowWriter(engine, text, finding, scores)
            yield Rows(
                document.instance,
                answer.string,
                [*writer.citations()],
                [*writer.spans()],
                [*writer.changes()],
            )


class _RowWriter:
    """Turns the finding for one answer into rows."""

    def __init__(self, engine: Engine, text: Features, finding: Finding, scores: np.ndarray | None) -> None:
        """`scores` [statements, sources] are a method's, or None for those of our own search."""
        self._engine = engine
        self._text = text
        self._finding = finding
        self._scores = scores
        self._of_text = {"instance": text.document.instance, "id": text.document.id}
        self._positions = finding.ablations.positions

    def _cited_for(self, statement: int) -> list[int]:
        """Return the sources that give any claim of a statement."""
        gives = self._finding.removal.gives[:, self._finding.support.statements == statement]
        return np.flatnonzero(gives.any(1)).tolist()

    @cached_property
    def _drops(self) -> np.ndarray:
        """[statements, tokens]: each token's fall in log-probability without a statement's sources."""
        cited = [self._cited_for(statement) for statement in range(len(self._text.logits))]
        return self._finding.baseline.whole - self._finding.ablations.without(cited)

    def citations(self) -> Iterator[Row]:
        """Yield a row for each statement and source."""
        finding = self._finding
        baseline = finding.baseline
        gains_alone = baseline.alone - baseline.empty  # [sources, tokens]
        for statement in range(len(self._text.logits)):
            tokens = finding.answer.tokens_of(statement)
            claims = [claim.tokens for claim in finding.support.claims if claim.statement == statement]
            own_scores = gains_alone @ (np.any(claims, 0) if claims else tokens)
            scores = own_scores if self._scores is None else self._scores[statement]
            ranks = 1 + np.argsort(np.argsort(-scores, kind="stable"))
            cited = self._cited_for(statement)
            verdict, repeated = self._verdict(statement)
            for source in sorted(finding.ablations.sources):
                yield self._of_text | {
                    "statement": statement,
                    "statement_text": self._engine.target.name(self._text, statement),
                    **finding.ablations.columns_of(source),
                    "score": scores[source],
                    "rank": ranks[source],
                    "drop": self._drops[statement] @ tokens,
                    "cited": source in cited,
                    "source_drop": gains_alone[source] @ tokens,
                    "context_drop": (baseline.whole - baseline.empty) @ tokens,
                    "unit": self._engine.unit,
                    "caveat": self._engine.target.caveat(self._text),
                    "unread_share": self._text.unread_share,
                    "verdict": verdict.value,
                    "repeats": repeated,
                }

    def _verdict(self, statement: int) -> tuple[Verdict, int | None]:
        """Return a statement's verdict, and the earlier statement that it repeats, if that is the verdict."""
        finding = self._finding
        if self._cited_for(statement):
            return Verdict.CITED, None
        string = self._engine.target.name(self._text, statement)
        for claim, givers in zip(finding.support.claims, finding.removal.gives.T, strict=True):
            if givers.any() and claim.statement < statement and claim.is_in(string):
                return Verdict.REPEATS, claim.statement
        is_own = finding.support.statements == statement
        if finding.has_outcome and not is_own.any():
            return Verdict.NO_OUTCOME, None
        needs_context = (is_own & ~finding.support.is_guessable & ~finding.removal.needs_no_context).any()
        return Verdict.UNCONFIRMED if needs_context else Verdict.NO_CONTEXT, None

    def spans(self) -> Iterator[Row]:
        """Yield a row for each span of the answer and each source that gives it."""
        answer = self._finding.answer
        for span in sourced_spans(self._finding):
            yield self._of_text | {
                "start": span.start,
                "end": span.end,
                "text": answer.string[span.start : span.end],
                "position": self._positions[span.source],
                "drop": self._drops[span.statement] @ answer.tokens_in(span.start, span.end),
                "statement": span.statement,
                "source_start": span.sentence[0],
                "source_end": span.sentence[1],
            }

    def changes(self) -> Iterator[Row]:
        """Yield one row with the model's reply without the cited sources, or without all if none is cited."""
        finding = self._finding
        claims = finding.support.claims
        if not finding.is_by_replies or (finding.has_outcome and not claims):
            return
        cited = finding.removal.sources
        removed = cited or finding.ablations.sources
        (reply,) = finding.ablations.replies_without([removed])
        survives = not cited and all(claim.is_in(reply.string) for claim in claims)
        yield self._of_text | {
            "removed": [self._positions[source] for source in sorted(removed)],
            "outcome": 1.0,
            "outcome_without": float(survives),
            "reply_without": reply.string.strip(),
            "n": 1,
            "reply_cut_off": reply.is_cut_off,
        }
