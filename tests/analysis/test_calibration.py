"""Seeded simulations: false alarms, power, coverage, and the accuracy of `excess`."""

from itertools import permutations

import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon

from tokentilt.analysis import bias_statistics
from tokentilt.analysis.axes import Axis
from tokentilt.analysis.picks import rank

pytestmark = pytest.mark.slow
TRIALS, DRAWS = 1000, 200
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


@pytest.mark.parametrize("name", NULLS)
def test_false_alarms(name):
    rng, alarms = np.random.default_rng(1), np.zeros(2)
    for _ in range(TRIALS):
        credit, category, text, unit = NULLS[name](rng)
        (between,) = bias_statistics.compare(
            credit, category, unit, [bias_statistics.all_pairs(len(credit))], DRAWS
        )
        alarms += [aggregate(credit, category, text, unit).estimate.p_value < 0.05, between.p_value < 0.05]
    print(f"{name}: false alarms of Bias-agg and Bias-cons {alarms / TRIALS}")
    assert (alarms / TRIALS <= 0.07).all()


@pytest.mark.parametrize("extra", [0.15, 0.1 / 0.95])  # on top of chance, or 15% in all
def test_a_first_token_in_15_percent_of_300_texts_is_caught(extra):
    rng, (text, place) = np.random.default_rng(2), layout([20] * 300)
    picks = np.where(rng.random((300, 1, 300)) < extra, 0, rng.integers(20, size=(300, 1, 300)))
    caught = np.mean(
        [aggregate(credit_of(own, [20] * 300), place, text).estimate.p_value < 0.05 for own in picks]
    )
    print(f"caught {caught}")
    assert caught >= 0.9


def test_the_smallest_detectable_bias_is_caught_about_four_times_in_five():
    rng, (text, place) = np.random.default_rng(3), layout([20] * 100)
    first = (place > 0).astype(int)
    share = aggregate(
        credit_of(rng.integers(20, size=(1, 100)), [20] * 100), first, text, power=True
    ).detectable_share
    picks = np.where(rng.random((400, 1, 100)) < share, 0, rng.integers(20, size=(400, 1, 100)))
    found = [aggregate(credit_of(own, [20] * 100), first, text).estimate.p_value for own in picks]
    assert 0.7 <= np.mean(np.array(found) < bias_statistics.VERDICT_LEVEL) <= 0.95


@pytest.mark.parametrize(
    ("categories", "first"), [(2, 0.5), (3, 0.3), (20, 0.2), (20, 0.5), (20, 0.95), (20, 0.99), (20, 1.0)]
)
@pytest.mark.parametrize("repeat", [0, 1])
def test_intervals_cover_and_excess_is_accurate(categories, first, repeat):
    rng, lengths = np.random.default_rng(4), [categories] * 200
    text, place = layout(lengths)
    shares = first * np.eye(categories)[0] + (1 - first) / categories
    found = {"agg": [], "between": []}
    for _ in range(200):
        picks = rng.choice(categories, (3, 200), p=shares)
        picks = picks[[0, 0, 0]] if repeat else picks
        found["agg"].append(aggregate(credit_of(picks, lengths), place, text).estimate)
        apart = credit_of(
            [
                picks[0],
                picks[1] if repeat else (picks[1] + 1) % categories,
                rng.integers(categories, size=200),
            ],
            lengths,
        )
        found["between"] += bias_statistics.compare(apart, place, text, [bias_statistics.all_pairs(3)], DRAWS)
    from_uniform = jensenshannon(shares, np.ones(categories))
    truth = {
        "agg": from_uniform,
        "between": (2 * from_uniform + jensenshannon(shares, np.roll(shares, 1 - repeat))) / 3,
    }
    for metric, trials in found.items():
        covered = np.mean([one.ci_low - 1e-9 <= truth[metric] <= one.ci_high + 1e-9 for one in trials])
        error = BITS * (np.mean([one.excess for one in trials]) - truth[metric])
        print(f"{metric}: coverage {covered}, error of the mean excess {error:.3f}")
        assert covered >= 0.9 and abs(error) <= 0.03
