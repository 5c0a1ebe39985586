"""From one document to its rows of the three tables, by the rate of an outcome in the replies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tokentilt.citing.sampled.replies import Removal, Replies
from tokentilt.citing.sampled.search import Finding, Search
from tokentilt.citing.tables import Row, Rows, Verdict
from tokentilt.core.caveats import UNFINISHED
from tokentilt.core.documents import Document
from tokentilt.core.replies import Reply
from tokentilt.engine.core import Engine
from tokentilt.methods.base import Method
from tokentilt.methods.greedy import Greedy
from tokentilt.run import explaining


def cite_document(engine: Engine, document: Document, name: str, method: Method, seed: int) -> Iterator[Rows]:
    """Yield the rows for a document, or nothing if it has no source.

    Any `method` but `greedy` scores the sources, and so proposes which to remove first.
    """
    with engine.working():
        for text in explaining.model_inputs(engine, [document]):
            replies = Replies(engine, text)
            scores = None if isinstance(method, Greedy) else _scores(replies, name, method, seed)
            yield _RowWriter(replies, Search(replies, scores).run(), scores).rows()


def _scores(replies: Replies, name: str, method: Method, seed: int) -> np.ndarray | None:
    """Return a method's score for each source, on the rate of the claim. None if it skips the text."""
    engine = replies.engine
    classes = list(engine.target.classes)
    target = classes.index(replies.claim) if replies.claim in classes else len(classes) - 1
    text = replace(replies.text, logits=engine.whole_logits([replies.text])[0], target=target)
    (scores,) = explaining.run_method(engine, name, method, [text], seed)
    return None if scores is None else scores.values[replies.places]


def _typical(replies: Sequence[Reply]) -> Reply:
    """Return the most common of some replies, or the first if all differ."""
    return Counter(replies).most_common(1)[0][0]


class _RowWriter:
    """Turns the finding for one text into rows. Its answer is a typical reply, which is one statement."""

    def __init__(self, replies: Replies, finding: Finding, scores: np.ndarray | None) -> None:
        self._replies = replies
        self._finding = finding
        self._scores = scores
        document = replies.text.document
        self._of_text = {"instance": document.instance, "id": document.id}
        removals = [Removal(), Removal(finding.removed)]
        self._with_all, self._without = replies.to(removals, finding.comparison.numbers)
        self._answer = _typical(list(filter(replies.has_claim, self._with_all)) or self._with_all)
        self._span = replies.outcome.span_in(self._answer.shown)

    def rows(self) -> Rows:
        instance = self._replies.text.document.instance
        return Rows(instance, self._answer.shown, [*self._citations()], [*self._spans()], [self._change()])

    def _citations(self) -> Iterator[Row]:
        """Yield a row for each source. Its own score is the fall in the rate that confirmed it."""
        finding = self._finding
        replies = self._replies
        is_cited = finding.verdict is Verdict.CITED
        scores = self._scores
        if scores is None:
            scores = np.zeros(len(replies.sources))
            scores[list(finding.causes)] = [cause.drop for cause in finding.causes.values()]
        lacks_words = np.array([not replies.outcome.is_stated_in(string) for string in replies.strings])
        ranks = 1 + np.argsort(np.lexsort((lacks_words, -scores)))  # on a tie, one that states it comes first
        lacks_outcome = finding.verdict is Verdict.SELDOM and replies.is_exact
        for source in sorted(replies.sources):
            yield self._of_text | {
                "statement": 0,
                "statement_text": self._answer.shown.strip(),
                **replies.columns_of(source),
                "score": scores[source],
                "rank": ranks[source],
                "drop": finding.comparison.drop if is_cited else 0.0,
                "cited": source in finding.causes,
                "source_drop": np.nan,
                "context_drop": np.nan,
                "unit": replies.engine.unit,
                "caveat": UNFINISHED if self._answer.is_cut_off else None,
                "unread_share": replies.text.unread_share,
                "verdict": (Verdict.NO_OUTCOME if lacks_outcome else finding.verdict).value,
                "repeats": None,
            }

    def _spans(self) -> Iterator[Row]:
        """Yield a row for each marked part of a source, with the part of the answer that `outcome` reads."""
        start, end = self._span
        marked = sorted((source, *span) for source, own in self._finding.marked.items() for span in own)
        for source, source_start, source_end in marked:
            yield self._of_text | {
                "start": start,
                "end": end,
                "text": self._answer.shown[start:end],
                "position": self._replies.positions[source],
                "drop": self._finding.comparison.drop,
                "statement": 0,
                "source_start": source_start,
                "source_end": source_end,
            }

    def _change(self) -> Row:
        """Return the row with the outcome's rate with and without the cited sources, and a reply without."""
        replies = self._replies
        before, after, *_ = self._finding.comparison
        changed = [reply for reply in self._without if not replies.has_claim(reply)]
        reply = _typical(changed if after.value < 0.5 else self._without)
        row = self._of_text | {
            "removed": [replies.positions[source] for source in sorted(self._finding.removed)],
            "outcome": before.value,
            "outcome_without": after.value,
            "reply_without": reply.shown.strip(),
            "n": before.n,
            "reply_cut_off": reply.is_cut_off,
            "claim": self._claim(),
            "unreadable": sum(replies.outcome.read(one) is None for one in self._with_all),
            "unreadable_without": sum(replies.outcome.read(one) is None for one in self._without),
        }
        if not replies.is_exact:
            row["outcome_low"], row["outcome_high"] = before.interval
            row["outcome_without_low"], row["outcome_without_high"] = after.interval
        return row

    def _claim(self) -> str:
        """Return what is traced in words: a tool, a class, a value, the matched text, or none for a yes."""
        replies = self._replies
        if replies.outcome.tool is not None:
            return replies.outcome.tool
        if replies.claim is not True:
            return f"{replies.claim:g}" if isinstance(replies.claim, float) else str(replies.claim)
        is_matched = replies.outcome.is_a_match and replies.has_claim(self._answer)
        return self._answer.shown[slice(*self._span)].strip() if is_matched else ""
