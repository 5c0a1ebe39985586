"""One text's scores, and how those of tokens are pooled into those of larger units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np

from tokentilt.core.errors import InputError
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features, Window

Pooling = Literal["sum", "mean", "max"]
Rngs = Sequence[np.random.Generator]


@dataclass(frozen=True)
class Scores:
    """One text's scores, and what the checks need to judge them."""

    values: np.ndarray
    magnitude: np.ndarray | float = np.nan  # the size of the terms that were added up to give a score
    output_change: float = np.nan  # what the scores should add up to, if the method promises that


def as_scores(result: Any) -> Scores:
    """From what a method returns for one text. An array [tokens, dimensions] is summed for each token."""
    if isinstance(result, Scores):
        return result
    values = np.asarray(result.detach().cpu() if hasattr(result, "detach") else result, dtype=float)
    return Scores(values.sum(1), np.abs(values).sum(1)) if values.ndim == 2 else Scores(values)


def pooled(
    explain_tokens: Callable[[Engine, Sequence[Features], Rngs], Sequence[Any]],
    pooling: Pooling,
    engine: Engine,
    texts: Sequence[Features],
    rngs: Rngs,
) -> Sequence[Any]:
    """Return each text's scores by the engine's unit, from those of the tokens of each of its windows."""
    if engine.unit == "token":
        return explain_tokens(engine, texts, rngs)
    tokens = []
    rngs_of_tokens = []
    for text, rng in zip(texts, rngs, strict=True):
        tokens += [replace(window.tokens, target=text.target, foil=text.foil) for window in text.windows]
        rngs_of_tokens += [rng] * len(text.windows)
    found = iter(explain_tokens(engine.by_token, tokens, rngs_of_tokens))
    return [
        _of_text(
            text, [*islice(found, len(text.windows))], text.window_weights(engine.backend_outputs), pooling
        )
        for text in texts
    ]


def _of_text(text: Features, by_window: list[Any], weights: np.ndarray, pooling: Pooling) -> Scores | None:
    if any(scores is None for scores in by_window):
        return None
    values, magnitudes, change = [], [], 0.0
    for window, scores, weight in zip(text.windows, map(as_scores, by_window), weights, strict=True):
        if scores.values.shape != window.owners.shape:
            raise InputError(
                f"A method returned shape {scores.values.shape} for {len(window.owners)} tokens of text "
                f"{text.document.instance}. Return one score for each token, boundary tokens included."
            )
        terms = np.broadcast_to(scores.magnitude, len(scores.values))
        values.append(weight * _of_window(window, scores.values, pooling))
        magnitudes.append(weight * _of_window(window, terms, pooling))
        change += weight * (scores.output_change - scores.values[window.owners < 0].sum())
    return Scores(np.concatenate(values), np.concatenate(magnitudes), change if pooling == "sum" else np.nan)


def _of_window(window: Window, values: np.ndarray, pooling: Pooling) -> np.ndarray:
    """A unit that the tokenizer drops whole gets 0."""
    owned, count = window.owners >= 0, window.units.stop - window.units.start
    owners, values = window.owners[owned], values[owned]
    sizes = np.bincount(owners, minlength=count)
    if pooling == "max":
        largest = np.where(sizes > 0, -np.inf, 0)
        with np.errstate(invalid="ignore"):  # a method may give no magnitudes
            np.maximum.at(largest, owners, values)
        return largest
    return np.bincount(owners, values, count) / (sizes.clip(1) if pooling == "mean" else 1)
