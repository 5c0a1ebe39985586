"""Word-counting functions with one planted fault each, and a sound one."""

import numpy as np
from scipy.special import expit

FILLERS = ["the", "a", "of", "and", "is", "."]
WORDS = [f"w{number}" for number in range(300)]
KINDS = ("constant", "noisy", "one_class", "word", "position")


def planted(kind, seed=0, count=96):
    """The function, its texts, and the labels that a sound model would give them."""
    rng = np.random.default_rng(seed)
    weights = dict(zip(WORDS, rng.normal(size=len(WORDS)), strict=True))
    words = [[*rng.choice(WORDS, rng.integers(5, 10)), *rng.choice(FILLERS, 3)] for _ in range(count)]
    labels = [int(sum(weights.get(word, 0) for word in text) > 0) for text in words]
    if kind == "word":  # in two of five texts of one class
        weights["Reuters"] = 7
        words = [
            text + ["Reuters"] * (label and rng.random() < 0.4)
            for text, label in zip(words, labels, strict=True)
        ]

    def logit(text):
        terms = np.array([weights.get(word, 0) for word in text.split()])
        if kind == "position":  # the last word counts about seven times as much as the first
            terms = 2 * terms * np.exp(np.linspace(-2, 0, len(terms)))
        return terms.sum() * (kind != "constant") + 6 * (kind == "one_class")

    def predict(texts):
        logits = np.array([logit(text) for text in texts]) + 0.2 * (kind == "noisy") * rng.normal(
            size=len(texts)
        )
        return expit(np.stack([-logits, logits], 1))

    return predict, [" ".join(rng.permutation(text)) for text in words], labels
