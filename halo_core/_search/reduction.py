"""Making any value smaller, for as long as a predicate holds of it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# Yields smaller values, the boldest first.
Pass = Callable[[T], Iterable[T]]


def reduce(value: T, passes: Sequence[Pass[T]], holds: Callable[[T], bool], tries: int) -> T:
    """Return the smallest value found. Each pass may test `tries` values in all."""
    for shrink in passes:
        budget = iter(range(tries))
        while True:
            offers = (offer for _, offer in zip(budget, shrink(value), strict=False))
            if not (smaller := [*itertools.islice(filter(holds, offers), 1)]):
                break
            (value,) = smaller
    return value


def halves(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield all the items, then each half of them, then each quarter, down to single ones."""
    size = len(items)
    while size:
        yield from (items[start : start + size] for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0
