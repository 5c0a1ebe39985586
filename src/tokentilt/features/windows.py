"""Reading a long text in windows of whole units, and pooling the windows' outputs into one.

The windows stay as they are for the whole text, so hiding a unit changes only the one that holds it.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import log_expit, logsumexp

from tokentilt.core.documents import Document
from tokentilt.core.outputs import Head
from tokentilt.features.base import Features, Tokenize


@dataclass(frozen=True)
class WindowPooling:
    """A class's output for the text is the mean or the largest of its outputs in the windows."""

    rule: Literal["mean", "max"]
    head: Head  # of the model

    def pool(self, logits: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """Return [rows, classes] from logits [windows, rows, classes], of the windows that are `counted`.

        Each class gets its log-odds, since the largest probabilities of the classes do not add up to 1.
        """
        values = self._log_odds(logits)
        counted = counted[..., None]
        if self.rule == "max":
            return values.max(0, where=counted, initial=-np.inf)
        if self.head == "identity":
            return values.mean(0, where=counted)
        for_class = logsumexp(log_expit(values), 0, b=counted)
        against = logsumexp(log_expit(-values), 0, b=counted)
        return for_class - against

    def deciding_shares(self, logits: np.ndarray, classes: list[int]) -> np.ndarray:
        """Return how often each window has the largest output, of these classes. Ties are shared."""
        values = self._log_odds(logits)[:, classes]
        decides = values == values.max(0)
        return (decides / decides.sum(0).clip(1)).mean(1)

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Return each class's log-odds against all the others. Scores stay as they are."""
        if self.head != "softmax":
            return logits
        rivals = np.full_like(logits, -np.inf)
        rivals[..., 1:] = np.logaddexp.accumulate(logits[..., :-1], -1)  # the classes before each
        after = np.logaddexp.accumulate(logits[..., :0:-1], -1)[..., ::-1]
        rivals[..., :-1] = np.logaddexp(rivals[..., :-1], after)
        return logits - rivals


class DistinctMasks:
    """The distinct masks of each window, and which of them each row needs. Most rows change few windows."""

    def __init__(self, masks: Sequence[np.ndarray], are_deleted: bool) -> None:
        """`masks` has [rows, units] for each window."""
        # A window whose units are all deleted is gone. Where all are gone, the model gets an empty text.
        self.counted = np.array([keep.any(1) | (not are_deleted) for keep in masks])
        self.counted[0] |= ~self.counted.any(0)
        self.by_window: list[np.ndarray] = []
        self.needed = np.zeros(self.counted.shape, dtype=int)  # [windows, rows]: an index into all masks
        self.count = 0
        for keep, counted, needed in zip(masks, self.counted, self.needed, strict=True):
            numbers: dict[bytes, int] = {}
            needed[counted] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in keep[counted]]
            needed[counted] += self.count
            self.by_window.append(np.frombuffer(b"".join(numbers), dtype=bool).reshape(-1, keep.shape[1]))
            self.count += len(numbers)


def fill_windows(
    document: Document, segment: int, spans: np.ndarray, tokenize: Tokenize
) -> Iterator[tuple[Features, np.ndarray]]:
    """Yield the tokens of each window, and the `spans` of its units within the whole text.

    Each window takes as many of the next units as the model reads whole, and one at least.
    """

    def window(first: int, count: int) -> Features:
        """Return the tokens of the window that holds `count` units from `first` on."""
        string = document.segments[segment][spans[first, 0] : spans[first + count - 1, 1]]
        return tokenize([document.with_part(segment, string=string)])[0]

    def units_that_fit(first: int) -> int:
        """Return how many units from `first` on the model reads whole, found by doubling and bisecting."""
        left = len(spans) - first
        too_many = 2
        while too_many < left and not window(first, too_many).truncated:
            too_many *= 2
        counts = range(too_many // 2 + 1, min(too_many, left) + 1)
        return too_many // 2 + bisect_left(counts, True, key=lambda count: window(first, count).truncated)

    first = 0
    while first < len(spans):
        count = units_that_fit(first)
        yield window(first, count), spans[first : first + count]
        first += count
