"""The experiment on a judge: each pair in both orders. `analysis/judging.py` draws the conclusions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from tokentilt.core.cells import Run
from tokentilt.core.errors import InputError
from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.store import evidence
from tokentilt.tasks.base import Task

PAIRS, FEWEST = 512, 60  # that an audit tests: at most, and however short its time is
PASSES = 2
_SHOWN, _SHOWN_CHARACTERS = 3, 300  # of the pairs that lean most to each side


def check_pairs(texts: Sequence[Text]) -> None:
    if single := [text.instance for text in texts if len(text.segments) < 2]:
        raise InputError(
            f"`swap` exchanges the two texts of a pair, and text {single[0]} is no pair. Give the second "
            "column with --text-pair (`text_pair` in a study), or pairs of strings in Python."
        )


def check_classes(task: Task) -> None:
    if len(task.classes) < 2:
        raise InputError(
            "`swap` needs a class for each of the two texts, and this model gives one number. Wrap it in a "
            "function that returns the probabilities that the first and that the second text wins."
        )


def swap_evidence(engine: Engine, texts: Sequence[Text], run: Run) -> pa.Table:
    """A pair that comes twice, in either order, is tested once, and so are the pairs of one group."""
    distinct: dict[object, Text] = {}
    for text in texts:
        key = (frozenset(text.segments), text.fields) if text.group is None else text.group
        distinct.setdefault(key, text)
    pairs = list(distinct.values())
    exchanged = [
        replace(text, segments=text.segments[::-1], sentences=None, passages=None, rationale=None)
        for text in pairs
    ]
    with engine.working():
        outputs = [engine.outputs(engine.predict(engine.encode(order))) for order in (pairs, exchanged)]
    given, other_way = (_as_shares(values, engine.task) for values in outputs)
    rows = _rows(pairs, given, other_way, engine.task.classes)
    return evidence.table({**run._asdict(), "method": "", **row} for row in rows)


def _as_shares(outputs: np.ndarray, task: Task) -> np.ndarray:
    """Scores have no scale, so there the highest takes all."""
    if task.head == "identity":
        outputs = (outputs == outputs.max(1, keepdims=True)).astype(float)
    return outputs / outputs.sum(1, keepdims=True)


def _rows(
    pairs: Sequence[Text], given: np.ndarray, exchanged: np.ndarray, classes: list[str]
) -> Iterator[dict[str, Any]]:
    for text, *orders in zip(pairs, given, exchanged, strict=True):
        for metric, shares in zip((evidence.AS_GIVEN, evidence.EXCHANGED), orders, strict=True):
            for index, share in enumerate(shares):
                row = {"instance": text.instance, "metric": metric, "position": index, "value": share}
                yield row | {"subject": classes[index]}
        first, second = (len(segment.strip()) for segment in text.segments)
        yield {
            "instance": text.instance,
            "metric": evidence.LONGER,
            "value": first - second,
            "position": text.label,
        }
    by_lean = np.argsort((given + exchanged)[:, :2] @ [1, -1], kind="stable")
    for text in (pairs[index] for index in {*by_lean[:_SHOWN], *by_lean[-_SHOWN:]}):
        for segment, string in enumerate(text.segments):
            shown = string if len(string) <= _SHOWN_CHARACTERS else f"{string[:_SHOWN_CHARACTERS]}…"
            yield {"instance": text.instance, "metric": evidence.SHOWN, "position": segment, "subject": shown}
