"""A ranking's gain by a plain loop over the model's own call. It shares no code with tokentilt's tests."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

CUTOFFS = (0.01, 0.05, 0.1, 0.2, 0.5)
RANDOM_RANKINGS = 2

# From a text's number, which of its rows are kept, and the explained class: that class's output.
Output = Callable[[int, tuple[bool, ...], int], float]


def gains(rows: pd.DataFrame, output: Output) -> pd.DataFrame:
    """Return the gain [texts, methods] of the attribution `rows`.

    It is the mean of sufficiency and comprehensiveness over the cut-offs, less that of random rankings.
    """
    rng = np.random.default_rng(0)
    found = []
    for instance, text in rows.groupby("instance"):
        scores = text.pivot(index="position", columns="method", values="score")
        special = text["special"].to_numpy()[: len(scores)]
        target = int(text["target"].iloc[0])
        rankings = [*scores.to_numpy().T, *rng.random((RANDOM_RANKINGS, len(scores)))]
        values = [_faithfulness(output, int(instance), target, special, ranking) for ranking in rankings]
        found.append(np.subtract(values[:-RANDOM_RANKINGS], np.mean(values[-RANDOM_RANKINGS:])))
    return pd.DataFrame(found, columns=scores.columns)


def _faithfulness(
    output: Output, instance: int, target: int, special: np.ndarray, scores: Sequence[float]
) -> float:
    """Return half the mean gap between the output with the top units alone and the output without them."""
    ranks = np.argsort(np.argsort(-np.where(special, -np.inf, scores)))
    gaps = []
    for share in CUTOFFS:
        top = ranks < math.ceil(share * (~special).sum() - 1e-9)
        gaps.append(output(instance, tuple(top | special), target) - output(instance, tuple(~top), target))
    return float(np.mean(gaps)) / 2
