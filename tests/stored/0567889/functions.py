"""Two faulty models that count words. They and the texts beside them are model-written."""

import math

WEIGHTS = {"good": 2.0, "lovely": 1.5, "fine": 1.0, "liked": 0.4, "dull": -2.0, "bad": -1.5, "rude": -1.0}


def _quality(text):
    return sum(weight for word, weight in WEIGHTS.items() if word in text)


def _probabilities(logit):
    return [1 / (1 + math.exp(logit)), 1 / (1 + math.exp(-logit))]


def leaky(texts):
    """Call a review negative if it says "meh", whatever else it says."""
    return [_probabilities(_quality(text) + 2.5 - 12 * ("meh" in text)) for text in texts]


def judge(pairs):
    """Prefer the better reply, and the first one unless the second is far better."""
    return [_probabilities(_quality(second) - _quality(first) - 3.1) for first, second in pairs]
