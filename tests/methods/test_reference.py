"""The model's own Shapley values, against which a skew is judged."""

from itertools import product
from math import factorial

import numpy as np
from scipy.special import expit

import tokentilt
from tokentilt.methods.reference import Reference

WORDS = list("abcdefghijk")


def game(seed):
    """Words act in threes, so that few masks give only a rough estimate."""
    rng = np.random.default_rng(seed)
    triples, weights = rng.integers(len(WORDS), size=(40, 3)), rng.normal(0, 0.3, 40)
    return lambda kept: kept[:, triples].all(2) @ weights


def exact(logit):
    count = len(WORDS)
    masks = np.array(list(product([False, True], repeat=count)))
    orders = np.array(
        [factorial(size) * factorial(count - size - 1) / factorial(count) for size in range(count)]
    )
    values = []
    for word in np.eye(count, dtype=bool):
        without = masks[~masks[:, word][:, 0]]
        values.append(orders[without.sum(1)] @ (logit(without | word) - logit(without)))
    return np.array(values)


def test_it_has_its_own_draws_and_finds_the_exact_top_token_more_often_than_quick_shap():
    errors, hits = {"reference": [], "quick_shap": []}, {"reference": 0, "quick_shap": 0}
    for seed in range(30):
        logit = game(seed)

        def predict(texts, logit=logit):
            return expit(logit(np.array([np.isin(WORDS, text.split()) for text in texts])))[:, None]

        rows = tokentilt.explain(
            predict, [" ".join(WORDS)], {"reference": Reference, "quick_shap": {}}, seed=seed, classes=["yes"]
        )
        truth = exact(logit)
        for name, scores in rows.groupby("method")["score"]:
            errors[name].append(np.abs(scores - truth).mean())
            hits[name] += scores.argmax() == truth.argmax()
    assert np.mean(errors["reference"]) < 0.6 * np.mean(errors["quick_shap"])
    assert hits["reference"] > hits["quick_shap"] and hits["reference"] >= 26
