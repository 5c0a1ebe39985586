"""Timing the model, once, to turn an audit's minutes into forward passes."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from tokentilt.auditing.costs import PASSES_OF_AN_ANSWER
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features
from tokentilt.methods.base import Method
from tokentilt.run import explaining
from tokentilt.store.files import if_sound, read_record, write_record

FEWEST_REQUESTED = 8  # texts of any step, where a server's requests are limited
_TIMED_ROWS = 32
_SHORTEST = 1e-7  # seconds a pass


class Timing(BaseModel):
    """How long the model takes, and what the work that is no forward pass counts as."""

    seconds_per_pass: float
    writing: float = 0  # the passes that take as long as writing one answer
    plug_ins: dict[str, float] = {}  # the same for one text of each plug-in that declares no passes


def timing_of(
    engine: Engine, texts: Sequence[Features], methods: Mapping[str, Method], file: Path | None
) -> Timing:
    """Time the model on these texts, or return the timing that an interrupted run stored in `file`."""
    if stored := if_sound(read_record, file):
        return Timing.model_validate(stored)
    typical = sorted(texts, key=lambda text: len(text.windows[0].tokens))[len(texts) * 2 // 3]
    with engine.working():
        typical, writing_seconds = engine.evaluator.timed(partial(engine.answered, typical))
    seconds = seconds_per_pass(engine, texts, typical)
    timing = Timing(seconds_per_pass=seconds)
    if engine.target.generates:
        # An answer that an earlier run has cached takes no time here.
        timing.writing = max(writing_seconds / seconds, PASSES_OF_AN_ANSWER)
    for name, method in methods.items():
        if not method.declares_passes:
            _, own_seconds = explaining.explain_shard(engine, [typical.document], {name: method}, seed=0)
            timing.plug_ins[name] = own_seconds / seconds
    if file:
        write_record(file, timing.model_dump())
    return timing


def seconds_per_pass(engine: Engine, texts: Sequence[Features], typical: Features) -> float:
    """Time the model, and return the seconds of an average forward pass on these texts.

    A server is timed on the first texts, which are needed anyway. Any other model is timed on three batches
    of masked copies of the `typical` text, and the fastest batch counts.
    """
    if engine.backend.server:
        first_texts = texts[: max(engine.backend.server.options.concurrency, FEWEST_REQUESTED)]
        _, seconds = engine.evaluator.timed(partial(engine.predict, first_texts))
        return max(seconds / len(first_texts), _SHORTEST)
    text = typical.windows[0].tokens
    cost = engine.backend.cost(text)
    rows = min(max(1, engine.backend.batch_tokens // max(1, cost)), _TIMED_ROWS)
    rng = np.random.default_rng(0)
    rates = []
    with engine.working():
        for _ in range(3):
            keep = rng.random((rows, len(text))) < 0.5
            tokens = len(np.unique(keep | text.special, axis=0)) * cost  # equal masks are run only once
            _, seconds = engine.evaluator.timed(partial(engine.by_token.masked, text, keep, "mask"))
            rates.append(seconds / tokens)
    return max(min(rates) * tokens_per_pass(engine, texts), _SHORTEST)


def tokens_per_pass(engine: Engine, texts: Sequence[Features]) -> float:
    """Return the length of an average forward pass. A text with more units gets more of the passes."""
    lengths = [engine.backend.cost(text) for text in texts]
    return float(np.average(lengths, weights=[text.size for text in texts]))
