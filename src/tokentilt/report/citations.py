"""Answers with their sources, for a terminal, a notebook or a page."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.analysis.caveats import OF_ONE_ANSWER
from tokentilt.core.escaping import inert
from tokentilt.report import exporting, templating
from tokentilt.report.highlights import AT_A_GLANCE
from tokentilt.report.shown import title_of
from tokentilt.report.summary import listing
from tokentilt.report.templating import counted, shorten
from tokentilt.store.evidence import LEAST_FALL
from tokentilt.store.files import write_text

NOT_TRUTH = "Resting on a source is not the same as being true to it: the model may have misread it."
_WIDTH, _QUOTED = 100, 800  # characters of a line in a terminal, and of a source that is quoted there
_MOST_TIMES = 1e6


class Source(NamedTuple):
    number: int  # from 1
    text: str


class Statement(NamedTuple):
    text: str
    verdict: str
    cited: list[Source]


class CitedAnswer(NamedTuple):
    title: str
    fields: Sequence[tuple[str, str]]  # such as the question
    statements: list[Statement]
    sources: list[Source]
    unit: str
    caveats: list[str]


class Citations:
    """`citations` has a row for each statement and source. It shows itself in a notebook or a terminal."""

    def __init__(self, citations: pd.DataFrame, fields: Mapping[int, Sequence[tuple[str, str]]]) -> None:
        self.citations, self._fields = citations, fields

    def __len__(self) -> int:
        return int(self.citations["instance"].nunique())

    def _answers(self, limit: int | None = None) -> Iterator[CitedAnswer]:
        for _, rows in islice(self.citations.groupby("instance", sort=False), limit):
            first, by_statement = rows.iloc[0], [own for _, own in rows.groupby("statement")]
            caveats = [OF_ONE_ANSWER[first["caveat"]]] if pd.notna(first["caveat"]) else []
            if first["unread_share"]:
                caveats.append(
                    f"{first['unread_share']:.0%} of the context is past the model's limit, and unread."
                )
            yield CitedAnswer(
                title_of(first["instance"], first["id"]),
                self._fields[first["instance"]],
                [_statement(own) for own in by_statement],
                _sources(by_statement[0]),
                first["unit"],
                caveats,
            )

    def _rendered(self, template: str, limit: int | None = None) -> str:
        return templating.render(
            template, answers=list(self._answers(limit)), total=len(self), not_truth=NOT_TRUTH
        )

    @property
    def html(self) -> str:
        """A whole page, with every answer."""
        return self._rendered("citations_page.html")

    def save(self, path: str | Path) -> Path:
        """Write the table to a .csv or .parquet file, or the page to any other, and return its path."""
        if (path := Path(path)).suffix.lower() in (".csv", ".parquet"):
            exporting.write(self.citations, path)
        else:
            write_text(path, self.html)
        return path

    def _repr_html_(self) -> str:
        return self._rendered("citations_cell.html", AT_A_GLANCE)

    def __repr__(self) -> str:
        paragraphs = ["\n".join(_lines(answer)) for answer in self._answers(AT_A_GLANCE)]
        if len(self) > AT_A_GLANCE:
            rest = counted(len(self) - AT_A_GLANCE, "more answer")
            paragraphs.append(f"Not shown: {rest}. Save a page (--out page.html, or .save) to see all.")
        return "\n\n".join([*paragraphs, NOT_TRUTH])


def _sources(rows: pd.DataFrame) -> list[Source]:
    return [
        Source(place + 1, text) for place, text in zip(rows["position"], rows["source_text"], strict=True)
    ]


def _statement(rows: pd.DataFrame) -> Statement:
    first, cited = rows.iloc[0], _sources(rows[rows["cited"]].sort_values("rank"))
    return Statement(first["statement_text"] or "(an empty answer)", _verdict(first, cited), cited)


def _verdict(row: Any, cited: list[Source]) -> str:
    unit, are_several = row["unit"], len(cited) > 1
    if cited:
        names = f"{unit}{'s' * are_several} {listing(str(one.number) for one in cited)}"
        return (
            f"It rests on {names}. Without {'them' if are_several else 'that'}, {_less_likely(row['drop'])}."
        )
    if (fall := row["context_drop"]) >= LEAST_FALL:
        return f"No one {unit} is needed for it. Without any context, {_less_likely(fall)}."
    return "It does not rest on the context: without any, the model is about as likely to write it, or more."


def _less_likely(fall: float) -> str:
    times = "over a million" if fall > math.log(_MOST_TIMES) else f"{float(f'{math.exp(fall):.2g}'):,.0f}"
    return f"the model is {times} times less likely to write it"


def _lines(answer: CitedAnswer) -> Iterator[str]:
    def line(text: str, indent: int, hanging: int = 0) -> str:
        return fill(
            inert(text), _WIDTH, initial_indent=" " * indent, subsequent_indent=" " * (indent + hanging)
        )

    yield line(answer.title, 0)
    yield from (line(f"{name}: {shorten(value, _QUOTED)}", 2, 2) for name, value in answer.fields)
    yield from (line(caveat, 2) for caveat in answer.caveats)
    quoted: set[Source] = set()
    for statement in answer.statements:
        yield line(f"“{statement.text}”", 2, 1)
        yield line(statement.verdict, 4)
        for source in statement.cited:
            if source not in quoted:
                yield line(f"[{source.number}] {shorten(source.text, _QUOTED)}", 6, 4)
        quoted.update(statement.cited)
