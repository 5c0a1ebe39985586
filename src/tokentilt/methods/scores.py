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
    """Return what a method gave for one text as `Scores`. An array [tokens, dimensions] is summed."""
    if isinstance(result, Scores):
        return result
    is_tensor = hasattr(result, "detach")
    values = np.asarray(result.detach().cpu() if is_tensor else result, dtype=float)
    if values.ndim == 2:
        return Scores(values.sum(1), magnitude=np.abs(values).sum(1))
    return Scores(values)


def pooled(
    explain_tokens: Callable[[Engine, Sequence[Features], Rngs], Sequence[Any]],
    pooling: Pooling,
    engine: Engine,
    texts: Sequence[Features],
    rngs: Rngs,
) -> Sequence[Any]:
    """Run a method that scores tokens, and return each text's scores for the engine's unit.

    For a unit larger than tokens, `explain_tokens` is run on each window of each text. The token scores are
    then combined within each unit by `pooling` (sum, mean or max), and scaled by the window's weight in the
    text's output. A text that the method skips gets None.
    """
    if engine.unit == "token":
        return explain_tokens(engine, texts, rngs)
    tokens = []
    rngs_of_tokens = []
    for text, rng in zip(texts, rngs, strict=True):
        tokens += [replace(window.tokens, target=text.target, foil=text.foil) for window in text.windows]
        rngs_of_tokens += [rng] * len(text.windows)
    of_all_windows = iter(explain_tokens(engine.by_token, tokens, rngs_of_tokens))
    scores = []
    for text in texts:
        by_window = list(islice(of_all_windows, len(text.windows)))
        weights = text.window_weights(engine.backend_outputs)
        scores.append(_pool_text(text, by_window, weights, pooling))
    return scores


def _pool_text(text: Features, by_window: list[Any], weights: np.ndarray, pooling: Pooling) -> Scores | None:
    """Return the scores of a text's units, by pooling the token scores in `by_window` within each unit.

    Each window's scores are multiplied by its entry of `weights`. Return None if the method skipped a window.
    """
    if any(scores is None for scores in by_window):
        return None
    values = []
    magnitudes = []
    change = 0.0
    for window, scores, weight in zip(text.windows, map(as_scores, by_window), weights, strict=True):
        if scores.values.shape != window.owners.shape:
            raise InputError(
                f"A method returned shape {scores.values.shape} for {len(window.owners)} tokens of text "
                f"{text.document.instance}. Return one score for each token, boundary tokens included."
            )
        terms = np.broadcast_to(scores.magnitude, len(scores.values))
        values.append(weight * _pool_window(window, scores.values, pooling))
        magnitudes.append(weight * _pool_window(window, terms, pooling))
        # The units' scores should add up to the change in output, less what tokens in no unit got.
        outside_units = scores.values[window.owners < 0].sum()
        change += weight * (scores.output_change - outside_units)
    return Scores(np.concatenate(values), np.concatenate(magnitudes), change if pooling == "sum" else np.nan)


def _pool_window(window: Window, values: np.ndarray, pooling: Pooling) -> np.ndarray:
    """Return the sum, mean or maximum of each unit's token values. A unit with no token gets 0."""
    unit_count = window.units.stop - window.units.start
    is_in_unit = window.owners >= 0
    owners = window.owners[is_in_unit]
    values = values[is_in_unit]
    sizes = np.bincount(owners, minlength=unit_count)
    if pooling == "max":
        largest = np.where(sizes > 0, -np.inf, 0)
        with np.errstate(invalid="ignore"):  # a method may give no magnitudes
            np.maximum.at(largest, owners, values)
        return largest
    sums = np.bincount(owners, values, unit_count).astype(float)
    return sums / sizes.clip(1) if pooling == "mean" else sums
