"""The list of all diagnostics, and running one of them."""

import pyarrow as pa

from tokentilt.diagnostics.base import Diagnostic, Setup, Subject
from tokentilt.diagnostics.context import IgnoresContext, SourceOrder, Unread
from tokentilt.diagnostics.judges import JudgeAgreement, JudgeConsistency, JudgeLength, JudgeOrder
from tokentilt.diagnostics.outputs import Constant, NoClass, Noisy, OneClass
from tokentilt.diagnostics.position import Position
from tokentilt.diagnostics.training import NotLearned, Untrained
from tokentilt.diagnostics.words import LeakedWord
from tokentilt.store import evidence

# In the order in which they are told. Two may share a kind, if no model has both apply.
DIAGNOSTICS: list[Diagnostic] = [
    Untrained(),
    NoClass(),
    Constant(),
    Noisy(),
    NotLearned(),
    OneClass(),
    Unread(),
    IgnoresContext(),
    JudgeOrder(),
    SourceOrder(),
    JudgeConsistency(),
    JudgeLength(),
    JudgeAgreement(),
    LeakedWord(),
    Position(),
]


def routine(setup: Setup) -> list[Diagnostic]:
    """Return the diagnostics that are always measured on such a model."""
    return [one for one in DIAGNOSTICS if one.applies(setup) and not one.is_on_demand]


def measure(diagnostic: Diagnostic, subject: Subject, count: int) -> pa.Table:
    """Run one diagnostic's experiment, and return its evidence."""
    of_run = {**subject.run._asdict(), "method": ""}
    return evidence.table(of_run | row for row in diagnostic.measure(subject, count))
