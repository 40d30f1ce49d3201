"""Making any value smaller, for as long as a predicate holds of it."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# Yields smaller values, the boldest first.
Pass = Callable[[T], Iterable[T]]


def reduce(value: T, passes: Sequence[Pass[T]], holds: Callable[[T], bool]) -> T:
    """Run the passes in turn until none finds a smaller value. A budget is for `holds` to keep."""
    idle = 0
    for shrink in itertools.cycle(passes):
        idle += 1
        while smaller := [*itertools.islice(filter(holds, shrink(value)), 1)]:
            (value,), idle = smaller, 1
        if idle == len(passes):
            break
    return value


def halves(items: Sequence[T]) -> Iterator[Sequence[T]]:
    """Yield all the items, then each half of them, then each quarter, down to single ones."""
    size = len(items)
    while size:
        yield from (items[start : start + size] for start in range(0, len(items), size))
        size = (size + 1) // 2 if size > 1 else 0
