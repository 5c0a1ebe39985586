"""shap's Partition explainer, on token ids.

shap builds the tree and runs the search (`owen`). Its string masker and its row-by-row model
wrapper are left out: the first re-tokenises word pieces, and the second costs more than a small model.
"""

from collections.abc import Callable

import numpy as np
from shap.explainers import PartitionExplainer
from shap.maskers import Text

from tokentilt.models.tokens import Tokens

_REQUEST_ROWS = 5  # the batch size of shap's text masker; it decides the order of the search


class _Tree(Text):
    """shap's clustering of a text, from our tokens in place of its own."""

    def __init__(self, text: Tokens) -> None:
        self.tokenizer = None
        self._segments_s = []
        for index, (start, end) in enumerate(text.offsets):
            if index + 1 < len(text) and text.segment[index + 1] == text.segment[index]:
                end = max(end, text.offsets[index + 1, 0])
            piece = "" if text.special[index] else text.source.segments[text.segment[index]][start:end]
            self._segments_s.append(piece)

    def _update_s_cache(self, s: str) -> None:
        pass


class _Game:
    def __init__(self, players: int, value: Callable[[np.ndarray], np.ndarray]) -> None:
        self._players, self._value = players, value

    def __len__(self) -> int:
        return self._players

    def __call__(self, keep: np.ndarray) -> np.ndarray:
        return self._value(keep)


def owen_values(
    text: Tokens, game: Callable[[np.ndarray], np.ndarray], empty: np.ndarray, full: np.ndarray, budget: int
) -> np.ndarray:
    """Values [tokens, classes] of a `game` that maps masks to outputs, which run from `empty` to `full`."""
    count = len(text)
    if count == 1 or not np.isfinite(full - empty).all():
        return np.tile(full - empty, (count, 1))
    tree = _Tree(text).clustering("")
    members = np.eye(2 * count - 1, count, dtype=bool)
    for node, (left, right) in enumerate(tree[:, :2].astype(int), count):
        members[node] = members[left] | members[right]

    explainer = PartitionExplainer.__new__(PartitionExplainer)
    explainer._clustering, explainer._mask_matrix = tree, members
    explainer.dvalues = np.zeros((len(members), len(full)))
    explainer.owen(_Game(count, game), empty, full, budget - 2, None, None, _REQUEST_ROWS, True)
    # As in shap, a node's credit is spread evenly over its tokens.
    return (members / members.sum(1, keepdims=True)).T @ explainer.dvalues
