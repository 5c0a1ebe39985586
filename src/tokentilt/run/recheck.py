"""Whether a model still gives the outputs that were stored, allowing for its noise."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from scipy.stats import binomtest

from tokentilt.backends.base import ReplyBackend, Sample
from tokentilt.core.documents import Document
from tokentilt.core.outcomes import Value
from tokentilt.core.replies import Reply
from tokentilt.engine.cache import SAMPLED, OutputCache, key_of
from tokentilt.engine.core import Engine
from tokentilt.engine.evaluator import Evaluator

_FEWEST = 8  # outputs in the random sample
_MOST = 500
_MOST_OF_A_SERVER = 64  # they are paid for
OF_LATEST_STEP = 16  # the outputs of the latest step that are checked
_THIRD_RUNS = 8  # shared among the inputs whose outputs differ most
_ROUNDING = 1e-5  # of the largest output
_TIMES_NOISE = 4
_OF_A_FIRST_TEXT = 6  # replies
_FALSE_ALARMS = 0.02  # of the checks of a model that samples its replies
_OF_REPLIES = 24  # the fewest in the sample, since only several changed replies rule out chance


def recheck(
    engine: Engine, first_documents: Sequence[Document], stored: OutputCache, briefly: bool = False
) -> tuple[int, float]:
    """Run a sample of the cached inputs again, to see whether the model has changed since.

    Return the number of inputs that were run, and the largest change in an output. The change is 0 if
    rounding or the model's own noise explains it. `briefly` takes a smaller sample.
    """
    sample = [*engine.whole_inputs(first_documents), *_sample(engine, stored, briefly)]
    if engine.traits.reads_replies and not briefly:  # a small store may hold little else
        firsts = [text.whole_inputs()[0] for text in engine.read(first_documents)]
        sample += [
            engine.backend.to_bytes(Sample(cast(Document, one), number))
            for one in firsts
            for number in range(_OF_A_FIRST_TEXT)
        ]
    cached = stored.recall(map(key_of, sample))
    inputs = [one for one in dict.fromkeys(sample) if key_of(one) in cached]
    if not inputs:
        return 0, 0
    if isinstance(engine.backend, ReplyBackend):
        replies = [Reply.from_bytes(cached[key_of(one)].value) for one in inputs]
        return len(inputs), _share_of_changed_replies(engine.backend, inputs, replies)
    old = [engine.backend.comparable(cached[key_of(one)].output) for one in inputs]
    new = _outputs(engine.evaluator, inputs)
    gaps = np.array([np.abs(before - now).max() for before, now in zip(old, new, strict=True)])
    tolerance = max(engine.backend.drift, _ROUNDING * np.abs(np.concatenate(old)).max())
    suspects = [index for index in np.argsort(-gaps)[:_THIRD_RUNS] if gaps[index] > tolerance]
    if not suspects:
        return len(inputs), 0
    has_changed = _differ_beyond_noise(
        engine,
        inputs=[inputs[index] for index in suspects],
        old=np.concatenate([old[index] for index in suspects]),
        new=np.concatenate([new[index] for index in suspects]),
    )
    return len(inputs), float(gaps.max()) if has_changed else 0


def _share_of_changed_replies(backend: ReplyBackend, inputs: list[bytes], old: list[Reply]) -> float:
    """Return the share of inputs whose replies now say something else, or 0 if sampling explains that.

    An input whose new reply differs is asked a third time. By chance alone, that reply is as often like the
    old one as like the new. After a change, it is like the new one.
    """

    def ask(indices: Sequence[int]) -> list[Value]:
        replies = backend.run([Sample(backend.from_bytes(inputs[index]), 0) for index in indices])
        return [backend.outcome.read(reply) for reply in cast(list[Reply], replies)]

    before = [backend.outcome.read(reply) for reply in old]
    now = ask(range(len(inputs)))
    differing = [index for index in range(len(inputs)) if before[index] != now[index]]
    third = dict(zip(differing, ask(differing), strict=True))
    like_new = sum(value == now[index] for index, value in third.items())
    like_old = sum(value == before[index] for index, value in third.items())
    if not like_new or binomtest(like_new, like_new + like_old, alternative="greater").pvalue > _FALSE_ALARMS:
        return 0
    return len(differing) / len(inputs)


def _differ_beyond_noise(engine: Engine, inputs: list[bytes], old: np.ndarray, new: np.ndarray) -> bool:
    """Run the inputs a third time, and return whether the model has changed between `old` and `new`.

    Under noise alone, a third output lies as near to the old output as to the new. After a real change it
    lies near the new output only. A few outputs may do that by chance, so the fewer the inputs, the more
    often each is run.
    """
    runs = _THIRD_RUNS // len(inputs)
    # Each new evaluator has an empty cache, so the model is really run.
    third = np.array([np.concatenate(_outputs(Evaluator(engine.backend), inputs)) for _ in range(runs)])
    distance_to_old = np.linalg.norm(third - old)
    noise = np.linalg.norm(third - new)
    return bool(distance_to_old > _TIMES_NOISE * noise)


def _sample(engine: Engine, stored: OutputCache, briefly: bool) -> list[bytes]:
    """Return the cached inputs to run again, whichever texts the present run has.

    They are the inputs that the results for tested phrases rest on (`cited`), some inputs of the latest step,
    whose phrase may have no result yet, and a random sample. So every phrase that has stored outputs is
    covered. With `briefly`, only a few random inputs are returned.
    """
    if briefly:
        return [*stored.sample(_FEWEST), *stored.latest(_FEWEST)][:_FEWEST]
    most = _MOST_OF_A_SERVER if engine.backend.server else _MOST
    fewest = _OF_REPLIES if engine.traits.reads_replies else _FEWEST
    count = min(max(len(stored) // SAMPLED, fewest), most)
    return [*stored.cited(), *stored.latest(OF_LATEST_STEP), *stored.sample(count)]


def _outputs(evaluator: Evaluator, inputs: list[bytes]) -> list[np.ndarray]:
    """Run inputs that the cache stored as bytes, and return the outputs in a form for comparing runs."""
    backend = evaluator.backend
    with evaluator.working():
        return [backend.comparable(one) for one in evaluator.outputs(map(backend.from_bytes, inputs))]
