"""How often advice that is not provisional goes to a method that keeps too little of the best gain."""

import math
import os

import faulty
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tokentilt

LENGTH = 30


def shallow(scores, upside_down):
    """The top three stay, so that the hold is the best there is. The rest may be in the worst order."""
    top = scores >= np.sort(scores)[-3]
    return np.where(top, scores + 100, -scores) if upside_down else scores


class Shallow(tokentilt.Method):
    texts: float = 0  # the share in which it gets only the top three right
    cost: float = 10

    def explain(self, engine, text, rng):
        outputs = engine.masked(text, ~np.eye(len(text) + 1, len(text), dtype=bool), output="logit")
        return shallow(outputs[-1] - outputs[:-1], rng.random() < self.texts)

    def passes(self, tokens):
        return self.cost


def true_share(weights, rng):
    """The share of the best gain that an always shallow method keeps, on new texts and in closed form."""
    terms = rng.choice(weights, (4000, LENGTH))
    terms *= np.sign(terms.sum(1, keepdims=True))
    sizes = np.array([math.ceil(share * LENGTH) for share in (0.01, 0.05, 0.1, 0.2, 0.5)])

    def quality(scores):
        top = np.take_along_axis(terms, np.argsort(-scores), 1).cumsum(1)[:, sizes - 1]
        return np.mean(expit(top) - expit(terms.sum(1, keepdims=True) - top))

    at_random = quality(rng.random(terms.shape))
    return (quality(np.array([shallow(row, True) for row in terms])) - at_random) / (
        quality(terms) - at_random
    )


def trial(seed, share):
    rng = np.random.default_rng(seed)
    weights = dict(zip(faulty.WORDS, rng.normal(0, 0.4, len(faulty.WORDS)), strict=True))
    texts = [" ".join(rng.choice(faulty.WORDS, LENGTH, replace=False)) for _ in range(96)]

    def predict(texts):
        logits = np.array([sum(map(weights.get, text.split())) for text in texts])
        return expit(np.stack([-logits, logits], 1))

    cheap = Shallow(texts=(1 - share) / (1 - true_share([*weights.values()], rng)))
    methods = {"cheap": cheap, "exact": Shallow(cost=500)}
    result = tokentilt.audit(predict, texts, methods, analysis={"resamples": 100, "sanity": 0}, seed=seed)
    row = result.scorecard.set_index("method").loc["cheap"]
    is_advised = row["advice"] == "use"
    return {
        "advised": is_advised,
        "firmly": is_advised and not row["provisional"],
        "interval holds it": row["kept_low"] <= share <= row["kept_high"],
    }


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.79, 0.84])
def test_a_method_that_keeps_too_little_is_seldom_advised_firmly(share):
    trials = pd.DataFrame(trial(3000 + seed, share) for seed in range(int(os.environ.get("TRIALS", 10))))
    print(f"\nOf {len(trials)} trials at {share}:\n{trials.sum()}")
    rates = trials.mean()
    assert rates["firmly"] <= 0.05 and rates["interval holds it"] >= 0.9


def test_a_method_well_over_the_line_is_advised_firmly():
    assert all(trial(0, 0.97).values())
