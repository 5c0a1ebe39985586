"""The three bias metrics of Kamp et al., each with its chance level, excess, interval and p-value.

docs/metrics.md explains the null hypotheses. All distances here are in natural log.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from tokentilt.analysis import resampling as rs
from tokentilt.analysis.axes import Axis

# A verdict looks at three axes of position, and so holds each to a third of the level.
VERDICT_LEVEL = rs.LEVEL / 3
_POWER, _POWER_TRIALS = 0.8, 200
_MOST_ENTRIES = 4_000_000
# A bootstrap cannot draw a category that was never picked. As in the Agresti-Coull interval, the lower
# end also allows for a smoothed distance, with this many more units that follow the null.
_ADDED = 2


@dataclass(frozen=True)
class Estimate:
    value: float = np.nan
    chance: float = np.nan
    excess: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    p_value: float = np.nan


def _estimate(
    observed: np.ndarray,
    smoothed: np.ndarray,
    null: np.ndarray,
    resampled: np.ndarray,
    p_value: float,
    units: int,
) -> Estimate:
    """From distances: `observed` and `smoothed` [pairs], and `null` and `resampled` [draws, pairs].

    Sampling noise adds to the squared distance, so it is taken off there.
    """
    value, chance = observed.mean(), null.mean()
    squared, noise = observed**2, null.mean(0) ** 2
    excess = np.sqrt((squared - noise).clip(0)).mean()
    if p_value >= rs.LEVEL:  # pairs that may all be alike are pooled, so that their lucky ones do not add up
        excess = min(excess, np.sqrt(max(value**2 - chance**2, 0)))
    if units < 2:
        return Estimate(value, chance, excess, p_value=p_value)
    # A strong bias has less noise than chance has, which the bootstrap sees; rare categories have
    # more than the bootstrap sees. The interval allows for either.
    centre = (resampled**2).mean(0)
    around, own_noise = squared + resampled**2 - centre, (centre - squared).clip(0)
    unseen = (squared - smoothed**2).clip(0)
    most, least = np.maximum(noise, own_noise) + unseen, np.minimum(noise, own_noise)
    low = np.quantile(np.sqrt((around - most).clip(0)).mean(1), rs.TAILS[0])
    high = np.quantile(np.sqrt((around - least).clip(0)).mean(1), rs.TAILS[1])
    low = 0.0 if p_value >= rs.LEVEL else min(low, excess)
    return Estimate(value, chance, excess, low, min(max(high, excess), np.sqrt(np.log(2))), p_value)


class Rotations:
    """One method's picks along an axis, and where they would fall under every relabelling.

    A relabelling rotates a text's tokens by a random amount, the same for all seeds and for all
    texts of a unit. Tokens are first ordered by category, so that picks which cluster stay clustered.
    """

    def __init__(self, axis: Axis, credit: np.ndarray, unit_of_token: np.ndarray) -> None:
        self.axis, self.categories = axis, len(axis.labels)
        self.unit_of_token = unit_of_token
        self.credit = credit
        self.mass = np.add.reduceat(credit, axis.starts)
        order = np.lexsort((axis.category, axis.block))
        category, credit = axis.category[order], credit[order]
        # Credit that all tokens of a block share, as when all are tied, does not move.
        self.floor = np.minimum.reduceat(credit, axis.starts)[axis.block]
        moving = credit - self.floor
        picked = np.flatnonzero(moving > 0)
        cost = np.cumsum(axis.sizes[axis.block[picked]])
        self.table: Any = 0  # row starts[block] + s holds the block's credit by category, rotated by s
        for part in np.split(picked, np.flatnonzero(np.diff(cost // _MOST_ENTRIES)) + 1):
            size, start = axis.sizes[axis.block[part]], axis.starts[axis.block[part]]
            shift = np.arange(size.sum()) - np.repeat(np.cumsum(size) - size, size)
            token, start, size = (np.repeat(column, size) for column in (part, start, size))
            landing = category[start + (token - start + shift) % size]
            self.table = (
                rs.tally(moving[token], start + shift, landing, (len(credit), self.categories)) + self.table
            )


@dataclass(frozen=True)
class Aggregate:
    estimate: Estimate
    share: np.ndarray  # of the picks, by category
    chance: np.ndarray
    band: np.ndarray  # [2, categories]: where 95% of random explainers' shares fall
    detectable: float = np.nan
    detectable_share: float = np.nan


def aggregate(
    picks: Rotations, chosen: np.ndarray, uniform: bool, draws: int, power: bool
) -> Aggregate | None:
    """Bias-agg over the `chosen` tokens' texts, or None if they have no picks."""
    axis = picks.axis
    blocks = np.flatnonzero(chosen[axis.starts] & (picks.mass > 0))
    if not len(blocks):
        return None
    units, unit_of_block = np.unique(picks.unit_of_token[axis.starts[blocks]], return_inverse=True)
    tokens = np.flatnonzero(chosen & (picks.mass > 0)[axis.block])
    # Most word types do not occur in one class's texts, and take no part in any distance.
    many = sparse.issparse(picks.table)
    used = np.unique(axis.category[tokens]) if many else np.arange(picks.categories)
    category = np.searchsorted(used, axis.category[tokens])
    places = (np.searchsorted(units, picks.unit_of_token[tokens]), category, (len(units), len(used)))
    observed = rs.tally(picks.credit[tokens], *places)
    expected = rs.tally((picks.mass / axis.sizes)[axis.block[tokens]], *places)
    total, baseline = observed.sum(0), expected.sum(0)

    turns = rs.generator("rotation").random((draws, len(units)))[:, unit_of_block]
    rotations = axis.starts[blocks] + (turns * axis.sizes[blocks]).astype(np.int64)
    still = np.bincount(category, picks.floor[tokens], len(used))
    null = rs.sum_chosen(picks.table[:, used] if many else picks.table, rotations) + still
    null_distance = rs.js_distance(null, baseline)
    # Rotation is exact for picks that ignore the text. Flipping the sign of each unit's residual
    # assumes only that units are independent. A skew has to pass both.
    p_value = max(
        rs.p_value(rs.js_distance(total, baseline) ** 2, null_distance**2),
        _flip_test(observed - expected, draws),
    )

    weights = rs.bootstrap_weights(len(units), draws)
    reference = (baseline > 0).astype(float) if uniform else baseline
    resampled = rs.js_distance(weights @ observed, reference if uniform else weights @ expected)
    chance = rs.js_distance(null, reference) if uniform else null_distance
    value, smoothed = rs.js_distance(np.stack([total, total + _ADDED * baseline / len(units)]), reference)
    estimate = _estimate(
        value[None], smoothed[None], chance[:, None], resampled[:, None], p_value, len(units)
    )
    found = (np.nan, np.nan)
    if power and not many:
        to_units = sparse.csr_array((np.ones(len(blocks)), (np.arange(len(blocks)), unit_of_block)))
        at_first = picks.table[:, 0][rotations[:_POWER_TRIALS]] @ to_units
        at_first = at_first + rs.tally(picks.floor[tokens], *places)[:, 0]
        found = _detectable(at_first, expected, null, np.quantile(null_distance, 1 - VERDICT_LEVEL))
    by_category = np.zeros((4, picks.categories))
    by_category[:, used] = (
        rs.shares(total),
        rs.shares(baseline),
        *np.quantile(rs.shares(null), rs.TAILS, axis=0),
    )
    return Aggregate(estimate, by_category[0], by_category[1], by_category[2:], *found)


@lru_cache(maxsize=4)
def _signs(units: int, draws: int) -> np.ndarray:
    return rs.generator("signs").choice([-1.0, 1.0], (draws, units))


def _flip_test(residuals: Any, draws: int) -> float:
    units = residuals.shape[0]
    null = ((_signs(units, draws) @ residuals) ** 2).sum(1)
    return max(rs.p_value((residuals.sum(0) ** 2).sum(), null), 2.0 ** (1 - min(units, 1000)))


def _detectable(
    at_first: np.ndarray, expected: np.ndarray, null: np.ndarray, critical: float
) -> tuple[float, float]:
    """The smallest planted bias that both tests would catch four times in five.

    The plant: in some share of the units all credit goes to the first category, and elsewhere it
    falls at random. `at_first` [trials, units] is what random picks give that category.
    """
    mass, baseline = expected.sum(1), rs.shares(expected.sum(0))
    first = np.eye(len(baseline))[0]
    lots = rs.generator("power").random(at_first.shape)

    def caught(share: float) -> bool:
        planted = lots < share
        residuals = np.where(planted, mass, at_first) - expected[:, 0]
        z = residuals.sum(1) / np.sqrt((residuals**2).sum(1) + 1e-12)
        moved = (planted @ mass / mass.sum())[:, None]
        distance = rs.js_distance((1 - moved) * rs.shares(null[: len(lots)]) + moved * first, baseline)
        return bool(np.mean((distance > critical) & (z > -ndtri(VERDICT_LEVEL / 2))) >= _POWER)

    low, high = 0, 100
    if not caught(1):
        return np.nan, np.nan
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if caught(middle / 100) else (middle, high)
    return float(rs.js_distance((1 - high / 100) * baseline + high / 100 * first, baseline)), high / 100


def compare(
    credit: np.ndarray,
    category: np.ndarray,
    unit: np.ndarray,
    wanted: list[list[tuple[int, int]]],
    draws: int,
) -> list[Estimate]:
    """Mean distances between members (seeds or methods), one for each list of pairs in `wanted`.

    `credit` is [members, tokens]. The null rotates the members' labels within each unit.
    """
    members = len(credit)
    member, token = np.nonzero(credit)
    units, unit = np.unique(unit[token], return_inverse=True)
    used, category = np.unique(category[token], return_inverse=True)
    weight, width = credit[member, token], members * len(used)
    counts = rs.tally(weight, unit, member * len(used) + category, (len(units), width))
    turn = np.arange(members)[:, None]
    rows, columns = unit * members + turn, (member + turn) % members * len(used) + category
    rotated = rs.tally(np.tile(weight, members), rows.ravel(), columns.ravel(), (len(units) * members, width))

    pairs = sorted({pair for group in wanted for pair in group})
    chosen = np.arange(len(units)) * members + rs.generator("members").integers(
        members, size=(draws, len(units))
    )
    weights = rs.bootstrap_weights(len(units), draws)

    def distances(totals: np.ndarray) -> np.ndarray:
        return rs.pair_distances(totals.reshape(len(totals), members, len(used)), pairs)

    parts = np.array_split(np.arange(draws), min(draws, 1 + draws * width // _MOST_ENTRIES))
    totals = counts.sum(0).reshape(members, len(used))
    observed, smoothed = distances(np.stack([totals, totals + _ADDED * totals.mean(0) / len(units)]))
    null = np.concatenate([distances(rs.sum_chosen(rotated, chosen[part])) for part in parts])
    resampled = np.concatenate([distances(weights[part] @ counts) for part in parts])
    estimates = []
    for group in wanted:
        own = [pairs.index(pair) for pair in group]
        p_value = rs.p_value(observed[own].mean() ** 2, null[:, own].mean(1) ** 2)
        estimates.append(
            _estimate(observed[own], smoothed[own], null[:, own], resampled[:, own], p_value, len(units))
        )
    return estimates


def all_pairs(members: int) -> list[tuple[int, int]]:
    return list(combinations(range(members), 2))


@lru_cache(maxsize=64)
def paper_null(seeds: int, picks: int, categories: int) -> np.ndarray:
    """Appendix A.4: Bias-cons of seeds that pick uniformly and independently, a thousand times."""
    counts = rs.generator("paper").multinomial(picks, np.full(categories, 1 / categories), (1000, seeds))
    return rs.pair_distances(counts.astype(float), all_pairs(seeds)).mean(1)
