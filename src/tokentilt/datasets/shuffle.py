"""The shuffled control: the same documents, marked to be put in random order once they are cut into units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tokentilt.core.documents import Document, Shuffle
from tokentilt.core.texts import SHUFFLED, Design


def shuffle(
    texts: Sequence[Document], unit: Literal["words", "sentences"], seed: int
) -> tuple[list[Document], Design]:
    """Return the texts marked for shuffling, and the design of that control.

    Labels stay, as the classes to explain. Where larger units than tokens are explained, those move.
    """
    marked = [replace(text.with_rationale([]), shuffle=Shuffle(unit, seed)) for text in texts]
    return marked, "shuffled_words" if unit == "words" else "shuffled_sentences"


def design_by_unit(design: Design, unit: str) -> Design:
    """Return the design once the unit is known: above tokens, a shuffled control moves whole units."""
    return "shuffled_units" if design in SHUFFLED and unit != "token" else design
