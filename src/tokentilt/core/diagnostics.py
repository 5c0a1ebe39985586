"""The outcome of a test of the model."""

from enum import StrEnum


class Status(StrEnum):
    """In the order in which they are told. Of several seeds, the first of these stands."""

    FOUND = "found"
    UNDECIDED = "undecided"
    NOT_RUN = "not run"
    RULED_OUT = "ruled out"
