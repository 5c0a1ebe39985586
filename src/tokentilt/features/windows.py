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
        """Pool the logits [windows, rows, classes] of a text's windows into [rows, classes].

        `counted` [windows, rows] says which windows take part in each row. A class's pooled probability is
        the mean or the largest of its probabilities in those windows. It is returned as log-odds, since the
        classes' largest probabilities do not add up to 1. Plain scores and rates are pooled as they
        are.
        """
        values = self._log_odds(logits)
        counted = counted[..., None]
        if self.rule == "max":
            return values.max(0, where=counted, initial=-np.inf)
        if self.head in ("identity", "rate"):
            return values.mean(0, where=counted)
        # The log-odds of the mean probability are log(sum of p) - log(sum of 1 - p).
        for_class = logsumexp(log_expit(values), 0, b=counted)
        against = logsumexp(log_expit(-values), 0, b=counted)
        return for_class - against

    def deciding_shares(self, logits: np.ndarray, classes: list[int]) -> np.ndarray:
        """Return each window's weight under max pooling, from logits [windows, classes]. They sum to 1.

        Each of `classes` gives an equal share to the window in which its log-odds are largest. Windows that
        tie split that share.
        """
        values = self._log_odds(logits)[:, classes]
        is_largest = values == values.max(0)
        return (is_largest / is_largest.sum(0).clip(1)).mean(1)

    def _log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Return log(p / (1 - p)) for each class, from logits [..., classes].

        Under a softmax, that is the class's logit less the logsumexp of all other classes' logits. A
        sigmoid's logits are log-odds already, and plain scores stay as they are.
        """
        if self.head != "softmax":
            return logits
        rivals = np.full_like(logits, -np.inf)
        rivals[..., 1:] = np.logaddexp.accumulate(logits[..., :-1], -1)  # logsumexp of the earlier classes
        after = np.logaddexp.accumulate(logits[..., :0:-1], -1)[..., ::-1]  # and of the later classes
        rivals[..., :-1] = np.logaddexp(rivals[..., :-1], after)
        return logits - rivals


class DistinctMasks:
    """The distinct masks of each window, and which of them each row needs. Most rows change few windows."""

    def __init__(self, masks: Sequence[np.ndarray], are_deleted: bool) -> None:
        """Find each window's distinct masks, so that the model runs each only once.

        `masks` has an array [rows, units] for each window: the text's masks, cut to that window's units.
        `are_deleted` says whether hidden units are deleted, rather than replaced by a filler token.
        """
        # [windows, rows]: whether the window is run for that row. It is not if all its units are deleted.
        self.counted = np.array([keep.any(1) | (not are_deleted) for keep in masks])
        # If that leaves a row with no window, the first is run, as an empty text.
        self.counted[0] |= ~self.counted.any(0)
        self.by_window: list[np.ndarray] = []  # for each window: its distinct masks [masks, units]
        # [windows, rows]: the index of the row's mask, among the distinct masks of all windows in turn.
        self.needed = np.zeros(self.counted.shape, dtype=int)
        self.count = 0  # of distinct masks, in all windows
        for keep, counted, needed in zip(masks, self.counted, self.needed, strict=True):
            numbers: dict[bytes, int] = {}  # each distinct mask's bytes, and its index in this window
            needed[counted] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in keep[counted]]
            needed[counted] += self.count
            self.by_window.append(np.frombuffer(b"".join(numbers), dtype=bool).reshape(-1, keep.shape[1]))
            self.count += len(numbers)


def fill_windows(
    document: Document, segment: int, spans: np.ndarray, tokenize: Tokenize
) -> Iterator[tuple[Features, np.ndarray]]:
    """Split a long segment into windows, and yield each window's tokens and its rows of `spans`.

    `spans` [units, 2] has each unit's start and end in the whole segment. Each window takes as many of the
    next units as fit the model's length limit, and at least one.
    """

    def window(first: int, count: int) -> Features:
        """Return the tokens of the window that holds `count` units from `first` on."""
        string = document.segments[segment][spans[first, 0] : spans[first + count - 1, 1]]
        return tokenize([document.with_part(segment, string=string, sentences=None, passages=None)])[0]

    def units_that_fit(first: int) -> int:
        """Return how many units from index `first` on fit the model's length limit together; at least 1.

        The count is doubled until the window is too long, and the last interval is then bisected.
        """
        remaining = len(spans) - first
        too_many = 2
        while too_many < remaining and not window(first, too_many).truncated:
            too_many *= 2
        counts = range(too_many // 2 + 1, min(too_many, remaining) + 1)
        return too_many // 2 + bisect_left(counts, True, key=lambda count: window(first, count).truncated)

    first = 0
    while first < len(spans):
        count = units_that_fit(first)
        yield window(first, count), spans[first : first + count]
        first += count
