"""The evidence under an explanation: what the model says once the top units are deleted from the text."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, cast

import numpy as np
import pandas as pd

from tokentilt.backends.base import ReplyBackend, Sample
from tokentilt.core.documents import Document
from tokentilt.core.units import LARGE
from tokentilt.engine.core import Engine
from tokentilt.engine.sampling import ReplyEvaluator
from tokentilt.features.base import Features

MOST_WORDS = 5  # that are removed, one more at a time
_MOST_LARGE_UNITS = 3
_NEARLY_ALL = 0.9  # of the largest fall of a score. The fewest units that give so much are shown
_NEGLIGIBLE = 1e-6  # of the largest score. A smaller one is rounding error
_TEXTS_AT_ONCE = 64
_CONFIRMING = 20  # fresh replies with the units, and as many without


def with_removals(engine: Engine, documents: Sequence[Document], rows: pd.DataFrame) -> pd.DataFrame:
    """Return attribution rows with the columns that say what removing each text's top units did.

    `removed` marks those units: the fewest that change the predicted class, or else the most that were tried.
    A token is removed with its whole word. docs/formats.md lists the other columns.
    """
    by_instance = {document.instance: document for document in documents}
    explanations = [own for _, own in rows.groupby(["method", "instance"], sort=False)]
    # The model may be noisy, and a method has then partly ranked the noise in the cached outputs.
    draw = nullcontext() if engine.backend.is_deterministic else engine.uncached("removals")
    found: list[Mapping[str, Any]] = []
    with draw:
        for start in range(0, len(explanations), _TEXTS_AT_ONCE):
            found += _removals(engine, by_instance, explanations[start : start + _TEXTS_AT_ONCE])
    if not found:
        return rows
    sizes = [len(own) for own in explanations]
    columns = pd.DataFrame(found).drop(columns="removed")
    columns = columns.loc[columns.index.repeat(sizes)]
    columns.index = pd.Index(np.concatenate([own.index for own in explanations]))
    columns.insert(0, "removed", pd.array(np.concatenate([one["removed"] for one in found]), "boolean"))
    return rows.join(columns)


def _removals(
    engine: Engine, documents: Mapping[int, Document], explanations: Sequence[pd.DataFrame]
) -> Iterator[dict[str, Any]]:
    """Delete each explanation's top units, one more at a time, and yield the values of its new columns."""
    with engine.working():
        texts = engine.encode([documents[int(own["instance"].iloc[0])] for own in explanations])
        removals = [_top_sets(own, engine.unit) for own in explanations]
        requests = [engine.mask(text, ~top, "delete") for text, top in zip(texts, removals, strict=True)]
        all_logits = engine.plain_logits(requests)
    for text, own, removed, logits in zip(texts, explanations, removals, all_logits, strict=True):
        if len(removed):
            shown = _shown_removal(engine, text, own.iloc[0], removed, logits)
            yield (
                shown | _confirmation(engine, text, own.iloc[0], shown["removed"])
                if _samples(engine)
                else shown
            )
        else:
            yield {"removed": np.zeros(len(own), dtype=bool), "probability_without": np.nan}


def _samples(engine: Engine) -> bool:
    """Return whether a class's output is a rate among several replies."""
    return (
        engine.target.head == "rate"
        and not engine.request.windows
        and cast(ReplyBackend, engine.backend).samples > 1
    )


def outputs_of_removals(engine: Engine) -> float:
    """Return the most outputs that the evidence under one explanation takes."""
    return MOST_WORDS + (
        2 * _CONFIRMING / cast(ReplyBackend, engine.backend).samples if _samples(engine) else 0
    )


def _confirmation(engine: Engine, text: Features, whole: pd.Series, removed: np.ndarray) -> dict[str, Any]:
    """Return the explained class's rate with and without the removed units, in fresh replies.

    The replies that chose this removal may have been lucky, so they say nothing about another class either.
    """
    request = engine.mask(text, np.array([np.ones_like(removed), ~removed]), "delete")
    documents = [cast(Document, one) for part in request.parts() for one in part.render().inputs]
    samples = [Sample(document, number) for document in documents for number in range(_CONFIRMING)]
    with engine.uncached("confirming"):
        replies = cast(ReplyEvaluator, engine.evaluator).replies(samples)
    backend = cast(ReplyBackend, engine.backend)
    rates = [
        backend.output_of(own)[int(whole["target"])]
        for own in (replies[:_CONFIRMING], replies[-_CONFIRMING:])
    ]
    return {
        "probability_with": rates[0],
        "probability_without": rates[1],
        "replies": _CONFIRMING,
        "predicted_without": None,
        "predicted_probability_without": np.nan,
    }


def _top_sets(rows: pd.DataFrame, unit: str) -> np.ndarray:
    """Return masks [sets, units] of one explanation's top word, its top two words, and so on.

    A word's score is the sum of its tokens'. Only those that speak for the class are taken, and one always
    stays unless it is the only one.
    """
    groups = np.arange(len(rows)) if unit in LARGE else rows["word"].to_numpy(float, na_value=np.nan)
    is_explained = ~rows["special"].to_numpy()
    scores = rows["score"][is_explained].groupby(groups[is_explained]).sum()
    ranked = (
        scores[scores > _NEGLIGIBLE * scores.abs().max()].sort_values(ascending=False, kind="stable").index
    )
    most = min(_MOST_LARGE_UNITS if unit in LARGE else MOST_WORDS, max(1, len(scores) - 1), len(ranked))
    sets = [np.isin(groups, ranked[:count]) for count in range(1, most + 1)]
    return np.array(sets, dtype=bool).reshape(most, len(rows))


def _shown_removal(
    engine: Engine, text: Features, whole: pd.Series, removed: np.ndarray, logits: np.ndarray
) -> dict[str, Any]:
    """Return the columns for the one removal to show, of the growing sets in `removed` and their `logits`.

    `whole` is any attribution row of the text, which has the prediction with nothing removed.
    """
    outputs = engine.target.on_scale(logits)
    has_no_class = engine.backend.gives_nothing(logits)
    of_target = outputs[:, int(whole["target"])]
    if len(engine.target.classes) < 2:  # a score or an answer, which has no other class to turn to
        falls = whole["probability"] - of_target
        index = int(np.argmax(falls >= _NEARLY_ALL * falls.max())) if falls.max() > 0 else len(falls) - 1
        return {"removed": removed[index], "probability_without": of_target[index]}
    # A tie with the predicted class is no change.
    is_changed = (outputs.max(1) > outputs[:, int(whole["predicted"])]) | has_no_class
    index = int(is_changed.argmax()) if is_changed.any() else len(is_changed) - 1
    if has_no_class[index]:
        return {"removed": removed[index], "probability_without": 0.0}
    predicted = int(outputs[index].argmax() if is_changed[index] else whole["predicted"])
    return {
        "removed": removed[index],
        "probability_without": of_target[index],
        "predicted_without": engine.target.name(text, predicted),
        "predicted_probability_without": outputs[index, predicted],
    }
