"""Made-up readers whose use of their context is known, as a backend that scores answers from strings."""

import zlib

import numpy as np

from tokentilt.backends import catalogue
from tokentilt.backends.base import AnswerBackend


class Reader(AnswerBackend):
    """A function's score is taken for the log-probability of an answer of one token."""

    def __init__(self, request, documents):
        super().__init__()
        self.score = request.model

    def generate(self, prompt):
        return "The key."

    def answer_starts(self, answer):
        return np.zeros(1, dtype=int)

    def run(self, inputs):
        return np.array(self.score([document.segments[0] for document in inputs]))[:, None]

    def settings(self):
        return {}


def install(monkeypatch):
    monkeypatch.setattr(catalogue, "OPENERS", [Reader])


def _drawn(string):
    return np.random.default_rng(zlib.crc32(string.encode()))


def reader(in_the_middle=1.0, ignores=False):
    """Each passage adds its weight, a key's being the largest. Any other wording adds some noise."""

    def log_probability(text):
        passages = [one for one in text.split("\n\n") if one]
        weights = np.array([_drawn(one).uniform(*((3, 9) if "key" in one else (0, 1))) for one in passages])
        weights[1:-1] *= in_the_middle
        return -20 + (0.1 if ignores else 1) * (weights.sum() + _drawn(text).normal(0, 0.7))

    return lambda texts: [log_probability(text) for text in texts]


def cases(count, seed=0):
    """The key comes first, as a retriever would put it."""
    names = np.random.default_rng(seed).integers(10**9, size=(count, 5))
    return [{"text": [f"The key {own[0]}.", *(f"A thing {name}." for name in own[1:])]} for own in names]
