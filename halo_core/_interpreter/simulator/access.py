"""One load or store by all the running threads, with its bounds, races and taints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.simulator.memory import UNWRITTEN, Buffer, Conflict, Watcher
from halo_core._interpreter.simulator.threads import Tainted, Threads
from halo_core._ir import Op
from halo_core._values.simulations import Hazard


class MemRef(NamedTuple):
    """A view of a buffer, counted in elements. A number is an int, or an array by thread."""

    buffer: Buffer
    dtype: np.dtype[Any]
    base: Any  # In the buffer. The next four count from here.
    offset: Any
    low: Any  # What it may touch: the tensor or the allocation that it is a view of.
    high: Any
    records: Any  # Under a buffer descriptor, reads from here on give 0, and writes are dropped.
    sizes: Sequence[Any]
    strides: Sequence[Any]
    watcher: Watcher | None = None
    watched_from: int = 0  # The place in the buffer of the watcher's first element.

    def merged(self, other: "MemRef", mask: Array) -> "MemRef":
        """Return this view for some threads, and another for the rest."""
        if mask.all() or not mask.any():
            return self if mask.all() else other
        if other.buffer is not self.buffer:
            raise Unsupported("the simulator cannot give one memref two buffers.")
        names = ("base", "offset", "low", "high", *["records"] * (self.records is not None))
        fields: Any = {n: np.where(mask, getattr(self, n), getattr(other, n)) for n in names}
        return self._replace(**fields)


def _column(number: Any) -> Array:
    return np.reshape(number, (-1, 1))


class Access:
    """Where each thread reads or writes: runs of `width` elements from `starts`.

    If all is in bounds and unmasked, each thread has one run. Otherwise each element is a run.
    """

    def __init__(
        self,
        threads: Threads,
        op: Op,
        view: MemRef,
        indices: Sequence[Array],
        lanes: int | Array,
        mask: Array | None = None,
    ) -> None:
        """`lanes` is a number of elements in a row, or each element's distance from the first."""
        self._threads, self._op, self._view = threads, op, view
        start = view.offset
        for index, stride in zip(indices, view.strides, strict=True):
            start = start + index * stride
        start = threads.each(np.atleast_1d(start))
        self.lanes = lanes if isinstance(lanes, int) else lanes.shape[1]
        high = view.high if view.records is None else np.minimum(view.high, view.records)
        self._chosen = threads.active  # The rows, or the elements, that take part.
        if isinstance(lanes, int) and (mask is None or mask.all()):
            outside = (start < view.low) | (start + lanes > high)
            if not (outside if threads.active is None else outside & threads.active).any():
                self.width, self.starts = lanes, self._picked(start + view.base)
                return
        at = _column(start) + (np.arange(lanes) if isinstance(lanes, int) else lanes)
        self._chosen = self._within_bounds(at, mask)
        self.width, self.starts = 1, self._picked(at + _column(view.base))

    def _within_bounds(self, at: Array, mask: Array | None) -> Array:
        threads, view = self._threads, self._view
        wanted = np.broadcast_to(_column(threads.running()), at.shape)
        wanted = wanted if mask is None else wanted & mask
        if view.records is not None:
            at &= 2**32 // view.dtype.itemsize - 1  # The hardware's offsets have 32 bits.
            wanted = wanted & (at < _column(view.records))
        if (outside := wanted & ((at < _column(view.low)) | (at >= _column(view.high)))).any():
            row, lane = np.unravel_index(outside.argmax(), at.shape)
            low, high = (threads.each(np.atleast_1d(end))[row] for end in (view.low, view.high))
            threads.report(
                f"{self._op.name} in {threads.named(threads.ids[row])} goes out of bounds, to "
                f"element {at[row, lane] - low} of {high - low} in {view.buffer.space} memory"
            )
        return np.asarray(wanted & ~outside)

    def _picked(self, values: Array) -> Array:
        return values if self._chosen is None else values[self._chosen]

    def _runs(self, memory: Array) -> Array:
        """Return the memory as overlapping runs, one from each element."""
        size = self._view.dtype.itemsize
        count = max(memory.size // size - self.width + 1, 0)
        return np.ndarray((count,), f"V{size * self.width}", memory, strides=(size,))

    def _spread(self, runs: Array, dtype: Any) -> Array:
        """Return what was read, by thread and lane, with zeros for what took no part."""
        read = runs.view(dtype).reshape(len(runs), self.width)
        if self._chosen is None:
            return np.asarray(read)
        whole = np.zeros((self._threads.count, self.lanes), dtype)
        whole[self._chosen] = read if self._chosen.ndim == 1 else read[:, 0]
        return whole

    def _gathered(self, value: Array) -> Array:
        """Return the runs that the threads write."""
        rows = self._threads.each(value.reshape(len(value), self.lanes))
        return np.ascontiguousarray(self._picked(rows)).reshape(-1, self.width)

    def _places(self) -> tuple[Array, Array]:
        """Return each element as the watcher counts, and its thread."""
        ids, chosen = self._threads.ids, self._chosen
        ids = ids if chosen is None else ids[np.nonzero(chosen)[0]]
        at = _column(self.starts - self._view.watched_from) + np.arange(self.width)
        return at.ravel(), np.repeat(ids, self.width)

    def _note(self, race: Conflict | None) -> None:
        threads, space = self._threads, self._view.buffer.space
        if space != "private":
            size = len(self.starts) * self.width * self._view.dtype.itemsize
            threads.log.counts[f"{space}_traffic"] += size
        if race:
            apart = "with no barrier between" if space == "shared" else "in the same launch"
            threads.report(
                f"a race in {space} memory: {self._op.name} in {threads.named(race.thread)} "
                f"{race.verb} what {threads.named(race.other)} {race.other_verb}, {apart}"
            )

    def load(self) -> Tainted:
        """Return each thread's elements."""
        view = self._view
        self._note(view.watcher.read(self._places) if view.watcher else None)
        value = self._spread(self._runs(view.buffer.data)[self.starts], view.dtype)
        if view.buffer.taints is None:
            return Tainted(value, None)
        if not (runs := self._runs(view.buffer.taints)[self.starts]).view(np.uint8).any():
            return Tainted(value, None)
        by_byte = self._spread(runs, f"u{view.dtype.itemsize}").view(np.uint8)
        taint = by_byte.reshape(*value.shape, -1).max(-1)
        if (unwritten := taint == UNWRITTEN).any() and view.buffer.space != "global":
            threads, name, space = self._threads, self._op.name, view.buffer.space

            def describe() -> Hazard:
                reader = threads.named(threads.ids[unwritten.any(1).argmax()])
                text = f"unwritten {space} memory, which {name} reads in {reader}"
                return Hazard(threads.launch.name, text)

            taint[unwritten] = threads.log.origins.taint(
                (threads.launch.name, name, space), describe
            )
        return Tainted(value, taint)

    def store(self, value: Array, taint: Array | None) -> None:
        view, buffer = self._view, self._view.buffer
        bits = f"u{view.dtype.itemsize}"
        new, runs = self._gathered(value).view(bits), self._runs(buffer.data)
        old = runs[self.starts] if view.watcher else None
        runs[self.starts] = new.view(runs.dtype)[:, 0]
        race = None
        if view.watcher and old is not None:

            def differs(from_before: bool) -> Array:
                return np.asarray(
                    (old if from_before else runs[self.starts]).view(bits) != new.ravel()
                )

            race = view.watcher.write(*self._places(), differs)
        self._note(race)
        if taint is not None:
            by_byte = np.repeat(self._gathered(taint), view.dtype.itemsize, 1)
            self._runs(buffer.tainted())[self.starts] = by_byte.view(runs.dtype)[:, 0]
        elif buffer.taints is not None:
            self._runs(buffer.taints)[self.starts] = np.zeros(1, runs.dtype)
