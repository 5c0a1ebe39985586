"""Putting items into lists: by their size, or by a key."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def in_groups(items: Iterable[T], size: Callable[[T], float], most: float) -> Iterator[list[T]]:
    """Yield the items in order, in lists. A list ends once the `size` of its items adds up to `most`.

    The item that reaches the limit is included, so a list's total can exceed `most`.
    """
    group: list[T] = []
    total = 0.0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= most:
            yield group
            group = []
            total = 0
    if group:
        yield group


def grouped(items: Sequence[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the items in lists of those with the same key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
