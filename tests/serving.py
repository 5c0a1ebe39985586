"""A served model with known answers."""

import numpy as np
from scipy.special import expit

import tokentilt

PROMPT, CLASSES = "Review: {text}\nIs it good?", ["No", "Yes"]
WEIGHTS = {"good": 2.0, "lovely": 1.2, "fine": 0.5, "bad": -2.0, "dull": -1.1, "rude": -0.4}
NEUTRAL = "the soup novel table house water cat was and it".split()  # noqa: SIM905


def yes(text):
    return expit(sum(WEIGHTS.get(word, 0) for word in text.split()))


def first_tokens(message):
    """A fifth of the probability goes to no class, and each class has two spellings."""
    p = yes(message.removeprefix("Review: ").removesuffix("\nIs it good?"))
    return {"Yes": 0.6 * p, " yes": 0.2 * p, "No": 0.5 * (1 - p), "NO": 0.3 * (1 - p), "The": 0.2}


def texts(count, size=6):
    rng = np.random.default_rng(0)
    drawn = ([*rng.choice(NEUTRAL, size - 2, False), *rng.choice([*WEIGHTS], 2, False)] for _ in range(count))
    return [" ".join(rng.permutation(words)) for words in drawn]


def asked(server, **options):
    return {"base_url": server.url, "prompt": PROMPT, "classes": CLASSES, **options}


def explain(server, texts=("good soup and dull novel",), methods=("occlusion",), **options):
    return tokentilt.explain("openai:mock", texts, methods, **asked(server, **options))
