"""Buffers, with what is known of each byte: whether it was written, and who races for it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._values.simulations import Hazard

# A byte's taint is 0 if it is defined. Any other number tells `Origins` why it is not.
UNWRITTEN, UNKNOWN = 255, 254
_GARBAGE = 0xFF  # NaN in most float types.


class Origins:
    """Why undefined bytes are so, by their taint."""

    def __init__(self) -> None:
        self._taints: dict[object, int] = {}
        self._hazards = dict.fromkeys(
            (UNWRITTEN, UNKNOWN), Hazard(None, "memory that nothing wrote")
        )
        self.gaps = np.zeros(256, bool)  # The taints of what a dispatch left unwritten.

    def taint(self, key: object, describe: Callable[[], Hazard]) -> int:
        """Return the taint for a cause, which is described when it is first met."""
        if key not in self._taints and len(self._taints) + 1 < UNKNOWN:
            self._taints[key] = len(self._taints) + 1
            self._hazards[self._taints[key]] = describe()
        return self._taints.get(key, UNKNOWN)

    def reaching(self, taint: int, place: str) -> Hazard:
        origin = self._hazards[taint]
        return Hazard(origin.dispatch, f"{place} depends on {origin.text}")


class Buffer:
    """Some bytes. They take no memory until they are used."""

    def __init__(self, size: int, space: str = "global", content: Any = None) -> None:
        """`content` is what a buffer that is defined throughout starts with, before its zeros."""
        self.size, self.space, self._content = size, space, content

    @functools.cached_property
    def data(self) -> Array:
        if self._content is None:
            return np.full(self.size, _GARBAGE, np.uint8)
        data, given = np.zeros(self.size, np.uint8), np.frombuffer(self._content, np.uint8)
        data[: given.size] = given[: self.size]
        return data

    @functools.cached_property
    def taints(self) -> Array | None:
        return np.full(self.size, UNWRITTEN, np.uint8) if self._content is None else None

    def tainted(self) -> Array:
        """Return the taints, to be written to."""
        if self.taints is None:
            self.taints = np.zeros(self.size, np.uint8)
        return self.taints


class Resource(NamedTuple):
    buffer: Buffer
    offset: int = 0
    length: int | None = None  # If it ends before its buffer does.

    def span(self, offset: int, length: int) -> slice:
        start = self.offset + offset
        if offset < 0 or start + length > self.buffer.size:
            raise IndexError(
                f"bytes {start} to {start + length} leave a buffer of {self.buffer.size}"
            )
        return slice(start, start + length)


class Conflict(NamedTuple):
    verb: str
    thread: int
    other_verb: str
    other: int


class Watcher:
    """Finds two parties that use one element between two barriers, where one of them writes it.

    A party is `unit` threads in a row: a wave in shared memory, and a workgroup in global memory.
    Threads are noted from 1, so that untouched pages mean none.
    """

    def __init__(self, size: int, unit: int, *, forgives_equal: bool) -> None:
        """With `forgives_equal`, a write of the value that is there already is no race."""
        self._size, self._unit, self._forgives_equal = size, unit, forgives_equal
        self.clear()

    def clear(self) -> None:
        self.writers: Array | None = None
        self._readers: Array | None = None  # Two of different parties, for each element.
        self._reads: list[Callable[[], tuple[Array, Array]]] = []  # Not yet in `_readers`.

    def _clash(self, noted: Array, threads: Array) -> Array:
        return np.asarray((noted > 0) & ((noted - 1) // self._unit != threads // self._unit))

    def read(self, places: Callable[[], tuple[Array, Array]]) -> Conflict | None:
        """`places` gives the elements and their threads, and is called only if there are writes."""
        self._reads.append(places)
        if self.writers is None:
            return None
        at, threads = places()
        noted = self.writers[at]
        return _first(self._clash(noted, threads), "reads", threads, "wrote", noted)

    def write(self, at: Array, threads: Array, differs: Callable[[bool], Array]) -> Conflict | None:
        """`differs` tells which values are not those that were there before or, if not, after."""
        if self.writers is None:
            self.writers = np.zeros(self._size, np.int32)
        before = self.writers[at]
        self.writers[at] = threads + 1
        others = [("wrote", before), ("writes", self.writers[at])]
        others += [("read", readers[at]) for readers in self._settled()]
        for verb, noted in others:
            if not (clash := self._clash(noted, threads)).any():
                continue
            if self._forgives_equal:
                self.writers[at[clash]] = 0
                clash &= differs(verb != "writes")
            if race := _first(clash, "writes", threads, verb, noted):
                return race
        return None

    def _settled(self) -> list[Array]:
        for at, threads in (places() for places in self._reads):
            if self._readers is None:
                self._readers = np.zeros((2, self._size), np.int32)
            first, second = self._readers
            first[at] = np.where(first[at] > 0, first[at], threads + 1)
            clash = self._clash(first[at], threads)
            second[at[clash]] = threads[clash] + 1
        self._reads.clear()
        return [] if self._readers is None else list(self._readers)


def _first(
    clash: Array, verb: str, threads: Array, other_verb: str, noted: Array
) -> Conflict | None:
    if not clash.any():
        return None
    at = clash.argmax()
    return Conflict(verb, int(threads[at]), other_verb, int(noted[at]) - 1)
