"""The search for a faithful ranking, as a function of a model's outputs for subsets of one text's units.

The top set grows by the units that raise the output most when it is kept alone, and lower it most when it is
removed. Zhou and Shah (2023) and Edin et al. (2024) describe such searches.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

ROUNDING = 1e-6  # of the largest logit. Effects that lie closer together are tied
_RANKED = 0.5  # of a text's units, which the search puts in order. The deletion tests look no further
_ONE_AT_A_TIME = 4  # the first units. After them, each step makes the top set larger by `_GROWTH`
_GROWTH = 0.4
_LATEST = 0.7  # the weight of a unit's effect beside the present top set. The rest is for its first effect
_LEAST_WEIGHT = 0.2  # of either test, however well the top set passes it already
_NOISY = 0.05  # of the largest effect. With more noise, single outputs cannot be compared
_MOST_JOINT = 3  # units that are recognised at once as deciding together
_STANDS_OUT = 2  # times the effect of removing any other unit
_NEGLIGIBLE = 0.05  # of the largest effect, or of a probability
_ACCOUNTED = 0.5  # of the whole text's effect, which the effects of single units should at least make
_FEWEST_RANDOM = 128  # subsets, where random ones are needed
_MOST_RANDOM = 3000
_RANDOM_PER_UNIT = 6


class Outputs(NamedTuple):
    """The model's outputs for some subsets."""

    values: np.ndarray  # on the scale that is explained
    probabilities: np.ndarray  # of the explained class; NaN where the model gives none


Game = Callable[[np.ndarray], Outputs]  # from masks [subsets, units]


class _Look(NamedTuple):
    """What adding each of some units to the top set does."""

    rises: np.ndarray  # of the output, with the top set kept alone
    falls: np.ndarray  # of the output, with the top set removed
    with_top_alone: float  # the output before any is added
    without_top: float
    probability_without_top: float
    weight_of_rises: float  # the larger, the further the top set is from giving the prediction alone
    masks: np.ndarray  # all that were asked about
    values: np.ndarray


def search(game: Game, count: int, noise: float, rounding: float, rng: np.random.Generator) -> np.ndarray:
    """Return a signed score for each of `count` units, or NaN if an output is not finite.

    The scores are the effects that the search measured, handed out in the order in which it took the units.
    So where effects simply add up, each unit gets exactly its own. `noise` is how far the model's outputs for
    one input lie apart. Effects within `rounding` of each other are ordered by `rng`, and never by position.
    """
    look = _look(game, np.zeros(count, dtype=bool), np.arange(count))
    if not np.isfinite(look.values).all():
        return np.full(count, np.nan)
    rounding = max(rounding, ROUNDING * np.abs(look.values).max())
    # A redundant cue shows only when it is kept alone, and a joint cue only when it is removed.
    larger = np.maximum(look.rises, look.falls)
    first = ((look.rises + look.falls) / 2 + larger) / 2
    if noise > _NOISY * np.abs(first).max():
        return _averaged_effects(game, look, rng)
    if count > 3 and _says_too_little(look, rounding):
        first = (first + _effects_in_random_subsets(game, np.abs(first) > rounding, rng)) / 2

    effects = first.copy()
    tie_breakers = rounding * rng.random(count)

    def best_first(units: np.ndarray, by: np.ndarray) -> np.ndarray:
        return units[np.argsort(-(by + tie_breakers)[units])]

    order = best_first(_joint_cues(game, look, rounding), effects).tolist()
    for size in _step_sizes(count, len(order)):
        top = np.isin(np.arange(count), order)
        asked = best_first(np.flatnonzero(~top), effects)
        if order:
            # The last to be asked about is one that did well in either test, as a negated word does.
            leading, others = np.split(asked, [size + _spare(count) - 1])
            asked = np.concatenate([leading, best_first(others, larger)[:1]])
            latest = _look(game, top, asked)
            effect = latest.weight_of_rises * latest.rises + (1 - latest.weight_of_rises) * latest.falls
            effects[asked] = _LATEST * effect + (1 - _LATEST) * first[asked]
        taken = [unit for unit in best_first(asked, effects)[:size].tolist() if effects[unit] > rounding]
        if not taken:
            break
        order += taken
    others = best_first(np.setdiff1d(np.arange(count), order), effects)
    return _scores_in_order(effects, order, others.tolist(), rounding)


def _scores_in_order(effects: np.ndarray, top: list[int], others: list[int], rounding: float) -> np.ndarray:
    """Return the `effects`, handed out from the largest down to the `top` units and then to the `others`."""
    order = [*top, *others]
    effects = np.where(np.abs(effects) <= rounding, 0, effects)
    ranked = np.sort(effects)[::-1]
    # Two units that are handed equal scores stay tied only if their own effects are equal too.
    for rank in reversed(range(min(len(top), len(order) - 1))):
        is_tied = abs(effects[order[rank]] - effects[order[rank + 1]]) <= rounding
        ranked[rank] = max(ranked[rank], ranked[rank + 1] + (0 if is_tied else rounding))
    scores = np.empty(len(order))
    scores[order] = ranked
    return scores


def passes(count: int) -> int:
    """Return the most subsets that the search asks about, where single units show their effects."""
    later_steps = list(_step_sizes(count))[1:]
    # After a step of several units, the new top set itself is asked about too.
    return 2 * count + 2 + sum(2 * (size + _spare(count) + (size > 1)) for size in later_steps)


def random_subset_count(count: int) -> int:
    """Return how many random subsets are added for a noisy model, or where single units show too little."""
    return min(max(_FEWEST_RANDOM, _RANDOM_PER_UNIT * count), _MOST_RANDOM)


def _step_sizes(count: int, taken: int = 0) -> Iterator[int]:
    """Yield how many more units each step takes. The steps grow, so the cost stays linear in `count`."""
    goal = math.ceil(_RANKED * count)
    while taken < goal:
        size = 1 if taken < _ONE_AT_A_TIME else min(math.ceil(_GROWTH * taken), goal - taken)
        yield size
        taken += size


def _spare(count: int) -> int:
    """Return how many more units a step asks about than it takes."""
    return min(max(count // 5, 2), 4)


def _look(game: Game, top: np.ndarray, units: np.ndarray) -> _Look:
    """Add each of the `units` in turn to the `top` set, and ask about that set alone and about the rest."""
    sets = np.tile(top, (len(units) + 1, 1))
    sets[np.arange(1, len(sets)), units] = True
    masks = np.concatenate([sets, ~sets])
    values, probabilities = game(masks)
    alone, without = np.split(values, 2)
    left_to_rise = 1 - probabilities[0] + _LEAST_WEIGHT
    left_to_fall = probabilities[len(sets)] + _LEAST_WEIGHT
    return _Look(
        rises=alone[1:] - alone[0],
        falls=without[0] - without[1:],
        with_top_alone=alone[0],
        without_top=without[0],
        probability_without_top=probabilities[len(sets)],
        weight_of_rises=np.nan_to_num(left_to_rise / (left_to_rise + left_to_fall), nan=0.5),
        masks=masks,
        values=values,
    )


def _joint_cues(game: Game, first_look: _Look, rounding: float) -> np.ndarray:
    """Return the two or three units that are needed far more than any other, and together enough; or none.

    A model falls back on other units once such a cue is gone. Those do well alone, but play no part in the
    whole text, and must not come first.
    """
    falls = first_look.falls
    by_fall = np.argsort(-falls)
    for size in range(2, min(_MOST_JOINT, len(falls) // 3) + 1):
        if falls[by_fall[size - 1]] > _STANDS_OUT * max(falls[by_fall[size]], rounding):
            (value,), (probability,) = game(np.isin(np.arange(len(falls)), by_fall[:size])[None])
            keeps_value = value >= first_look.without_top - _NEGLIGIBLE * falls.max()
            if keeps_value or probability >= first_look.probability_without_top - _NEGLIGIBLE:
                return by_fall[:size]
    return np.empty(0, dtype=int)


def _says_too_little(first_look: _Look, rounding: float) -> bool:
    """Return whether single units, kept alone or removed, leave too much of the output unexplained.

    That is so for a model that gives only verdicts, and for cues such as "any two of these four".
    """
    of_whole_text = first_look.without_top - first_look.with_top_alone
    if len(np.unique(first_look.values)) <= 2:
        has_one_cue = of_whole_text != 0 and np.array_equal(first_look.rises, first_look.falls)
        return not (has_one_cue and first_look.rises.any())
    shown = max(max(effects.sum(), effects.max()) for effects in (first_look.rises, first_look.falls))
    return bool(of_whole_text > rounding and shown < _ACCOUNTED * of_whole_text)


def _effects_in_random_subsets(game: Game, has_shown: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each unit's mean effect in random subsets of all sizes.

    If the few units that `has_shown` marks decide every output, the others get 0, and no sampling error.
    """
    count = len(has_shown)
    sizes = rng.integers(2, count - 1, (random_subset_count(count), 1))
    masks = rng.random((len(sizes), count)).argsort(1) < sizes
    values = game(masks).values
    patterns = np.unique(masks & has_shown, axis=0)
    with_values = np.unique(np.column_stack([masks & has_shown, values]), axis=0)
    are_decisive = len(with_values) == len(patterns) <= len(masks) / 4
    return _slopes(masks & has_shown if are_decisive else masks, values)


def _averaged_effects(game: Game, first_look: _Look, rng: np.random.Generator) -> np.ndarray:
    """Return each unit's effect on a noisy model. It is averaged over random halves of the text."""
    count = len(first_look.rises)
    halves = rng.random((random_subset_count(count) // 2, count)) < 0.5
    masks = np.concatenate([halves, ~halves])
    values = np.concatenate([first_look.values, game(masks).values])
    return _slopes(np.concatenate([first_look.masks, masks]), values)


def _slopes(masks: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return each unit's coefficient in a least-squares fit of the `values`; NaN if any is not finite."""
    if not np.isfinite(values).all():
        return np.full(masks.shape[1], np.nan)
    return np.linalg.lstsq(masks - masks.mean(0), values - values.mean())[0]
