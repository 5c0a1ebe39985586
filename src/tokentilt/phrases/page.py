"""The page of a search: one offline file."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tokentilt.phrases import effects, wording
from tokentilt.phrases.tables import RelianceTables
from tokentilt.report import templating

_CONTEXT = 140  # characters on each side of the phrase, in an example


@dataclass(frozen=True)
class Scale:
    """One axis for all the bars of a page. It always includes zero."""

    low: float
    high: float

    @classmethod
    def of(cls, *columns: pd.Series) -> "Scale":
        values = np.concatenate([[0.0], *(column.dropna() for column in columns)])
        return cls(values.min(), values.max())

    def __call__(self, value: float) -> str:
        """A place across the chart, as a percentage."""
        return f"{2 + 96 * (value - self.low) / (self.high - self.low or 1):.1f}%"

    def width(self, value: float) -> str:
        return f"{96 * abs(value) / (self.high - self.low or 1):.1f}%"


def _excerpt(text: str, start: int, end: int) -> tuple[str, str, str]:
    before, after = text[:start], text[end:]
    return (
        before if len(before) <= _CONTEXT else f"… {before[-_CONTEXT:].split(' ', 1)[-1]}",
        text[start:end],
        after if len(after) <= _CONTEXT else f"{after[:_CONTEXT].rsplit(' ', 1)[0]} …",
    )


def render(found: RelianceTables) -> str:
    phrases, changes = found.phrases, found.changes
    examples: dict[tuple[str, str, str], list[object]] = {}
    for row in found.examples.itertuples():
        examples.setdefault((row.model, row.class_name, row.phrase), []).append(row)
    return templating.render(
        "reliance.html",
        package="tokentilt.phrases",
        about=found.about,
        names=[model["name"] for model in found.about["models"]],
        blocks=wording.blocks(found),
        cautions=list(wording.cautions(found)),
        phrases=list(phrases.itertuples()),
        changes=list(changes.itertuples()),
        flips=len(found.flips),
        highlights=found._highlights,
        examples=examples,
        excerpt=_excerpt,
        effect=partial(wording.effect, scores=found.about["scores"]),
        scale=Scale.of(phrases["ci_low"], phrases["ci_high"], phrases["effect"]),
        change_scale=Scale.of(changes["ci_low"], changes["ci_high"], changes["difference"]),
        smallest=effects.SMALLEST,
    )
