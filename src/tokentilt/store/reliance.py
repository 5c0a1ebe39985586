"""The record of a `reliance` result. It is stored under `about` in tables/reliance.json."""

from typing import Any

from tokentilt.core.notes import Note
from tokentilt.store.records import Provenance, Record


class Blocker(Record):
    """A diagnostic after which no effect on a model can be trusted."""

    kind: str
    status: str
    reason: str
    remedy: str


class ModelRecord(Record):
    """One of the models whose phrases were tested."""

    name: str
    untrained_head: bool
    outputs: int
    method: str  # that found its phrases
    options: dict[str, Any]  # of that method
    task: dict[str, Any]  # the model's own settings
    blockers: list[Blocker]
    requests_sent: int | None = None  # to its server, in all runs that the result rests on
    record: Provenance | None = None


class SearchSettings(Record):
    """The settings of the run. The fields are those that a summary reads; the others are kept too."""

    seed: int
    minutes: float | None = None
    phrases: list[list[str]] | None = None  # each named phrase or set. None for a search


class SearchCounts(Record):
    """How many texts each stage got."""

    explained: int  # to find phrases in
    held_out: int  # to test them on
    predicted: int


class Coverage(Record):
    """What a test of named phrases could not reach. Each mapping is by phrase."""

    lookalikes: dict[str, str] = {}  # for one that no text has: a like spelling that some text has
    unread: dict[str, int] = {}  # the texts that have it past the length limit, or in a fixed text
    only_unread: list[str] = []  # the phrases that stand nowhere else
    unread_by_second: dict[str, int] = {}  # the texts in which only the first model reads it
    sides: dict[str, str] = {}  # the text of a pair for which its effect is reported


class RelianceMetadata(Coverage):
    """The whole record of a result."""

    version: str  # of tokentilt
    title: str = ""
    invocation: str = ""  # the command or the call
    models: list[ModelRecord]
    record: Provenance | None = None  # of the first model
    classes: list[str]
    scores: bool  # whether the outputs are scores, and no probabilities
    span: float = 1  # how far an output has been seen to range
    settings: SearchSettings
    texts: SearchCounts
    undrawn: int = 0  # the texts that were left out of the random sample
    # By phrase: the trials in which it decided whether the first model gave a readable reply, and all trials.
    replies_lost: dict[str, list[int]] = {}
    cut_short: bool  # whether a limit left some of the test undone
    limit: str = "minutes"  # the flag of the limit that ended the run, or that would have first
    absent: list[str] = []  # the named phrases that are rightly in no text
    notes: list[Note]
