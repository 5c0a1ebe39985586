"""The memory that ten times the units take, beyond the model's: python benchmarks/units.py

The model is a function that needs none, so all that is traced is tokentilt's and its libraries'.
"""

import tracemalloc
from typing import Any
from unittest.mock import patch

import common

import tokentilt
from tokentilt.engine.evaluator import Evaluator

SMALL, GOAL = 100, 12
METHODS: dict[str, Any] = {name: {} for name in ("occlusion", "lasso", "partition_shap", "quick_shap")}
METHODS["lime"] = {"samples": 1000}


def length(texts: list[str]) -> list[float]:
    return [len(text) % 97 for text in texts]


def megabytes(name: str, sentences: int) -> float:
    def explain(count: int) -> None:
        text = " ".join(f"{words.capitalize()}!" for words in common.words(count, 12))
        tokentilt.explain(length, [text], {name: METHODS[name]}, score=True, unit="sentence")

    def start_engine(engine: Evaluator, *arguments: Any) -> None:
        """A new engine asks for one large block and gives it back, which would hide a small peak."""
        start(engine, *arguments)
        tracemalloc.reset_peak()

    explain(12)  # for the imports
    start = Evaluator.__init__
    tracemalloc.start()
    with patch.object(Evaluator, "__init__", start_engine):
        explain(sentences)
    return tracemalloc.get_traced_memory()[1] / 1e6


if __name__ == "__main__":
    for name in METHODS:
        small, large = (common.in_new_process(megabytes, name, count) for count in (SMALL, 10 * SMALL))
        print(
            f"{name}: {small:.1f} MB for {SMALL} sentences, and {large:.1f} MB for ten times as many. "
            f"That is {large / small:.1f} times. "
            f"Target {GOAL}: {'met' if large <= GOAL * small else 'MISSED'}."
        )
