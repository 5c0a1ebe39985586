"""shap's Partition explainer, on token ids.

shap scores each merge of the tree and runs the search (`owen`). Its string masker and its row-by-row model
wrapper are left out: the first re-tokenises word pieces, and the second costs more than a small model.
"""

import heapq
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, zip_longest
from typing import Any

import numpy as np
import shap

from tokentilt.core.errors import InputError
from tokentilt.features.base import Features

_REQUEST_ROWS = 5  # the batch size of shap's text masker; it decides the order of the search
_SEARCH_ARGUMENTS = {
    "fm",
    "f00",
    "f11",
    "max_evals",
    "output_indexes",
    "fixed_context",
    "batch_size",
    "silent",
}


@cache
def _text_rules() -> Any:
    """Return shap's private module `maskers._text`, which scores how well neighbouring tokens merge.

    Raise an error if the installed shap lacks a name that we use from it, or if `PartitionExplainer.owen` is
    missing or has other arguments than we pass.
    """
    rules = getattr(shap.maskers, "_text", None)
    search = getattr(shap.PartitionExplainer, "owen", None)
    has_rules = all(hasattr(rules, name) for name in ("Token", "merge_score", "openers"))
    if not has_rules or search is None:
        raise _unknown_shap()
    if set(inspect.signature(search).parameters) - {"self"} != _SEARCH_ARGUMENTS:
        raise _unknown_shap()
    return rules


def _unknown_shap() -> InputError:
    """Return the error for a version of shap whose private parts differ from those that we use."""
    return InputError(
        f"partition_shap uses parts of shap that version {shap.__version__} lacks. "
        "Run `pip install shap==0.51.0`, or choose another method."
    )


@dataclass(slots=True)
class _Group:
    """A node of the tree: a run of tokens. shap's `merge_score` reads it as a list."""

    tokens: Sequence[Any]
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def __getitem__(self, index: int) -> Any:
        """Return one of the group's tokens. A negative index counts from its end."""
        return self.tokens[index + (self.start if index >= 0 else self.stop)]


class Tree:
    """shap's clustering of a text's pieces: the best pair of neighbours is merged until one group is left.

    shap scores all pairs again after each merge. Only the two beside the merge can change, so a heap
    gives the same tree in n log n time. Nodes are numbered as in scipy: the tokens, then the merges.
    """

    def __init__(self, pieces: Sequence[str]) -> None:
        """Build shap's binary tree over a text's tokens. `pieces` has each token's characters.

        Starting from single tokens, the two neighbouring groups with the best `merge_score` are merged, until
        one group is left. `groups` then has every node (the tokens, then the merges), and `children` has the
        two nodes of each merge.
        """
        rules = _text_rules()
        tokens = [rules.Token(spelling) for spelling in _spellings(pieces)]
        groups = [_Group(tokens, place, place + 1) for place in range(len(tokens))]
        self.groups = groups
        self.children: list[tuple[int, int]] = []
        # The nodes that have no parent yet, by the position at which they start and at which they end.
        starting_at = {place: place for place in range(len(tokens))}
        ending_at = {place + 1: place for place in range(len(tokens))}
        pairs: list[tuple[float, int, int, int]] = []  # a heap of neighbours, with the best pair on top

        def push_pair_at(border: int) -> None:
            """Score the two groups that meet at a border between tokens, and put them on the heap."""
            if 0 < border < len(tokens):
                left = ending_at[border]
                right = starting_at[border]
                score = rules.merge_score(groups[left], groups[right], [])
                heapq.heappush(pairs, (-score, border, left, right))  # of equal pairs, the first wins

        for border in range(len(tokens)):
            push_pair_at(border)
        while pairs:
            _, border, left, right = heapq.heappop(pairs)
            if (ending_at.get(border), starting_at.get(border)) != (left, right):
                continue  # one of the two has since been merged
            merged = _Group(tokens, groups[left].start, groups[right].stop)
            del ending_at[border], starting_at[border]
            starting_at[merged.start] = ending_at[merged.stop] = len(groups)
            groups.append(merged)
            self.children.append((left, right))
            # As shap does, flag a matching pair of brackets or quotes, which changes later merge scores.
            is_bracketed = rules.openers.get(merged[0].s) == merged[-1].s
            if is_bracketed:
                merged[0].balanced = merged[-1].balanced = True
            push_pair_at(merged.start)
            push_pair_at(merged.stop)

    def linkage(self) -> np.ndarray:
        """Return the tree as a linkage matrix in scipy's format, which shap takes as its clustering.

        Each merge has a row: its two child nodes, its share of all tokens (as the height), and its number of
        tokens.
        """
        count = len(self.groups[-1])
        sizes = np.array([len(group) for group in self.groups[count:]])
        return np.column_stack([self.children, sizes / count, sizes])

    def __getitem__(self, index: tuple[int, slice]) -> np.ndarray:
        """Return a mask of the tokens under one node, for the index `[node, :]`.

        shap indexes the tree as if it were a matrix [nodes, tokens]. This way that matrix is never built
        whole.
        """
        group = self.groups[index[0]]
        members = np.zeros(len(group.tokens), dtype=bool)
        members[group.start : group.stop] = True
        return members

    def spread(self, credit: np.ndarray) -> np.ndarray:
        """Return each token's credit [tokens, classes], from the `credit` [nodes, classes] of all nodes.

        As in shap, a node's credit is split equally among the tokens under it.
        """
        count = len(self.groups[-1])
        shares = credit / np.array([len(group) for group in self.groups])[:, None]
        for node, (left, right) in reversed(list(enumerate(self.children, count))):
            shares[left] += shares[node]
            shares[right] += shares[node]
        return shares[:count]


def _spellings(pieces: Sequence[str]) -> list[str]:
    """Return the pieces as shap's rules expect them: stripped, and with ## where one continues a word."""
    spellings = [pieces[0].strip()]
    for before, piece in pairwise(pieces):
        continues = spellings[-1] and not re.match(r".*\W$", before) and re.match("[A-Za-z]", piece)
        spellings.append(f"##{piece.strip()}" if continues else piece.strip())
    return spellings


def _pieces(text: Features, players: np.ndarray) -> list[str]:
    """Return the string of each token whose index is in `players`, with the white space that follows it.

    A string runs up to the start of the next such token in the same segment. A boundary token gets "".
    """
    pieces = []
    for index, following in zip_longest(players, players[1:]):
        start, end = text.offsets[index]
        if following is not None and text.segment[following] == text.segment[index]:
            end = max(end, text.offsets[following, 0])
        pieces.append("" if text.special[index] else text.document.segments[text.segment[index]][start:end])
    return pieces


class _Game:
    """A function of masks that also has a length, as shap's search expects of a masked model."""

    def __init__(self, player_count: int, value: Callable[[np.ndarray], np.ndarray]) -> None:
        """Wrap `value`, a function from masks [rows, players] to outputs, so that it has a length."""
        self._player_count = player_count
        self._value = value

    def __len__(self) -> int:
        return self._player_count

    def __call__(self, keep: np.ndarray) -> np.ndarray:
        return self._value(keep)


def owen_values(
    text: Features, game: Callable[[np.ndarray], np.ndarray], empty: np.ndarray, full: np.ndarray, budget: int
) -> np.ndarray:
    """Return the Owen values [players, classes] of a text's tokens, from shap's Partition explainer.

    The players are the tokens that are not fixed, since a prompt would take a share of the budget and the
    credit. `game` maps masks [rows, players] to outputs [rows, classes]. `empty` and `full` are its outputs
    with all players hidden and with none hidden. `budget` is the number of masks to spend, those two
    included.
    """
    players = np.flatnonzero(~text.fixed)
    count = len(players)
    # A single player gets the whole change. A change that is not finite is passed on, with no search.
    if count == 1 or not np.isfinite(full - empty).all():
        return np.tile(full - empty, (count, 1))
    tree = Tree(_pieces(text, players))
    # Its constructor wants a masker and a model, so we set only what the search reads.
    explainer = shap.PartitionExplainer.__new__(shap.PartitionExplainer)
    explainer._clustering = tree.linkage()
    explainer._mask_matrix = tree
    explainer.dvalues = np.zeros((len(tree.groups), len(full)))
    try:
        explainer.owen(
            fm=_Game(count, game),
            f00=empty,
            f11=full,
            max_evals=budget - 2,
            output_indexes=None,
            fixed_context=None,
            batch_size=_REQUEST_ROWS,
            silent=True,
        )
    except AttributeError as error:
        if error.obj is explainer or error.obj is tree:  # the search reads something that we did not set
            raise _unknown_shap() from error
        raise
    return tree.spread(explainer.dvalues)
