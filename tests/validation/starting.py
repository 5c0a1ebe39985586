"""Whether the advice leaves the starting method, `greedy`, where it should."""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
from additive import Planted

import tokentilt
from tokentilt.methods.greedy import Greedy
from validation.advice import adding_words
from validation.simulation import QUICK, Bound, Simulation

LENGTH = 12
COST = Greedy().passes(LENGTH)


@contextmanager
def planted_in_greedy(noise=0.0, first=0.0, shuffled=0.0):
    """Add noise to greedy's scores; or in a share of the texts put the first word on top, or shuffle them."""
    search = Greedy._search

    def faulty_search(self, engine, text, model_noise, rng, ask):
        found = search(self, engine, text, model_noise, rng, ask)
        scores = found.values + noise * found.values.std() * rng.normal(size=len(text))
        if rng.random() < first:
            scores[0] = 1.1 * abs(scores).max()
        return replace(found, values=rng.permutation(scores) if rng.random() < shuffled else scores)

    with patch.object(Greedy, "_search", faulty_search):
        yield


def advised(rival, seed, **fault):
    """Audit greedy beside a `rival` on a model that adds up its words' weights, and return the advice."""
    _, texts, predict = adding_words(np.random.default_rng(seed), spread=0.6, length=LENGTH, count=192)
    with planted_in_greedy(**fault), patch("tokentilt.diagnostics.words.LeakedWord.measure", lambda *_: []):
        methods = {"greedy": {}, "rival": rival}
        result = tokentilt.audit(predict, texts, methods, passes=100_000, analysis=QUICK, seed=seed)
    return next(iter(result.recommended or [None]))


def as_good_and_cheaper(noise, seed):
    """Both methods have the same noise, drawn apart, and the rival costs a third."""
    return {"the cheaper advised": advised(Planted(noise=noise, cost=COST / 3), seed, noise=noise) == "rival"}


def with_fault(fault, seed):
    """The rival is exact, and costs three times as much, so only the fault speaks against greedy."""
    return {"greedy advised": advised(Planted(cost=3 * COST), seed, **fault) == "greedy"}


CHEAPER = [
    Simulation(
        f"noise of {noise}",
        partial(as_good_and_cheaper, noise),
        {"the cheaper advised": Bound(at_least=0.8)},
        trials=40,
        first_seed=7000,
    )
    for noise in (0, 0.5)
]
FAULTS = {
    "the first word on top in 30% of the texts": {"first": 0.3},
    "a random ranking in 30% of the texts": {"shuffled": 0.3},
    "noise as large as the scores": {"noise": 1},
}
FAULTY = [
    Simulation(case, partial(with_fault, fault), {"greedy advised": Bound(at_most=0.05)}, 40, first_seed=7000)
    for case, fault in FAULTS.items()
]
