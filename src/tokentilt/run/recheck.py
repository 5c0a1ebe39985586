"""Whether a model still gives the answers that were stored, allowing for its noise."""

from collections.abc import Sequence

import numpy as np

from tokentilt.core.texts import Text
from tokentilt.engine.core import Engine
from tokentilt.engine.memory import SAMPLED, Memory, key_of

_MOST = 500  # answers that are asked again
_ASKED_TWICE = 8  # of those: the ones that differ most
_ROUNDING = 1e-5  # of the largest output
_TIMES_NOISE = 4
_SERVERS_DRIFT = 0.02  # how far a probability can move with a server's cache and its batches


def recheck(engine: Engine, first_texts: Sequence[Text], stored: Memory) -> tuple[int, float]:
    """How many stored answers were asked again, and the largest change if it is more than noise, or else 0.

    Those that differ most are asked once more. Under noise alone, that third answer lies as near to the
    stored one as to the second. After a real change it lies near the second only.
    A server's answers are paid for, so only those of its trial are compared.
    """
    count = 0 if engine.task.server else min(len(stored) // SAMPLED, _MOST)
    sample = [*engine.whole_inputs(first_texts), *stored.sample(count)]
    answers = stored.recall(map(key_of, sample))
    inputs = [one for one in dict.fromkeys(sample) if key_of(one) in answers]
    if not inputs:
        return 0, 0
    first = engine.task.outputs(np.array([np.frombuffer(answers[key_of(one)].logits) for one in inputs]))
    second = _outputs(engine, inputs)
    gaps = np.abs(first - second).max(1)
    least = _SERVERS_DRIFT if engine.task.server else _ROUNDING * np.abs(first).max()
    largest = [index for index in np.argsort(-gaps)[:_ASKED_TWICE] if gaps[index] > least]
    if not largest:
        return len(inputs), 0
    third = _outputs(Engine(engine.task, engine.batch_tokens), [inputs[index] for index in largest])
    to_stored, noise = (np.linalg.norm(third - earlier[largest]) for earlier in (first, second))
    return len(inputs), float(gaps.max()) if to_stored > _TIMES_NOISE * noise else 0


def _outputs(engine: Engine, inputs: list[bytes]) -> np.ndarray:
    with engine.working():
        return engine.task.outputs(engine.answers(map(engine.task.block_of, inputs)))
