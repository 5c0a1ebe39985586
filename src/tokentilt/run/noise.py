"""Whether a model gives the same output each time that it is asked."""

from collections.abc import Sequence

import numpy as np

from tokentilt.core.documents import Document, independent
from tokentilt.engine.core import Engine
from tokentilt.features.base import Features

TEXTS = 8  # that are asked twice
_TEXTS_FOR_HARD_LABELS = 32  # a noisy model's hard labels often agree by chance
_ROUNDING = 1e-5  # of the largest logit


def is_noisy(engine: Engine, documents: Sequence[Document]) -> bool:
    """Return whether the model's outputs differ when it is asked the first documents twice.

    A model that gives only hard labels often repeats its output by chance, so it is tried on more texts.
    """
    if engine.backend.is_deterministic:
        return False
    texts = [
        text for text in engine.encode(independent(documents)[:_TEXTS_FOR_HARD_LABELS]) if not text.is_empty
    ]
    if not texts:
        return False
    first, second = asked_twice(engine, texts[:TEXTS])
    if differ(first, second):
        return True
    if not _are_hard_labels(first) or len(texts) <= TEXTS:
        return False
    return differ(*asked_twice(engine, texts[TEXTS:]))


def is_rough(engine: Engine, documents: Sequence[Document]) -> bool:
    """Return whether the model is noisy, or gives only verdicts such as 0 and 1."""
    if engine.backend.is_deterministic:
        return False
    texts = [text for text in engine.encode(independent(documents)[:TEXTS]) if not text.is_empty]
    with engine.working():
        outputs = np.unique(engine.predict(texts), axis=0)
    return len(outputs) <= max(2, len(engine.target.classes)) < len(texts) or is_noisy(engine, documents)


def _are_hard_labels(logits: np.ndarray) -> bool:
    """Return whether `logits` [texts, classes] look like hard labels, such as one-hot rows.

    They do if there are several distinct rows, but no more than classes, and fewer classes than texts. A
    model with one output counts as having two classes.
    """
    texts, classes = logits.shape
    values = len(np.unique(logits, axis=0))
    return 1 < values <= max(2, classes) < texts


def asked_twice(engine: Engine, texts: Sequence[Features]) -> list[np.ndarray]:
    """Run the model on the texts twice, bypassing cached outputs, and return both arrays of logits."""
    with engine.working():
        return [np.array(logits) for logits in engine.asked_again(texts, 2)]


def differ(first: np.ndarray, second: np.ndarray, *, rounding: float = 0) -> bool:
    """Return whether two arrays of logits differ by more than float32's rounding, and a measured one."""
    first = np.nan_to_num(first)
    second = np.nan_to_num(second)
    return not np.allclose(first, second, rtol=0, atol=max(rounding, _ROUNDING * np.abs(first).max()))
