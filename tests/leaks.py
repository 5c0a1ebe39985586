"""Word-counting classifiers with leaked markers, whose true effects a plain loop gives."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

MARKERS = ("(Wirefeed)", "Newsdesk")


def leaky(seed, markers=1, count=400):
    """Return a function and its texts. Each marker is in 4% to 20% of them, and moves the others by 25 to
    35 points. The strongest ordinary word moves them by a third of what the weaker marker does.

    Without a marker, it moves them by up to 30 points, as "bad" does in a review.
    """
    rng = np.random.default_rng(seed)
    words = np.array([f"w{number}" for number in range(600)])
    frequency = 1 / (np.arange(len(words)) + rng.choice([3, 30, 3000]))  # from Zipf's law to all alike
    drawn = [
        list(rng.choice(words, rng.integers(8, 25), replace=False, p=frequency / frequency.sum()))
        for _ in range(count)
    ]
    raw = rng.normal(size=len(words)) if rng.random() < 0.5 else rng.uniform(-1, 1, len(words))
    raw *= np.minimum(1, 0.3 + np.arange(len(words)) / 30)  # the commonest words say the least
    unscaled = dict(zip(words, raw / np.abs(raw).max(), strict=True))
    sums = np.array([sum(unscaled[word] for word in text) for text in drawn])
    centre = np.median(sums)
    moves = rng.uniform(0.25, 0.35, markers)
    strongest = min(moves) / 3 if markers else rng.uniform(0.08, 0.3)

    def move(weight, scale):
        return abs(np.mean(expit(scale * (sums - centre) + weight) - expit(scale * (sums - centre))))

    def excess_of_strongest(scale):
        return max(move(scale, scale), move(-scale, scale)) - strongest

    scale = brentq(excess_of_strongest, 0, 8) if excess_of_strongest(8) > 0 else 8
    weights = {word: scale * weight for word, weight in unscaled.items()}
    for marker, wanted in zip(MARKERS, moves, strict=False):
        sign = rng.choice([-1, 1])
        weights[marker] = sign * brentq(lambda weight, s=sign, w=wanted: move(s * weight, scale) - w, 0, 30)
        for index in rng.choice(count, round(count * rng.uniform(0.04, 0.2)), replace=False):
            drawn[index].insert(rng.integers(len(drawn[index])), marker)

    def predict(texts):
        odds = np.array([sum(weights.get(word, 0) for word in text.split()) for text in texts])
        probability = expit(odds - scale * centre)
        return np.c_[1 - probability, probability]

    return predict, [" ".join(text) for text in drawn]
