"""The page of a search: one offline file."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tokentilt.phrases import effects, leading
from tokentilt.relying import cautions, summary, wording
from tokentilt.relying.tables import RelianceTables
from tokentilt.report import templating
from tokentilt.report.run_record import RunRecord


@dataclass(frozen=True)
class Scale:
    """One axis for all the bars of a page. It always includes zero."""

    low: float
    high: float

    @classmethod
    def of(cls, *columns: pd.Series) -> "Scale":
        """Return the scale that holds all values of these columns."""
        values = np.concatenate([[0.0], *(column.dropna() for column in columns)])
        return cls(values.min(), values.max())

    def __call__(self, value: float) -> str:
        """Return where a value lies across the chart, as a CSS percentage."""
        return f"{2 + 96 * (value - self.low) / (self.high - self.low or 1):.1f}%"

    def width(self, value: float) -> str:
        """Return the width of a value's bar, as a CSS percentage."""
        return f"{96 * abs(value) / (self.high - self.low or 1):.1f}%"


def render(found: RelianceTables) -> str:
    """Return the HTML report of a `reliance` result."""
    phrases = found.phrases
    changes = found.changes
    models = found.metadata.models
    return templating.render(
        "reliance.html",
        package="tokentilt.relying",
        metadata=found.metadata,
        run=RunRecord.of(found.metadata.invocation, [model.record for model in models], found.metadata.notes),
        are_named=found.are_named,
        ranked={model.name: wording.ranked(found, model.name) for model in models},
        blocks=[*summary.blocks(found), *map(wording.Block, cautions.next_step(found))],
        cautions=list(cautions.cautions(found)),
        clear=list(wording.changed(found).itertuples()),
        unclear=list(changes[~changes["changed"]].itertuples()),
        flips=len(found.flips),
        highlights=found._highlights,
        one_scale=len({model.method for model in models}) == 1,
        examples=partial(wording.examples, found),
        clashes=leading.clashes,
        effect=partial(wording.effect, scores=found.metadata.scores),
        scale=Scale.of(phrases["ci_low"], phrases["ci_high"], phrases["effect"]),
        change_scale=Scale.of(changes["ci_low"], changes["ci_high"], changes["difference"]),
        smallest=effects.SMALLEST,
    )
