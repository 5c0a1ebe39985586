"""What a model and its texts must be, to be tested as a judge of pairs."""

from collections.abc import Sequence

from tokentilt.core.documents import Document
from tokentilt.core.errors import InputError
from tokentilt.targets.base import Target


def check_pairs(texts: Sequence[Document]) -> None:
    if single := [text.instance for text in texts if len(text.segments) < 2]:
        raise InputError(
            f"`swap` exchanges the two texts of a pair, and text {single[0]} is no pair. Give the second "
            "column with --text-pair (`text_pair` in a study), or pairs of strings in Python."
        )


def check_classes(target: Target) -> None:
    if len(target.classes) < 2:
        raise InputError(
            "`swap` needs a class for each of the two texts, and this model gives one number. Wrap it in a "
            "function that returns the probabilities that the first and that the second text wins."
        )
