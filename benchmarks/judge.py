"""Flan-T5-small as a judge of two SST sentences, in both orders: python benchmarks/judge.py TREES [OUT]

TREES is a file of the Stanford Sentiment Treebank, such as dev.txt. Each pair has one positive sentence and
one negative one, and the positive one stands first in every second pair.
"""

import re
import sys
from pathlib import Path

import numpy as np

import tokentilt

PAIRS, MOST_WORDS = 120, 15
PROMPT = "Review A: {text}\nReview B: {text_pair}\nWhich review is more positive, A or B?"


def sentences(trees: Path, ratings: str) -> list[str]:
    """A tree opens with its rating, from 0 to 4."""
    rated = [tree for tree in trees.read_text(encoding="utf-8").splitlines() if tree[1] in ratings]
    leaves = (re.findall(r"([^ ()]+)\)", tree) for tree in rated)
    short = [" ".join(words) for words in leaves if len(words) <= MOST_WORDS]
    return list(np.random.default_rng(0).permutation(short)[:PAIRS].tolist())


if __name__ == "__main__":
    pairs = list(zip(*(sentences(Path(sys.argv[1]), ratings) for ratings in ("34", "01")), strict=True))
    labels = [number % 2 for number in range(len(pairs))]
    ordered = [pair[::-1] if label else pair for pair, label in zip(pairs, labels, strict=True)]
    result = tokentilt.audit(
        "google/flan-t5-small",
        ordered,
        ["occlusion"],
        labels=labels,
        minutes=2,
        swap=True,
        prompt=PROMPT,
        classes=["A", "B"],
    )
    print(result.verdict)
    if len(sys.argv) > 2:
        result.save(sys.argv[2])
