"""Experiments on a model that answers: does it use its context, and equally in every place?"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokentilt.core.texts import Text
from tokentilt.core.units import LARGE
from tokentilt.datasets.shuffle import shuffle
from tokentilt.engine.core import Engine
from tokentilt.engine.units import UnitEngine
from tokentilt.models.tokens import Tokens
from tokentilt.run import explaining
from tokentilt.run.probe import reordered
from tokentilt.store import evidence

Row = dict[str, Any]

PASSES = 8  # about what one text costs, with its two answers
_MOST_PLACES = 5  # of a longer text, so many are spread evenly


def context_rows(engine: Engine, texts: Sequence[Tokens]) -> Iterator[Row]:
    for text in texts:
        (without,) = engine.masked(text, np.zeros(len(text), dtype=bool), "delete")
        yield {
            "instance": text.source.instance,
            "metric": evidence.CONTEXT_FALL,
            "value": text.logits[0] - without,
        }


def place_rows(engine: Engine, texts: Sequence[Text], seed: int) -> Iterator[Row]:
    """The deciding unit is moved through the places, as in Liu et al. (2024), while the answer stays.

    An answer suits the order that it was written for. So it is written for the probe's random order, which
    favours no place. The deciding unit is the one that does most for it alone, where it has no place either.
    """
    if not (isinstance(engine, UnitEngine) and engine.unit in LARGE):
        return
    for text in explaining.model_inputs(engine, shuffle(texts, "words", seed)[0]):
        if len(text) < 2 or text.segment.any():
            continue
        units = np.arange(len(text))
        deciding = engine.masked(text, np.eye(len(text), dtype=bool), "delete").argmax()
        (without,) = engine.masked(text, units != deciding, "delete")
        places = np.linspace(0, len(text) - 1, min(len(text), _MOST_PLACES)).round().astype(int)
        moved = [
            reordered(text, engine, np.insert(np.delete(units, deciding), place, deciding))
            for place in places
        ]
        added = (engine.predict(moved)[:, 0] - without) / engine.task.output_scale(text.source)
        for name, values in zip(evidence.PLACES, np.split(added, [1, -1]), strict=True):
            if len(values):
                yield {
                    "instance": text.source.instance,
                    "metric": evidence.PLACED,
                    "subject": name,
                    "value": values.mean(),
                }
