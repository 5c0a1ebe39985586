"""Hiding the units of a query and those of its passages in turn, and not both at once.

Two texts that are mostly hidden have nearly the same embedding. So hiding both would raise their cosine, and
a method would take the words that match for words that count against the match.
"""

from dataclasses import replace

import numpy as np

from tokentilt.engine.masks import Masked


def in_turn(request: Masked) -> Masked:
    """Return the masks applied to the query alone, then to the other texts alone, and then the whole text."""
    in_query = request.text.segment == 0
    whole = np.ones((1, len(in_query)), dtype=bool)
    return replace(request, keep=np.concatenate([request.keep | ~in_query, request.keep | in_query, whole]))


def added_up(outputs: np.ndarray) -> np.ndarray:
    """Return an output for each original mask, from those for `in_turn`: the whole one plus both changes."""
    query_hidden, others_hidden = np.split(outputs[:-1], 2)
    return query_hidden + (others_hidden - outputs[-1])  # type: ignore[no-any-return]
