"""A backend behind its cache. The model is asked only for the outputs that the cache lacks."""

import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from tokentilt.backends.base import Backend
from tokentilt.core.grouping import in_groups
from tokentilt.core.notes import Note
from tokentilt.engine.cache import CachedOutput, OutputCache, key_of
from tokentilt.engine.masks import MOST_CELLS
from tokentilt.features.base import ModelInput

T = TypeVar("T")

_NAMED = 5  # of the texts that were left out


class Evaluator:
    """All engines of one model share it, whatever their unit or target."""

    def __init__(self, backend: Backend) -> None:
        """Put an empty in-memory cache of outputs in front of the backend."""
        self.backend = backend
        self.cache = OutputCache()
        self._draw = b""  # part of every cache key; `uncached` changes it to get fresh outputs
        self._shared: dict[Hashable, Any] = {}  # results that several methods reuse; see `shared`
        # For `timed`: the seconds of model time that each cache hit saved, by the output's key.
        self._spared: dict[bytes, float] = {}
        # The opening of each of the user's texts for which the model gave no class or number, by instance.
        self.without_output: dict[int, str] = {}
        self.within_rounding: set[int] = set()  # the instances whose scores were set to 0 for that reason
        # Allocate 31 MB and free it on purpose. After that, glibc keeps one batch's memory for the next.
        # Otherwise it returns it to the system each time, which costs a quarter of a small model's time.
        np.empty(31 << 20, np.uint8)

    @property
    def tokens_at_once(self) -> int:
        """About how many tokens of model inputs are built and held in memory at a time."""
        return max(MOST_CELLS, self.backend.batch_tokens * self.backend.batches_at_once)

    def outputs(self, inputs: Iterable[ModelInput]) -> Iterator[np.ndarray]:
        """Yield the output for each input. The inputs are taken a bounded number at a time."""
        for group in in_groups(inputs, self.backend.length, self.tokens_at_once):
            yield from self._outputs_of_group(group)

    def _outputs_of_group(self, inputs: Sequence[ModelInput]) -> list[np.ndarray]:
        """Return the output for each input."""
        return [cached.output for cached in self._cached(inputs)]

    def _cached(self, inputs: Sequence[Any]) -> list[CachedOutput]:
        """Return what the cache has for each input, after running those that it lacks, each once."""
        as_bytes = [self.backend.to_bytes(one) for one in inputs]
        keys = [key_of(one, self._draw) for one in as_bytes]
        known = self.cache.recall(keys)
        for key, cached in known.items():
            # Record the model time that this cache hit saved, for `timed`.
            self._spared.setdefault(key, cached.seconds)
        # One index into `inputs` for each distinct input that is not cached.
        missing = {key: index for index, key in enumerate(keys) if key not in known}.values()
        if missing:
            known |= self._run([inputs[index] for index in missing], [as_bytes[index] for index in missing])
        return [known[key] for key in keys]

    def _run(self, inputs: list[ModelInput], as_bytes: list[bytes]) -> dict[bytes, CachedOutput]:
        """Run the model on the inputs, and return its outputs by cache key.

        `as_bytes` holds the same inputs, serialised. Each batch is cached as soon as it is done.
        """
        # Record the inputs for a resumed run to check, unless they are only repeats under a named draw.
        if not self._draw:
            self.cache.begin_step(as_bytes)
        new: dict[bytes, CachedOutput] = {}
        started = time.perf_counter()
        for indices, outputs in self.backend.run_in_batches(inputs):
            seconds = time.perf_counter() - started
            new |= self.cache.keep([as_bytes[index] for index in indices], outputs, seconds, self._draw)
            started = time.perf_counter()
        self._spared |= dict.fromkeys(new, 0.0)  # really computed, so `timed` must not add their time again
        return new

    @contextmanager
    def working(self) -> Iterator[None]:
        """Enter the backend's context for running the model, for the length of a `with` block.

        At its end, forget the results that `shared` kept, and the record of time that the cache saved.
        """
        try:
            with self.backend.working():
                yield
        finally:
            self._shared.clear()
            self._spared.clear()

    @contextmanager
    def uncached(self, draw: str) -> Iterator[None]:
        """Within this block, ignore the ordinary cached outputs, so that a noisy model is asked again.

        New outputs are cached under the name `draw`, and are reused only in blocks with that name. The empty
        name is the ordinary cache.
        """
        before = self._draw
        self._draw = draw.encode()
        try:
            yield
        finally:
            self._draw = before

    def notes(self) -> list[Note]:
        """Return notes on the replies that were of no use, and on the texts that got no scores."""
        counter = self.backend.counter
        notes = counter.notes() if counter else []
        if left_out := sorted(self.without_output.items()):
            notes.append(
                Note("no_output", count=len(left_out), first=[list(one) for one in left_out[:_NAMED]])
            )
        if self.within_rounding:
            notes.append(Note("within_rounding", count=len(self.within_rounding)))
        return notes

    def single_replies(self) -> AbstractContextManager[None]:
        """Return a block within which an output is that of one call, and no mean of several."""
        return nullcontext()

    def timed(self, work: Callable[[], T]) -> tuple[T, float]:
        """Call `work`, and return its result and the seconds that it would have taken with an empty cache.

        That is the elapsed time, plus the original run time of each output that came from the cache.
        """
        self._spared.clear()
        started = time.perf_counter()
        result = work()
        return result, time.perf_counter() - started + sum(self._spared.values())

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result of `compute`, calling it only the first time that `key` is given.

        This lets several methods share one computation. The results are kept until the `working` block ends.
        """
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]  # type: ignore[no-any-return]
