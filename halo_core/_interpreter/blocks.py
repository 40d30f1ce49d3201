"""Working on a large tensor a block at a time, and holding it in little memory."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.tensor import SAMPLES, UNBOUNDED, Tensor

BLOCK = 1 << 19  # In elements.
LARGE = 1 << 22  # A tensor of more elements is worked on in blocks.

Key = tuple[slice, ...]


def blocks(shape: Sequence[int], whole: int | None = None) -> Iterator[Key]:
    """Yield the slices that cover a shape: one, unless it is large. None cuts the axis `whole`."""
    if math.prod(shape) <= LARGE:
        yield tuple(slice(0, size) for size in shape)
        return
    room = BLOCK // (1 if whole is None else shape[whole])
    cuts: list[list[slice]] = []
    for axis, size in reversed(list(enumerate(shape))):
        step = size if axis == whole else max(1, min(size, room))
        room //= 1 if axis == whole else size
        cuts.insert(0, [slice(start, min(start + step, size)) for start in range(0, size, step)])
    yield from itertools.product(*cuts)


def rounded_up(array: Array, dtype: Any) -> Array:
    """Return numbers that are not negative in a narrower type, none of them made smaller."""
    narrow = array.astype(dtype)
    narrow.view(f"u{narrow.itemsize}")[...] += narrow.astype(array.dtype) < array
    return narrow


class Packed(Tensor):
    """A large tensor, with its radius and its samples' errors in bf16.

    An operation that moves its elements or takes a block of it leaves it so. Any other unpacks it.
    """

    __slots__ = ("_errors", "_radius")

    def __init__(self, data: Array, radius: Array, errors: Sequence[Array]) -> None:
        self.data, self._radius, self._errors = data, radius, errors
        self.ties = self.element = None

    @property
    def radius(self) -> Array:  # type: ignore[override]
        return np.asarray(np.minimum(self._radius.astype(float), UNBOUNDED))

    @property
    def samples(self) -> tuple[Array, ...]:  # type: ignore[override]
        data = elements.widened(self.data)
        return tuple(np.asarray(data + error.astype(data.dtype)) for error in self._errors)

    def move(self, function: Callable[[Array], Any]) -> Tensor:
        arrays = [np.asarray(function(a)) for a in (self.data, self._radius, *self._errors)]
        moved = Packed(arrays[0], arrays[1], arrays[2:])
        return moved if moved.data.size > LARGE else moved.wide()

    def wide(self) -> Tensor:
        return Tensor(elements.widened(self.data), self.radius, self.samples)

    def __copy__(self) -> "Packed":
        return Packed(self.data, self._radius, self._errors)


class _Store:
    """The arrays of a `Packed`. Zeros that are never written take no memory."""

    def __init__(self, shape: Sequence[int], element: str) -> None:
        narrow, is_integer = elements.dtype(element), elements.is_integer(element)
        # The exact values of a float need more digits than it has.
        stored = (
            narrow
            if is_integer
            else "f4"
            if narrow.itemsize <= 2
            else np.result_type(narrow, float)
        )
        self._data = np.zeros(shape, stored)
        self._radius = np.zeros(shape, ml_dtypes.bfloat16)
        kind = (
            np.complex64 if narrow.kind == "c" else np.int64 if is_integer else ml_dtypes.bfloat16
        )
        self._errors = [np.zeros(shape, kind) for _ in range(SAMPLES)]
        self._is_exact = True

    def put(self, key: Key, block: Tensor) -> None:
        block = block.wide()
        self._data[key] = block.data
        if block.radius is not None:
            self._is_exact = False
            self._radius[key] = rounded_up(block.radius, ml_dtypes.bfloat16)
            for errors, sample in zip(self._errors, block.samples, strict=False):
                errors[key] = np.where(np.isfinite(block.data), sample - block.data, 0)

    def tensor(self) -> Tensor:
        if self._is_exact:
            return Tensor(self._data)
        return Packed(self._data, self._radius, self._errors)


def gathered(
    compute: Callable[[Key], Sequence[Tensor]],
    shape: Sequence[int],
    types: Sequence[str],
    whole: int | None = None,
) -> list[Tensor]:
    """Return tensors of one shape and these element types, given each block of them."""
    if math.prod(shape) <= LARGE:
        return list(compute(next(blocks(shape))))
    stores = [_Store(shape, element) for element in types]
    for key in blocks(shape, whole):
        for store, block in zip(stores, compute(key), strict=True):
            store.put(key, block)
    return [store.tensor() for store in stores]


_SMALL = 1024  # Elements.


class Lazy(Tensor):
    """A tensor whose blocks are computed when they are asked for. Any other use computes it all."""

    __slots__ = ("_compute", "_shape", "_small", "_whole")

    def __init__(
        self, compute: Callable[[Key], Tensor], shape: Sequence[int], element: str
    ) -> None:
        self._compute, self._shape, self.ties, self.element = compute, tuple(shape), None, None
        self._small: dict[str, Tensor] = {}
        self._whole = functools.cache(lambda: gathered(lambda k: [compute(k)], shape, [element])[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole(), name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def block(self, key: Key) -> Tensor:
        """A small block is kept: it may be a long sum, which each piece of its user needs."""
        if (found := self._small.get(name := repr(key))) is None:
            found = self._compute(key)
            if math.prod(found.shape) <= _SMALL:
                self._small[name] = found
        return found

    def reshape(self, shape: Sequence[int]) -> Tensor:
        return self if tuple(shape) == self._shape else self._whole().reshape(shape)


def block_of(value: Tensor, key: Key) -> Tensor:
    return value.block(key) if isinstance(value, Lazy) else value[key]
