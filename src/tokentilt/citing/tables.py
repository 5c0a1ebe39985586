"""The three tables of `cite`. docs/answers.md describes their columns."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.core.errors import InputError

Row = dict[str, Any]

_OF_THE_TEXT = {"instance": "int64", "id": "str"}
_OF_CHATS = {"role": "str", "message": "Int64", "tool": "str", "turn": "Int64"}  # empty for other texts
_SPANS = _OF_THE_TEXT | {
    "start": "int64",
    "end": "int64",
    "text": "str",
    "position": "int64",
    "drop": "float64",
    "statement": "int64",
    "source_start": "int64",
    "source_end": "int64",
}
_CHANGES = _OF_THE_TEXT | {
    "removed": "object",
    "outcome": "float64",
    "outcome_without": "float64",
    "reply_without": "str",
    "n": "int64",
    "reply_cut_off": "bool",
    # Where `outcome` reads whole replies:
    "claim": "str",
    "unreadable": "Int64",
    "unreadable_without": "Int64",
    # Where those are sampled:
    "outcome_low": "float64",
    "outcome_high": "float64",
    "outcome_without_low": "float64",
    "outcome_without_high": "float64",
}


class Verdict(StrEnum):
    """What was found for one statement."""

    CITED = "cited"
    REPEATS = "repeats"  # it has no source of its own, and repeats words of an earlier statement that has one
    NO_CONTEXT = "no context"  # it stays when the whole context is removed
    UNCONFIRMED = "unconfirmed"  # it depends on the context, but no source gives its words
    NO_OUTCOME = "no outcome"  # `outcome` matches nothing in it
    SELDOM = "seldom"  # too few replies have the outcome for it to be traced


class Tables(NamedTuple):
    citations: pd.DataFrame
    spans: pd.DataFrame
    changes: pd.DataFrame


class Rows(NamedTuple):
    """One answer, and its rows of each table."""

    instance: int
    answer: str
    citations: list[Row]
    spans: list[Row]
    changes: list[Row]


def as_tables(answers: Iterable[Rows]) -> Tables:
    """Return the rows of all answers as tables."""
    citations, spans, changes = [], [], []
    for rows in answers:
        citations += rows.citations
        spans += rows.spans
        changes += rows.changes
    if not citations:
        raise InputError("The tokenizer finds no token in these texts. Check the text column.")
    table = pd.DataFrame(citations)
    types = {"id": "str", "caveat": "str", "repeats": "Int64"} | _OF_CHATS
    return Tables(
        table.reindex(columns=[*table.columns.difference(list(_OF_CHATS), sort=False), *_OF_CHATS]).astype(
            types
        ),
        pd.DataFrame(spans, columns=list(_SPANS)).astype(_SPANS),
        pd.DataFrame(changes, columns=list(_CHANGES)).astype(_CHANGES),
    )
