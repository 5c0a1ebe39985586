"""A text with its explanations, ready to be shown anywhere."""

import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.analysis.examples import FOCUS, PAIR_MARK, UNREAD
from tokentilt.core.grouping import grouped
from tokentilt.core.units import LARGE
from tokentilt.report import glossary
from tokentilt.report.effects import Removal
from tokentilt.report.templating import number, percent

_LONG = 1000  # characters. A longer text opens on its strongest units
_STRONGEST = 3
# For each, the words before what the model gave.
_TASKS_WITHOUT_CLASSES = {
    "entity": "found",
    "answer span": "answered",
    "similarity": "explaining the",
    "lead": "explaining the",
}
_AROUND = 8  # tokens or words that are shown on each side of a strong one


class Piece(NamedTuple):
    """A stretch of text with one score."""

    space: str  # before it
    text: str
    score: float  # NaN for text that is shown without colour
    strength: float  # from 0 to 1: the score's size beside the text's largest
    place: float = math.nan  # among the text's units, from 0

    @property
    def unread(self) -> bool:
        return self.place == UNREAD

    @property
    def is_focus(self) -> bool:
        return self.place == FOCUS


class Excerpt(NamedTuple):
    """One of a text's strongest units, with its neighbours if it is a small one."""

    name: str
    score: float
    pieces: list[Piece]


@dataclass(frozen=True)
class Explanation:
    method: str
    about: str
    signed: bool
    target: str  # the explained class, where it is known
    probability: float
    pieces: list[Piece]
    failed_checks: str = ""
    head: str = ""  # the model's, where it is known
    unit: str = "token"
    of_answer: bool = False
    task: str = ""  # the model's, where it is no plain classifier
    foil: str = ""
    remark: str = ""  # under its name
    intensity: float = 1  # of the strongest colour, from 0 to 1. It is lower where the effect is small
    removal: Removal | None = None

    @property
    def explained(self) -> str:
        """What the scores speak for or against."""
        if self.of_answer:
            return "answer"
        if self.task in _TASKS_WITHOUT_CLASSES:
            return self.task
        return "span" if self.has_focus else "class"

    def aim(self, predicted: str) -> str:
        """What it explains, unless that is simply the prediction."""
        if self.foil:
            output = "" if self.target == predicted else self.output
            return f"{self.target}{output} against {self.foil}" + ", in log-odds" * self.signed
        return "" if self.target in ("", predicted) else f"{self.target}{self.output}"

    @property
    def characters(self) -> int:
        return sum(len(piece.space + piece.text) for piece in self.pieces if not piece.unread)

    @property
    def has_focus(self) -> bool:
        return any(piece.is_focus for piece in self.pieces)

    @property
    def is_long(self) -> bool:
        return self.characters > _LONG

    @property
    def strongest(self) -> list[Excerpt]:
        """The few units with the largest scores, down to 1% of the largest, and one of the other sign."""
        reach = 0 if self.unit in LARGE else _AROUND
        chosen: list[int] = []
        for index in sorted(range(len(self.pieces)), key=lambda index: -self.pieces[index].strength):
            piece = self.pieces[index]
            if piece.strength < 0.01:
                break
            is_new_sign = all(self.pieces[other].score * piece.score < 0 for other in chosen)
            is_apart = all(abs(index - other) > reach for other in chosen)
            if is_new_sign or (len(chosen) < _STRONGEST and is_apart):
                chosen.append(index)
        return [self._excerpt(index, reach) for index in chosen]

    def _excerpt(self, index: int, reach: int) -> Excerpt:
        piece, around = self.pieces[index], self.pieces[max(0, index - reach) : index + reach + 1]
        name = f"{self.unit} {piece.place + 1:.0f}" if self.unit in LARGE else f"“{piece.text}”"
        return Excerpt(name, piece.score, [one for one in around if not one.unread])

    @property
    def output(self) -> str:
        return self.in_words(self.probability)

    def in_words(self, output: float) -> str:
        """A regression's or a ranker's is no probability, even where it lies between 0 and 1."""
        if math.isnan(output):
            return ""
        if self.of_answer:
            return f" (log-probability {number(output)})"
        if self.head != "identity" and 0 <= output <= 1:
            return f" (probability {percent(output)})"
        return f" (output {number(output)})"


@dataclass(frozen=True)
class ShownText:
    title: str
    predicted: str
    label: str
    explanations: list[Explanation]
    cut: bool = False
    unread_share: float = math.nan
    caveat: str = ""
    runner_up: str = ""  # among more than two classes
    runner_up_probability: float = math.nan
    probability: float = math.nan  # of the predicted class
    fixed_text: str = ""  # the text of a pair that is not explained
    source: Hashable = None  # the same for the entities of one text

    @property
    def runner_up_output(self) -> str:
        return self.explanations[0].in_words(self.runner_up_probability)

    @property
    def verb(self) -> str:
        first = self.explanations[0]
        return "answered" if first.of_answer else _TASKS_WITHOUT_CLASSES.get(first.task, "predicted")

    @property
    def cut_note(self) -> str:
        share = "" if math.isnan(self.unread_share) else f": {self.unread_share:.0%} of it is unread"
        return f"cut to the model's length limit{share}" if self.cut else ""

    @property
    def output(self) -> str:
        """The output for the predicted class in words, if it is known."""
        explained = (one.output for one in self.explanations if one.target == self.predicted)
        return next(explained, self.explanations[0].in_words(self.probability))

    @property
    def searched(self) -> str:
        """The text in lower case, as a page's search box reads it."""
        return "".join(piece.space + piece.text for piece in self.explanations[0].pieces).lower()

    @property
    def wrong(self) -> bool:
        return bool(self.label and self.predicted) and self.label != self.predicted


def task_of(settings: Mapping[str, Any]) -> str:
    """Return what a method with these settings explained, where the model is no plain classifier."""
    return "lead" if settings.get("rival") else str(settings.get("task", ""))


def by_source(texts: Iterable[ShownText]) -> list[list[ShownText]]:
    """Return the entities of each text as one list, and any other text as a list of its own."""
    return grouped(list(texts), lambda text: id(text) if text.source is None else text.source)


def title_of(instance: object, own_id: object) -> str:
    """A text goes by the user's id, where it has one."""
    return f"Text {own_id if isinstance(own_id, str) and own_id else instance}"


def pieces(
    spelled: Iterable[str],
    scores: Iterable[float],
    scale: float = math.nan,
    places: Iterable[float] | None = None,
) -> list[Piece]:
    """Each token's stretch of the text with its score. A character of several tokens shows the strongest.

    `scale` is a larger score that gets the full colour: the whole text's largest, or another model's.
    """
    merged: list[tuple[str, float, float]] = []
    for surface, score, place in zip(
        spelled, scores, repeat(math.nan) if places is None else places, strict=False
    ):
        if place == FOCUS and merged and merged[-1][2] == FOCUS:
            merged[-1] = (merged[-1][0] + surface, score, place)
        elif surface or not merged:
            merged.append((surface, score, place))
        elif abs(score) > abs(merged[-1][1]):
            merged[-1] = (merged[-1][0], score, merged[-1][2])
    largest = (
        max(map(abs, filter(math.isfinite, [scale, *(score for _, score, _ in merged)])), default=0) or 1
    )
    found = []
    for surface, score, place in merged:
        space = surface.removesuffix(surface.lstrip()) and " "
        if surface.startswith(PAIR_MARK):
            space, surface = PAIR_MARK, surface.removeprefix(PAIR_MARK)
        found.append(
            Piece(space, surface.lstrip(), score, abs(score) / largest if math.isfinite(score) else 0, place)
        )
    return found


def tells_sign(algorithm: str, settings: Mapping[str, Any], scores: pd.Series) -> bool:
    """A method that is not ours counts as signed once it has given a negative score."""
    return bool((scores < 0).any() or glossary.is_signed(algorithm, settings))
