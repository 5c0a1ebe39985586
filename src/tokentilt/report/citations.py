"""Answers with their sources, for a terminal, a notebook or a page."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from textwrap import fill
from typing import Literal

import pandas as pd

from tokentilt.citing.tables import Tables
from tokentilt.core.conversations import outline_of
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.core.escaping import inert
from tokentilt.report import chats, citation_summary, exporting, templating
from tokentilt.report.cited_answers import CitedAnswer, cited_answer
from tokentilt.report.highlights import AT_A_GLANCE
from tokentilt.report.run_record import RunRecord
from tokentilt.report.templating import counted, shorten
from tokentilt.store.files import write_text
from tokentilt.store.records import RowsMetadata

NOT_TRUTH = "A citation does not show that the answer is right: the model may have misread its source."
_WIDTH = 100  # characters of a line in a terminal
_QUOTED = 800  # characters of a source or a reply that are quoted there


class Citations:
    """What `cite` found. It shows itself in a notebook or a terminal.

    Attributes:
        citations: A row for each sentence of an answer and each source.
        spans: A row for each stretch of an answer and each source that gives it.
        changes: A row for each answer, with what the model says without the cited sources.
        answers: Each answer's string, by its instance.
    """

    def __init__(
        self, tables: Tables, answers: Mapping[int, str], fields: Mapping[int, Sequence[tuple[str, str]]]
    ) -> None:
        self.citations = tables.citations
        self.spans = tables.spans
        self.changes = tables.changes
        self.answers = dict(answers)
        self._fields = fields

    def __len__(self) -> int:
        return int(self.citations["instance"].nunique())

    @property
    def places(self) -> pd.DataFrame:
        """For each `place` of the context: how many `answers` had a source there, and how many `cited` it."""
        return citation_summary.places(self.citations)

    @property
    def system_lines(self) -> pd.DataFrame:
        """For each `line` of a system prompt: the `share` of the conversations that rest on it."""
        return chats.system_lines(self.citations)

    @property
    def summary(self) -> str:
        """How many answers rest on no source, and on which places of the context the others rest."""
        return "\n".join(citation_summary.summary_lines(self.citations))

    def _shown(self, limit: int | None = None) -> Iterator[CitedAnswer]:
        """Yield the first `limit` answers to show, or all."""
        outcome = self.citations.attrs["tokentilt"]["citing"]["outcome"]
        for instance, rows in islice(self.citations.groupby("instance", sort=False), limit):
            spans = self.spans[self.spans["instance"] == instance]
            changes = self.changes[self.changes["instance"] == instance]
            yield cited_answer(self.answers[instance], self._fields[instance], rows, spans, changes, outcome)

    def _rendered(self, template: str, limit: int | None = None) -> str:
        answers = list(self._shown(limit))
        metadata = RowsMetadata.of(self.citations)
        run = RunRecord.of(metadata.invocation, [metadata.record], metadata.notes)
        return templating.render(
            template, run=run, answers=answers, total=len(self), summary=self.summary, not_truth=NOT_TRUTH
        )

    @property
    def html(self) -> str:
        """A whole page, with every answer."""
        return self._rendered("citations_page.html")

    def save(self, path: str | Path, table: Literal["citations", "spans", "changes"] = "citations") -> Path:
        """Write a table to a .csv or .parquet file, or the page to any other, and return its path."""
        if table not in Tables._fields:
            raise InputError(f"There is no table {table!r}. Choose one of {', '.join(Tables._fields)}.")
        if (path := Path(path)).suffix.lower() in exporting.TABLE_SUFFIXES:
            exporting.write(getattr(self, table), path)
        else:
            write_text(path, self.html)
        return path

    def _repr_html_(self) -> str:
        return self._rendered("citations_cell.html", AT_A_GLANCE)

    def __repr__(self) -> str:
        paragraphs = ["\n".join(_lines(answer)) for answer in self._shown(AT_A_GLANCE)]
        if len(self) > AT_A_GLANCE:
            rest = counted(len(self) - AT_A_GLANCE, "more answer")
            paragraphs.append(f"Not shown: {rest}. Save a page (--out page.html, or .save) to see all.")
        if len(self) > 1:
            paragraphs.append(self.summary)
        if self.citations["cited"].any():
            paragraphs.append(NOT_TRUTH)
        return "\n\n".join(paragraphs)


def shown_fields(document: Document, slots: Sequence[str]) -> list[tuple[str, str]]:
    """Return what is shown above an answer: the fields that fill the prompt, or a conversation's turn."""
    outline = outline_of(document)
    if outline is None:
        return [field for field in document.fields if field[0] in slots]
    if outline.logged is None:
        return [("The explained turn", "the reply that would come next")]
    return [(f"The explained turn, message {outline.turn} of the log", outline.logged.shown)]


def _lines(answer: CitedAnswer) -> Iterator[str]:
    """Yield one answer for a terminal."""

    def line(text: str, indent: int, hanging: int = 0) -> str:
        return fill(
            inert(text), _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * (indent + hanging)
        )

    yield line(answer.title, 0)
    yield from (line(f"{name}: {shorten(value, _QUOTED)}", 2, 2) for name, value in answer.fields)
    yield from (line(caveat, 2) for caveat in answer.caveats)
    if answer.lead:
        yield line(answer.lead, 2)
    for statement in answer.statements:
        yield line(f"“{statement.text}”", 2, 1)
        if statement.verdict:
            yield line(statement.verdict, 4)
        for quote in statement.quotes:
            yield line(quote.words, 6)
            yield line(f"[{quote.number}] {shorten(quote.excerpt, _QUOTED)}", 8, 4)
    if answer.change and answer.change.rates:
        yield line(answer.change.rates, 2, 2)
    if answer.change:
        yield line(f"{answer.change.lead} “{shorten(answer.change.reply, _QUOTED)}”", 2, 2)
