"""Whether a model still gives the answers that were stored, allowing for its noise."""

from collections.abc import Sequence

import numpy as np

from tokentilt.core.documents import Document
from tokentilt.engine.cache import SAMPLED, OutputCache, key_of
from tokentilt.engine.core import Engine
from tokentilt.engine.evaluator import Evaluator

_FEWEST = 8  # answers in the random sample
_MOST = 500
_MOST_OF_A_SERVER = 64  # they are paid for
OF_LATEST_STEP = 16
_THIRD_ASKINGS = 8  # shared among the answers that differ most
_ROUNDING = 1e-5  # of the largest output
_TIMES_NOISE = 4


def recheck(
    engine: Engine, first_texts: Sequence[Document], stored: OutputCache, briefly: bool = False
) -> tuple[int, float]:
    """Ask for some stored answers again. Return how many, and the largest change beyond noise, or else 0.

    Those that differ most are asked once more. Under noise alone, that third answer lies as near to the
    stored one as to the second. After a real change it lies near the second only.
    """
    sample = [*engine.whole_inputs(first_texts), *_sample(engine, stored, briefly)]
    cached = stored.recall(map(key_of, sample))
    inputs = [one for one in dict.fromkeys(sample) if key_of(one) in cached]
    if not inputs:
        return 0, 0
    first = [engine.backend.comparable(cached[key_of(one)].output) for one in inputs]
    second = _outputs(engine.evaluator, inputs)
    gaps = np.array([np.abs(old - new).max() for old, new in zip(first, second, strict=True)])
    least = max(engine.backend.drift, _ROUNDING * np.abs(np.concatenate(first)).max())
    largest = [index for index in np.argsort(-gaps)[:_THIRD_ASKINGS] if gaps[index] > least]
    if not largest:
        return len(inputs), 0
    # One or two third outputs can lie near the second by chance, so fewer inputs are asked more often.
    suspects = [inputs[index] for index in largest]
    askings = range(_THIRD_ASKINGS // len(suspects))
    third = np.array([np.concatenate(_outputs(Evaluator(engine.backend), suspects)) for _ in askings])
    to_stored = np.linalg.norm(third - np.concatenate([first[index] for index in largest]))
    noise = np.linalg.norm(third - np.concatenate([second[index] for index in largest]))
    return len(inputs), float(gaps.max()) if to_stored > _TIMES_NOISE * noise else 0


def _sample(engine: Engine, stored: OutputCache, briefly: bool) -> list[bytes]:
    """Choose the inputs to ask again, whichever texts the present run has.

    A tested phrase is cited once its step is over, and until then its answers are those of the latest step.
    So every phrase that has stored answers is covered, unless the check is brief.
    """
    if briefly:
        return [*stored.sample(_FEWEST), *stored.latest(_FEWEST)][:_FEWEST]
    most = _MOST_OF_A_SERVER if engine.backend.server else _MOST
    count = min(max(len(stored) // SAMPLED, _FEWEST), most)
    return [*stored.cited(), *stored.latest(OF_LATEST_STEP), *stored.sample(count)]


def _outputs(evaluator: Evaluator, inputs: list[bytes]) -> list[np.ndarray]:
    """Return the outputs for stored inputs, on the scale on which runs are compared."""
    backend = evaluator.backend
    with evaluator.working():
        return [backend.comparable(one) for one in evaluator.outputs(map(backend.from_bytes, inputs))]
