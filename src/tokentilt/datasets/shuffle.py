"""The shuffle probe: the same texts, marked to be put in random order. `run/probe.py` does that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from tokentilt.core.texts import SHUFFLED, Design, Text


def shuffle(
    texts: Sequence[Text], unit: Literal["words", "sentences"], seed: int
) -> tuple[list[Text], Design]:
    """Labels stay, as the classes to explain. Where larger units than tokens are explained, those move."""
    marked = [replace(text, rationale=None, shuffle=unit, shuffle_seed=seed) for text in texts]
    return marked, "shuffled_words" if unit == "words" else "shuffled_sentences"


def design_by_unit(design: Design, unit: str) -> Design:
    return "shuffled_units" if design in SHUFFLED and unit != "token" else design
