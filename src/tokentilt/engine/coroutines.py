"""Running many texts' explainers side by side, so that their small requests share batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from greenlet import getcurrent, greenlet

from tokentilt.core.grouping import in_groups
from tokentilt.engine.core import Engine
from tokentilt.engine.masks import Masked

T = TypeVar("T")
Ask = Callable[[Masked], np.ndarray]  # returns a request's logits, and lets other explainers run meanwhile


@contextmanager
def global_random(rng: np.random.Generator) -> Iterator[None]:
    """Make `rng` numpy's global generator within this block, since shap and captum draw from that."""
    legacy: Any = np.random  # numpy's stubs lack these two functions
    callers = legacy.get_bit_generator()
    legacy.set_bit_generator(rng.bit_generator)
    try:
        yield
    finally:
        legacy.set_bit_generator(callers)


def interleave(
    engine: Engine,
    explainers: Sequence[Callable[[Ask], T]],
    rngs: Sequence[np.random.Generator],
    mask_cells: Sequence[float],
    most_cells: float,
) -> list[T]:
    """Run functions that each explain one text as coroutines, so that their model calls share batches.

    Each explainer is called with an `ask` function, which takes masked copies of a text and returns their
    logits. Calling `ask` pauses the explainer. Once all are paused or finished, the engine runs their masks
    together, and they resume. While an explainer runs, its entry of `rngs` is numpy's global generator.

    `mask_cells` is how many entries each explainer's masks have in all. To bound memory, the explainers run
    in groups of about `most_cells`. Return their results, in order.
    """
    results = []
    for group in in_groups(range(len(explainers)), mask_cells.__getitem__, most_cells):
        results += _side_by_side(engine, [explainers[one] for one in group], [rngs[one] for one in group])
    return results


def _side_by_side(
    engine: Engine, explainers: Sequence[Callable[[Ask], T]], rngs: Sequence[np.random.Generator]
) -> list[T]:
    """Run all the explainers as coroutines, and return their results."""
    coroutines = [greenlet(explainer) for explainer in explainers]
    results: dict[int, T] = {}
    ask = getcurrent().switch  # an explainer that calls it hands its argument to the loop below
    # What each unfinished explainer gets next: first its argument, and then the logits that it asked for.
    to_send: dict[int, object] = dict.fromkeys(range(len(explainers)), ask)
    while True:
        requests = {}
        for index, sent in to_send.items():
            with global_random(rngs[index]):
                received = coroutines[index].switch(sent)
            if coroutines[index].dead:
                results[index] = received
            else:
                requests[index] = received
        if not requests:
            return [results[index] for index in range(len(explainers))]
        logits = engine.logits(list(requests.values()))
        to_send = dict(zip(requests, logits, strict=True))
