"""Whether a model still gives the answers that were stored, allowing for its noise."""

from collections.abc import Sequence

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.engine.core import Engine
from tokentilt.engine.memory import SAMPLED, Memory, key_of

_FEWEST = 8  # answers in the random sample
_MOST = 500
_MOST_OF_A_SERVER = 64  # they are paid for
OF_LATEST_STEP = 16
_THIRD_ASKINGS = 8  # shared among the answers that differ most
_ROUNDING = 1e-5  # of the largest output
_TIMES_NOISE = 4
_SERVERS_DRIFT = 0.02  # how far a probability can move with a server's cache and its batches


def recheck(
    engine: Engine, first_texts: Sequence[Document], stored: Memory, briefly: bool = False
) -> tuple[int, float]:
    """Ask for some stored answers again. Return how many, and the largest change beyond noise, or else 0.

    Those that differ most are asked once more. Under noise alone, that third answer lies as near to the
    stored one as to the second. After a real change it lies near the second only.
    """
    sample = [*engine.whole_inputs(first_texts), *_sample(engine, stored, briefly)]
    answers = stored.recall(map(key_of, sample))
    inputs = [one for one in dict.fromkeys(sample) if key_of(one) in answers]
    if not inputs:
        return 0, 0
    first = engine.task.outputs(np.array([np.frombuffer(answers[key_of(one)].logits) for one in inputs]))
    second = _outputs(engine, inputs)
    gaps = np.abs(first - second).max(1)
    least = _SERVERS_DRIFT if engine.task.server else _ROUNDING * np.abs(first).max()
    largest = [index for index in np.argsort(-gaps)[:_THIRD_ASKINGS] if gaps[index] > least]
    if not largest:
        return len(inputs), 0
    # One or two third answers can lie near the second by chance, so fewer inputs are asked more often.
    suspects = [inputs[index] for index in largest]
    askings = range(_THIRD_ASKINGS // len(suspects))
    third = np.array([_outputs(Engine(engine.task, engine.batch_tokens), suspects) for _ in askings])
    to_stored = np.linalg.norm(third - first[largest])
    noise = np.linalg.norm(third - second[largest])
    return len(inputs), float(gaps.max()) if to_stored > _TIMES_NOISE * noise else 0


def _sample(engine: Engine, stored: Memory, briefly: bool) -> list[bytes]:
    """Choose the inputs to ask again, whichever texts the present run has.

    A tested phrase is cited once its step is over, and until then its answers are those of the latest step.
    So every phrase that has stored answers is covered, unless the check is brief.
    """
    if briefly:
        return [*stored.sample(_FEWEST), *stored.latest(_FEWEST)][:_FEWEST]
    most = _MOST_OF_A_SERVER if engine.task.server else _MOST
    count = min(max(len(stored) // SAMPLED, _FEWEST), most)
    return [*stored.cited(), *stored.latest(OF_LATEST_STEP), *stored.sample(count)]


def _outputs(engine: Engine, inputs: list[bytes]) -> np.ndarray:
    with engine.working():
        return engine.task.outputs(engine.answers(map(engine.task.block_of, inputs)))
