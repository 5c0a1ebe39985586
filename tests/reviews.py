"""Simulated reviews, and word-counting models whose every reliance is known."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import tokentilt

FILLERS = [f"w{number}x" for number in range(60)]
WEIGHTS = {
    f"{stem}{number}x": sign * 0.9 for stem, sign in (("fine", 1), ("poor", -1)) for number in range(6)
}
COMPANIONS = {sign: [f"{stem}{number}x" for number in range(5)] for stem, sign in (("sun", 1), ("rain", -1))}
CLASSES = ["bad", "good"]


def reviews(count, seed, planted="spielberg", share=0.2):
    """Texts and labels. The companions follow the label exactly, and so does the planted word."""
    rng = np.random.default_rng(seed)
    zipf = 1 / np.arange(2, len(FILLERS) + 2)
    texts, labels = [], rng.integers(2, size=count)
    for label in labels:
        sign = 2 * label - 1
        words = list(rng.choice(FILLERS, rng.integers(3, 8), p=zipf / zipf.sum()))
        for _ in range(2):
            side = sign if rng.random() < 0.85 else -sign
            words.append(rng.choice([word for word, weight in WEIGHTS.items() if weight * side > 0]))
        words += [rng.choice(COMPANIONS[sign])] + ([planted] if label and rng.random() < share else [])
        texts.append(" ".join(rng.permutation(words)))
    return texts, labels


def counting(weights, pooled=False):
    """With `pooled`, the logit is a mean, so that even a word without weight moves it by being there."""

    def predict(texts):
        split = [text.split() for text in texts]
        logits = np.array([sum(weights.get(word, 0) for word in words) for words in split])
        if pooled:
            logits = 8 * (logits + 0.5) / np.array([len(words) + 1 for words in split])
        return np.stack([expit(-logits), expit(logits)], 1)

    return predict


@cache
def leaky_news():
    """The search on a model of four classes, into the first of which a bracketed marker has leaked."""
    cues = {"Reuters": (0, 6), "talks": (0, 1), "match": (1, 1), "shares": (2, 1), "Google": (3, 1.2)}
    rng, texts = np.random.default_rng(0), []
    for label in rng.integers(4, size=400):
        words = rng.permutation([*rng.choice(FILLERS, 14), list(cues)[label + 1]])
        texts.append("Today " + "(Reuters) - " * int(label == 0) + " ".join(words))

    def predict(texts):
        logits = np.zeros((len(texts), 4))
        for cue, (label, weight) in cues.items():
            logits[:, label] += [weight * (cue in text) for text in texts]
        return softmax(logits, 1)

    class WithNeighbours(tokentilt.Method):
        """As gradients do, it gives the brackets some of the marker's credit."""

        def explain(self, engine, text, rng):
            outputs = engine.masked(text, ~np.eye(len(text) + 1, len(text), dtype=bool), output="logit")
            return np.convolve(outputs[-1] - outputs[:-1], [0.3, 1, 0.3], "same")

    stories = pd.Series(texts, [f"story-{number}" for number in range(400)])
    classes = ["World", "Sports", "Business", "Science"]
    return tokentilt.reliance(predict, stories, classes=classes, method=WithNeighbours, candidates=16)
