"""The shuffled control: the same documents, marked to be put in random order once they are cut into units."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tokentilt.core.conversations import is_conversation
from tokentilt.core.documents import Document, Shuffle
from tokentilt.core.texts import Design


def shuffle(
    texts: Sequence[Document], unit: Literal["words", "sentences"], seed: int
) -> tuple[list[Document], Design]:
    """Return copies of the texts for the shuffled control, and the name of that control's design.

    The copies are only marked here; their words or sentences are reordered later, once they are cut into
    units. Where a unit larger than a token is explained, whole units move. Rationales are dropped. Labels
    stay, as the classes to explain.
    """
    marked = [replace(text.with_rationale([]), shuffle=Shuffle(unit, seed)) for text in texts]
    if any(map(is_conversation, texts)):  # units move only within a message, so their places are not random
        return marked, "shuffled_in_turns"
    return marked, "shuffled_words" if unit == "words" else "shuffled_sentences"


def design_by_unit(design: Design, unit: str) -> Design:
    """Return "shuffled_units" for a shuffled control whose `unit` is not the token, and else `design`.

    With such a unit, the shuffle moves whole units, whether words or sentences were asked for.
    """
    return (
        "shuffled_units" if design in ("shuffled_words", "shuffled_sentences") and unit != "token" else design
    )
