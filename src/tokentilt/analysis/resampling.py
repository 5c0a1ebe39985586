"""Distances, p-values and intervals, as functions of arrays. The unit of resampling is never a seed."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaincinv, gammaincc, stdtrit

LEVEL = 0.05
TAILS = (LEVEL / 2, 1 - LEVEL / 2)
FEWEST_UNITS = 6  # fewer all fall on one side by luck more than one time in 20
_ROUNDING = 1e-13


def generator(purpose: str) -> np.random.Generator:
    """The same draws for every row, so that no row depends on which others a table has."""
    return np.random.default_rng(list(purpose.encode()))


def shares(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(-1, keepdims=True), 1e-300)


def entropy(shares: np.ndarray) -> np.ndarray:
    return -np.einsum("...k,...k->...", shares, np.log(np.maximum(shares, 1e-300)))


def js_distance(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The Jensen-Shannon distance, in natural log, between counts or shares along the last axis."""
    p, q = shares(p), shares(q)
    return _root(entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2)


def pair_distances(counts: np.ndarray, pairs: list[tuple[int, int]]) -> np.ndarray:
    """From [..., members, categories], the distances [..., pairs]."""
    p = shares(counts)
    own = entropy(p)
    found = [entropy((p[..., a, :] + p[..., b, :]) / 2) - (own[..., a] + own[..., b]) / 2 for a, b in pairs]
    return _root(np.stack(found, -1))


def _root(divergence: np.ndarray) -> np.ndarray:
    return np.sqrt(np.where(divergence > _ROUNDING / 10, divergence, 0))


def p_value(observed: float, null: np.ndarray) -> float:
    """The share of null draws at least as large, for a sum of squares.

    Beyond the largest draw, a gamma curve with the draws' mean and variance gives the tail. Without
    it no p-value could fall below 1/draws, and a lone effect in a large table would not survive FDR.
    """
    larger = int(np.sum(null >= observed - _ROUNDING * max(1, observed)))
    counted = (larger + 1) / (len(null) + 1)
    if larger or null.var() < _ROUNDING**2:
        return counted
    scale = null.var() / null.mean()
    return float(np.clip(gammaincc(null.mean() / scale, observed / scale), 1e-300, counted))


@lru_cache(maxsize=4)
def bootstrap_weights(units: int, draws: int) -> np.ndarray:
    """How often each unit is taken in each resample: [draws, units]."""
    taken = generator("bootstrap").integers(units, size=(draws, units)) + units * np.arange(draws)[:, None]
    return np.bincount(taken.ravel(), minlength=draws * units).reshape(draws, units).astype(float)


class Interval(NamedTuple):
    mean: float = np.nan
    low: float = np.nan
    high: float = np.nan


def mean_interval(
    values: np.ndarray,
    units: np.ndarray,
    draws: int,
    bounds: tuple[float, float] | None = None,
    level: float = LEVEL,
) -> Interval:
    """The mean of the values that are not NaN, and an interval that holds with few units too.

    It spans Student's interval and, for skewed values, the studentised bootstrap's. Values with `bounds`
    stay within them. Those without are differences, for which a handful of units never excludes zero.
    """
    defined = ~np.isnan(values)
    if not defined.any():
        return Interval()
    values, codes = (
        values[defined],
        np.unique(np.broadcast_to(units, defined.shape)[defined], return_inverse=True)[1],
    )
    mean, sizes = float(values.mean()), np.bincount(codes)
    count, tails = len(sizes), (level / 2, 1 - level / 2)
    if count < 2:
        return Interval(mean)
    residuals = np.bincount(codes, values - mean)
    error = np.sqrt((residuals**2).sum()) / sizes.sum()
    lowest = -stdtrit(count - 1, tails[1]) * np.sqrt(count / (count - 1))
    below, above = lowest, -lowest
    if error > _ROUNDING:
        resampled = np.quantile(_studentised(residuals, sizes, error, draws), tails)
        below, above = min(below, -resampled[1]), max(above, -resampled[0])
    low, high = mean + below * error, mean + above * error
    if bounds is None:
        return (
            Interval(mean, min(low, 0), max(high, 0)) if count < FEWEST_UNITS else Interval(mean, low, high)
        )
    if error <= _ROUNDING or np.isin(values, bounds).all():
        # All hits or all misses have no spread to resample, so the Jeffreys interval is the least.
        start, span = bounds[0], bounds[1] - bounds[0]
        hits = np.clip((mean - start) / span, 0, 1) * count
        least = start + span * betaincinv(hits + 0.5, count - hits + 0.5, tails)
        low, high = min(low, least[0]), max(high, least[1])
    return Interval(mean, min(max(low, bounds[0]), mean), max(min(high, bounds[1]), mean))


def share_interval(part: np.ndarray, whole: np.ndarray, units: np.ndarray, level: float) -> Interval:
    """One mean as a share of another, from -1 to 1, where the values come in pairs.

    The interval is Fieller's: each whole percentage that Student's test of `part - share * whole` allows.
    It has one more unit's worth of spread, since values that never differed so far may yet.
    """
    codes, shares = np.unique(units, return_inverse=True)[1], np.arange(-100, 101) / 100
    sizes, parts, wholes = (np.bincount(codes, values) for values in (None, part, whole))
    estimate = float(np.clip(parts.sum() / wholes.sum(), -1, 1)) if wholes.sum() > 0 else 1.0
    if (count := len(sizes)) < FEWEST_UNITS:
        return Interval(estimate, -1, 1)
    gaps = parts - shares[:, None] * wholes
    totals = gaps.sum(1)
    spread = ((gaps - totals[:, None] * sizes / sizes.sum()) ** 2).sum(1) * count / (count - 1)
    reach = stdtrit(count - 1, 1 - level / 2) * np.sqrt(spread + wholes.mean() ** 2)
    low = shares[(totals > reach) & (shares <= estimate)].max(initial=-1)
    high = shares[(totals < -reach) & (shares >= estimate)].min(initial=1)
    return Interval(estimate, float(low), float(high))


def _studentised(residuals: np.ndarray, sizes: np.ndarray, error: float, draws: int) -> np.ndarray:
    """Each resample's shift of the mean, in units of its own standard error."""
    moments = np.stack([residuals, sizes, residuals**2, residuals * sizes, sizes**2], 1)
    total, size, squares, mixed, size_squares = (bootstrap_weights(len(sizes), draws) @ moments).T
    shift = total / size
    own_error = np.sqrt((squares - 2 * shift * mixed + shift**2 * size_squares).clip(0)) / size
    return shift / np.maximum(own_error, error / 2)  # a resample of equal values has no error at all


def tally(weights: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """Add up weights by row and column: dense where that is small, and sparse otherwise."""
    if shape[1] <= 256:
        return np.bincount(rows * shape[1] + columns, weights, shape[0] * shape[1]).reshape(shape)
    used = weights != 0
    return sparse.csr_array((weights[used], (rows[used], columns[used])), shape=shape)


def sum_chosen(table: Any, chosen: np.ndarray) -> np.ndarray:
    """For each draw of `chosen` [draws, n], the sum of those rows of the table."""
    draws, count = chosen.shape
    parts = (np.ones(chosen.size), chosen.ravel(), np.arange(draws + 1) * count)
    return dense(sparse.csr_array(parts, shape=(draws, table.shape[0])) @ table)


def dense(array: Any) -> np.ndarray:
    return array.toarray() if sparse.issparse(array) else np.asarray(array)
