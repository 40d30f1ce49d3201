"""Bisection over any ordered items, some of which may not be testable."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def bisect(items: Sequence[T], is_bad: Callable[[T], bool | None]) -> tuple[int, int]:
    """Return the positions of the last good item and the first bad one.

    A good item is taken to stand before them all, at -1, and a bad one after. `is_bad` returns None
    for one that it cannot test, and only such lie between the two.
    """
    low, high, skipped = -1, len(items), set[int]()
    while untried := [index for index in middles(low, high) if index not in skipped]:
        if (answer := is_bad(items[untried[0]])) is None:
            skipped.add(untried[0])
        else:
            low, high = (low, untried[0]) if answer else (untried[0], high)
    return low, high


def middles(low: int, high: int) -> Iterator[int]:
    """Yield the positions between two, nearest the middle first."""
    yield from sorted(range(low + 1, high), key=lambda index: abs(2 * index - low - high))
