"""The kinds of fault that a model is tested for, and the outcomes of such a test."""

from enum import StrEnum

KINDS_OF_JUDGES = ("no_class", "order", "inconsistency", "length", "disagreement")
KINDS = (
    "untrained",
    "no_class",
    "constant",
    "noisy",
    "not_learned",
    "one_class",
    "unread",
    "ignores_context",
    "order",
    "inconsistency",
    "length",
    "disagreement",
    "word",
    "position",
)


class Status(StrEnum):
    """In the order in which they are told. Of several seeds, the first of these stands."""

    FOUND = "found"
    UNDECIDED = "undecided"
    NOT_RUN = "not run"
    RULED_OUT = "ruled out"
