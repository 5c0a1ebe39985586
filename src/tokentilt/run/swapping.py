"""What a model and its texts must be, to be tested as a judge of pairs."""

from collections.abc import Sequence

from tokentilt.backends.base import FIRST_TEXTS
from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine


def check_pairs(documents: Sequence[Document]) -> None:
    """Check that every document is a pair of texts."""
    single = [document.instance for document in documents if len(document.segments) < 2]
    if single:
        raise InputError(
            f"`swap` exchanges the two texts of a pair, and text {single[0]} is no pair. Give the second "
            "column with --text-pair (`text_pair` in a study), or pairs of strings in Python."
        )


def check_judge(engine: Engine, pairs: Sequence[Document]) -> None:
    """Check that a judge has a class for each text of a pair, and that its outputs are its verdicts."""
    if len(engine.target.classes) < 2:
        raise InputError(
            "`swap` needs a class for each of the two texts, and this model gives one number. Wrap it in a "
            "function that returns the probabilities that the first and that the second text wins."
        )
    engine.backend.check_as_judge(pairs[:FIRST_TEXTS])
