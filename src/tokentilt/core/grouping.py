"""Taking a long sequence a bounded amount at a time."""

from collections.abc import Callable, Iterable, Iterator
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
