"""How often a method is blamed for a position bias that shows under one seed, and under all."""

import numpy as np
from planted import picking, rows_from

from tokentilt.config.study import Analysis
from tokentilt.reduction import Reduction
from tokentilt.result import Result
from tokentilt.store import evidence
from tokentilt.store.metadata import RunMetadata
from validation.simulation import Bound, Simulation

LENGTH = 10
TEXTS = 100
SEEDS = 3
FIRST_SEED = 1000


def analysed(rows, tests=None):
    return Result._of(Reduction(Analysis(resamples=200), RunMetadata(), tests=tests).of([rows]))


def study(biased_seeds, share=0.3, seed=0, of_model=0.0, design="shuffled_words"):
    """The method follows the model, but puts the first token on top in a `share` of some seeds' texts."""
    rng = np.random.default_rng(seed)
    models = np.where(
        rng.random((SEEDS, TEXTS)) < of_model, LENGTH - 1, rng.integers(LENGTH, size=(SEEDS, TEXTS))
    )
    is_biased = np.isin(range(SEEDS), biased_seeds)[:, None] & (rng.random((SEEDS, TEXTS)) < share)
    tokens = list(rng.choice(list("abcdef"), (TEXTS, LENGTH)))
    rows = rows_from({"mine": picking(np.where(is_biased, 0, models), LENGTH)}, tokens, design=design)
    reference = rows_from({"": picking(models, LENGTH)}, tokens, dataset="data", model="model")
    return analysed(rows, reference.rename(columns={"score": "value"}).assign(metric=evidence.REFERENCE))


def trial(seed):
    """Simulate both studies. The size of the bias, and the model's own, vary from trial to trial."""
    number = seed - FIRST_SEED

    def is_blamed(biased_seeds, shares):
        result = study(biased_seeds, shares[number % 3], seed, of_model=0.4 * (number % 2))
        return result.scorecard["advice"].item() == "avoid"

    return {
        "blamed for one seed": is_blamed([1], (0.3, 0.6, 0.9)),
        "blamed for all seeds": is_blamed(range(SEEDS), (0.15, 0.3, 0.6)),
    }


BOUNDS = {"blamed for one seed": Bound(at_most=0.07), "blamed for all seeds": Bound(at_least=0.9)}
BLAME = [Simulation("three seeds, 100 texts", trial, BOUNDS, trials=60, first_seed=FIRST_SEED)]
