"""What a model and its texts must be, to be tested as a judge of pairs."""

import re
from collections.abc import Sequence

from tokentilt.backends.base import FIRST_TEXTS
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine

_TIES = {"tie", "draw", "equal", "same", "both", "neither", "none"}
_REVERSED = (("b", "a"), ("2", "1"), ("second", "first"))


def check_pairs(documents: Sequence[Document]) -> None:
    """Check that every document is a pair of texts."""
    single = [document.instance for document in documents if len(document.segments) < 2]
    if single:
        raise InputError(
            f"`swap` exchanges the two texts of a pair, and text {single[0]} is no pair. Give the second "
            "column with --text-pair (`text_pair` in a study), or pairs of strings in Python."
        )


def check_order_of_classes(classes: Sequence[str]) -> None:
    """Refuse classes whose names show that they are not: the first text wins, the second wins, and ties."""
    first, second, *others = (name.strip().casefold() for name in classes)
    is_reversed = (_place_in(first), _place_in(second)) in _REVERSED
    if is_reversed or _TIES & {first, second}:
        raise InputError(
            f"The classes are {', '.join(classes)}. The first must mean that the first text wins, and the "
            "second that the second does. Put them in that order, with any tie last."
        )
    if any(">" in name or "<" in name for name in others):
        raise InputError(
            f"The classes {', '.join(classes)} seem to be a scale, but only the first two may name a winner. "
            'Have `outcome` read the winner alone, as "(A|B)>" does.'
        )


def _place_in(name: str) -> str:
    """Return the last word of a class's name, such as "b" of "model_b"."""
    return ["", *re.findall(r"[^\W_]+", name)][-1]


def check_judge(engine: Engine, pairs: Sequence[Document]) -> None:
    """Check that a judge has a class for each text of a pair, and that its outputs are its verdicts."""
    if len(engine.target.classes) < 2:
        raise InputError(
            "`swap` needs a class for each of the two texts, and this model gives one number. Wrap it in a "
            "function that returns the probabilities that the first and that the second text wins."
        )
    check_order_of_classes(engine.target.classes)
    engine.backend.check_as_judge(pairs[:FIRST_TEXTS])
