"""Running many texts' explainers side by side, so that their small requests share batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from greenlet import getcurrent, greenlet

from tokentilt.engine.core import Engine
from tokentilt.engine.masks import Masked

T = TypeVar("T")
Ask = Callable[[Masked], np.ndarray]


@contextmanager
def global_random(rng: np.random.Generator) -> Iterator[None]:
    """shap and captum draw from numpy's global generator: lend them this text's own."""
    legacy: Any = np.random  # numpy's stubs lack these two functions
    callers = legacy.get_bit_generator()
    legacy.set_bit_generator(rng.bit_generator)
    try:
        yield
    finally:
        legacy.set_bit_generator(callers)


def interleave(
    engine: Engine, tasks: Sequence[Callable[[Ask], T]], rngs: Sequence[np.random.Generator]
) -> list[T]:
    """Run each task until it asks for logits, answer all the requests at once, and repeat."""
    running = [greenlet(task) for task in tasks]
    results: dict[int, T] = {}
    answers: dict[int, object] = dict.fromkeys(range(len(tasks)), getcurrent().switch)
    while answers:
        requests = {}
        for index, answer in answers.items():
            with global_random(rngs[index]):
                value = running[index].switch(answer)
            if running[index].dead:
                results[index] = value
            else:
                requests[index] = value
        answers = dict(zip(requests, engine.logits(list(requests.values())), strict=True)) if requests else {}
    return [results[index] for index in range(len(tasks))]
