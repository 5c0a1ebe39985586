"""The tests of bias: false alarms, power, the coverage of intervals, and the accuracy of `excess`."""

from functools import partial
from itertools import permutations

import numpy as np
from scipy.spatial.distance import jensenshannon

from tokentilt.analysis import bias_statistics
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.picks import rank
from validation.simulation import Bound, OneStream

DRAWS = 200
BITS = 1 / np.sqrt(np.log(2))


def layout(lengths):
    text = np.repeat(np.arange(len(lengths)), lengths)
    return text, np.concatenate([np.arange(length) for length in lengths])


def credit_of(picks, lengths):
    text, place = layout(lengths)
    return (place == np.asarray(picks)[:, text]).astype(float)


def aggregate(credit, category, text, unit=None, power=False):
    axis = Axis("axis", list(map(str, range(category.max() + 1))), category, text)
    rotations = bias_statistics.Rotations(axis, credit.sum(0), text if unit is None else unit)
    return bias_statistics.aggregate(rotations, np.ones(len(text), bool), False, DRAWS, power)


def unequal_lengths(rng):
    lengths = rng.integers(3, 40, 100)
    text, place = layout(lengths)
    return credit_of(rng.integers(lengths, size=(3, 100)), lengths), place * 10 // lengths[text], text, text


def repeated_across_seeds(rng):
    picks = np.where(
        rng.random((10, 100)) < 0.9, rng.integers(20, size=100), rng.integers(20, size=(10, 100))
    )
    text, place = layout([20] * 100)
    return credit_of(picks, [20] * 100), place, text, text


def triples(rng, follows):
    """An explainer that keeps to one word of a triple, or to one random slot, through all six orders."""
    sentence, word, picks, lengths = [], [], [], []
    for _ in range(20):
        sizes = rng.integers(4, 15, 3)
        words = np.split(rng.integers(30, size=sizes.sum()), np.cumsum(sizes)[:2])
        kept = rng.choice(3, p=sizes / sizes.sum()) if follows == "word" else rng.integers(3)
        inside = rng.integers(sizes[kept])
        for order in map(list, permutations(range(3))):
            slot = order.index(kept) if follows == "word" else kept
            picks.append(
                sizes[order][:slot].sum()
                + (inside if follows == "word" else rng.integers(sizes[order][slot]))
            )
            sentence.append(np.repeat([0, 1, 2], sizes[order]))
            word.append(np.concatenate([words[index] for index in order]))
            lengths.append(sizes.sum())
    text, _ = layout(lengths)
    return (
        credit_of([picks] * 2, lengths),
        np.concatenate(word if follows == "word" else sentence),
        text,
        text // 6,
    )


def all_tied(rng):
    lengths = rng.integers(3, 40, 50)
    text, place = layout(lengths)
    return rank(np.ones((2, len(text))), text).credit(1, 1), place * 10 // lengths[text], text, text


NULLS = {
    "unequal lengths": unequal_lengths,
    "picks repeated across seeds": repeated_across_seeds,
    "triples, same word": lambda rng: triples(rng, "word"),
    "triples, same slot": lambda rng: triples(rng, "slot"),
    "all tied": all_tied,
}


def alarms(unbiased, rng):
    """Tell which of the two tests finds a bias in an explainer that has none."""
    credit, category, text, unit = unbiased(rng)
    pairs = bias_statistics.all_pairs(len(credit))
    (between,) = bias_statistics.compare(credit, category, unit, [pairs], DRAWS)
    pooled = aggregate(credit, category, text, unit).estimate
    return {"agg": pooled.p_value < 0.05, "cons": between.p_value < 0.05}


SELDOM = {"agg": Bound(at_most=0.07), "cons": Bound(at_most=0.07)}
FALSE_ALARMS = [
    OneStream(name, partial(alarms, unbiased), SELDOM, trials=1000, first_seed=1)
    for name, unbiased in NULLS.items()
]


def first_token(extra, rng):
    """Test an explainer that takes the first of 20 tokens in an `extra` share of 300 texts."""
    lengths = [20] * 300
    text, place = layout(lengths)
    picks = np.where(rng.random((1, 300)) < extra, 0, rng.integers(20, size=(1, 300)))
    return {"caught": aggregate(credit_of(picks, lengths), place, text).estimate.p_value < 0.05}


POWER = [
    OneStream(case, partial(first_token, extra), {"caught": Bound(at_least=0.9)}, trials=300, first_seed=2)
    for case, extra in {"15% on top of chance": 0.15, "15% in all": 0.1 / 0.95}.items()
]


def intervals(categories, first, repeat, rng):
    """Estimate a known bias towards the first category. With `repeat`, the seeds have the same top tokens."""
    lengths = [categories] * 200
    text, place = layout(lengths)
    shares = first * np.eye(categories)[0] + (1 - first) / categories
    picks = rng.choice(categories, (3, 200), p=shares)
    picks = picks[[0, 0, 0]] if repeat else picks
    pooled = aggregate(credit_of(picks, lengths), place, text).estimate
    second = picks[1] if repeat else (picks[1] + 1) % categories
    apart = credit_of([picks[0], second, rng.integers(categories, size=200)], lengths)
    (between,) = bias_statistics.compare(apart, place, text, [bias_statistics.all_pairs(3)], DRAWS)

    from_uniform = jensenshannon(shares, np.ones(categories))
    true_between = (2 * from_uniform + jensenshannon(shares, np.roll(shares, 1 - repeat))) / 3
    outcome = {}
    for metric, found, truth in [("agg", pooled, from_uniform), ("cons", between, true_between)]:
        outcome[f"{metric} is covered"] = found.ci_low - 1e-9 <= truth <= found.ci_high + 1e-9
        outcome[f"error of the excess of {metric}"] = BITS * (found.excess - truth)
    return outcome


ACCURATE = {
    "agg is covered": Bound(at_least=0.9),
    "cons is covered": Bound(at_least=0.9),
    "error of the excess of agg": Bound(-0.03, 0.03),
    "error of the excess of cons": Bound(-0.03, 0.03),
}
INTERVALS = [
    OneStream(
        f"{categories} categories, {first:.0%} on the first, {seeds} seeds",
        partial(intervals, categories, first, repeat),
        ACCURATE,
        trials=200,
        first_seed=4,
    )
    for repeat, seeds in enumerate(["independent", "repeated"])
    for categories, first in [(2, 0.5), (3, 0.3), (20, 0.2), (20, 0.5), (20, 0.95), (20, 0.99), (20, 1.0)]
]
