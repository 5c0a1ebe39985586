"""A text with its explanations, ready to be shown anywhere."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from tokentilt.analysis.examples import PAIR_MARK
from tokentilt.report import glossary
from tokentilt.report.templating import number, percent


class Piece(NamedTuple):
    """A stretch of text with one score."""

    space: str  # before it
    text: str
    score: float  # NaN for text that is shown without colour
    strength: float  # from 0 to 1: the score's size beside the text's largest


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

    @property
    def output(self) -> str:
        """In words. A regression's or a ranker's is no probability, even where it lies between 0 and 1."""
        if math.isnan(self.probability):
            return ""
        if self.head != "identity" and 0 <= self.probability <= 1:
            return f" (probability {percent(self.probability)})"
        return f" (output {number(self.probability)})"


@dataclass(frozen=True)
class ShownText:
    title: str
    predicted: str
    label: str
    cut: bool
    explanations: list[Explanation]

    @property
    def output(self) -> str:
        """For the predicted class."""
        return next((one.output for one in self.explanations if one.target == self.predicted), "")

    @property
    def wrong(self) -> bool:
        return bool(self.label and self.predicted) and self.label != self.predicted


def pieces(spelled: Iterable[str], scores: Iterable[float], scale: float = math.nan) -> list[Piece]:
    """Each token's stretch of the text with its score. A character of several tokens shows the strongest.

    Where only a part of a text is shown, `scale` is the size of the whole text's largest score.
    """
    merged: list[tuple[str, float]] = []
    for surface, score in zip(spelled, scores, strict=True):
        if surface or not merged:
            merged.append((surface, score))
        elif abs(score) > abs(merged[-1][1]):
            merged[-1] = (merged[-1][0], score)
    largest = max(map(abs, filter(math.isfinite, [scale, *(score for _, score in merged)])), default=0) or 1
    found = []
    for surface, score in merged:
        space = surface.removesuffix(surface.lstrip()) and " "
        if surface.startswith(PAIR_MARK):
            space, surface = PAIR_MARK, surface.removeprefix(PAIR_MARK)
        found.append(
            Piece(space, surface.lstrip(), score, abs(score) / largest if math.isfinite(score) else 0)
        )
    return found


def tells_sign(algorithm: str, settings: Mapping[str, Any], scores: pd.Series) -> bool:
    """A method that is not ours counts as signed once it has given a negative score."""
    return bool((scores < 0).any() or glossary.is_signed(algorithm, settings))
