"""Made-up readers whose use of their context is known. They stand in for a language model's task."""

import zlib

import numpy as np

from tokentilt.run import opening
from tokentilt.tasks.function import Function


class Reader(Function):
    """A function's score is taken for the log-probability of an answer of one token."""

    has_answers = True

    def lacks(self, need):
        return None if need == "answer" else Function.lacks(need)

    def output_name(self, text, index):
        return "The key."

    def statement_count(self, text):
        return 1

    def settings(self):
        return super().settings() | {"task": "answer"}


def install(monkeypatch):
    monkeypatch.setattr(opening, "Function", Reader)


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
