"""A backend behind its cache. The model is asked only for the outputs that the cache lacks."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from tokentilt.backends.base import Backend
from tokentilt.core.grouping import in_groups
from tokentilt.engine.cache import CachedOutput, OutputCache, key_of
from tokentilt.engine.masks import MOST_CELLS
from tokentilt.features.base import ModelInput

T = TypeVar("T")


class Evaluator:
    """All engines of one model share it, whatever their unit or target."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.cache = OutputCache()
        self._draw = b""
        self._shared: dict[Hashable, Any] = {}
        self._spared: dict[bytes, float] = {}  # for each output in use: the seconds that recalling it saved
        # Once it has freed a block this large, glibc keeps the memory of one batch for the next, where
        # it would otherwise hand it back and fault it in again: a quarter of a small model's time.
        np.empty(31 << 20, np.uint8)

    @property
    def tokens_at_once(self) -> int:
        """How many tokens of inputs are made before the backend gets them."""
        return max(MOST_CELLS, self.backend.batch_tokens * self.backend.batches_at_once)

    def outputs(self, inputs: Iterable[ModelInput]) -> Iterator[np.ndarray]:
        """Yield the output for each input. The inputs are taken a bounded number at a time."""
        for group in in_groups(inputs, self.backend.length, self.tokens_at_once):
            yield from self._outputs_of_group(group)

    def _outputs_of_group(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]:
        """Return the output for each input, from the cache or from the model. A repeated input runs once."""
        as_bytes = [self.backend.to_bytes(one) for one in inputs]
        keys = [key_of(one, self._draw) for one in as_bytes]
        known = self.cache.recall(keys)
        for key, cached in known.items():
            self._spared.setdefault(key, cached.seconds)
        missing = {key: index for index, key in enumerate(keys) if key not in known}.values()
        if missing:
            known |= self._run([inputs[index] for index in missing], [as_bytes[index] for index in missing])
        return [known[key].output for key in keys]

    def _run(self, inputs: list[ModelInput], as_bytes: list[bytes]) -> dict[bytes, CachedOutput]:
        """Run the model, and return its outputs by key. Each batch is cached as soon as it is done."""
        if not self._draw:
            self.cache.begin_step(as_bytes)
        new: dict[bytes, CachedOutput] = {}
        started = time.perf_counter()
        for indices, outputs in self.backend.run_in_batches(inputs):
            seconds = time.perf_counter() - started
            new |= self.cache.keep([as_bytes[index] for index in indices], outputs, seconds, self._draw)
            started = time.perf_counter()
        self._spared |= dict.fromkeys(new, 0.0)
        return new

    @contextmanager
    def working(self) -> Iterator[None]:
        """Set the process up for the model. What `shared` computes is kept until this block ends."""
        try:
            with self.backend.working():
                yield
        finally:
            self._shared.clear()
            self._spared.clear()

    @contextmanager
    def uncached(self, draw: str) -> Iterator[None]:
        """Within this block, recall only outputs that were cached under the same name of a `draw`."""
        before = self._draw
        self._draw = draw.encode()
        try:
            yield
        finally:
            self._draw = before

    def timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """Return the work's result, and the seconds that it would have taken with an empty cache."""
        self._spared.clear()
        started = time.perf_counter()
        result = work()
        return result, time.perf_counter() - started + sum(self._spared.values())

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute once what several methods need within one `working` block."""
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]  # type: ignore[no-any-return]
