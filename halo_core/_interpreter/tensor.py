"""The interpreter's value: an exact array, with what rounding on a device could make of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.monitor import monitor

SAMPLES = 2
# The radius of a value that could be anything. It is finite so that zero times it is zero.
UNBOUNDED = 1e100
# The radius of a value that the program never defined. It spreads through arithmetic by itself.
UNDEFINED = np.nan


class Tensor:
    """A tensor or a scalar. Its arrays have one shape, and are never written to."""

    __slots__ = ("data", "element", "radius", "samples", "ties")

    def __init__(self, data: Any, radius: Any = None, samples: Sequence[Any] = ()) -> None:
        # The exact values. They stay in their stored type until arithmetic needs them wider.
        self.data: Array = np.asarray(data)
        # How far an honest device's values can be from them; None if not at all.
        self.radius: Array | None = None if radius is None else self._fitted(radius)
        # The values in runs that round as a device might; none if they would be `data`.
        self.samples: tuple[Array, ...] = tuple(map(self._fitted, samples))
        # After an unstable sort: elements with one number here are exact but for their order.
        self.ties: Array | None = None
        self.element: str | None = None  # Only a buffer view knows its element type.

    def _fitted(self, array: Any) -> Array:
        array = np.asarray(array)
        return array if array.shape == self.shape else np.broadcast_to(array, self.shape)

    def __int__(self) -> int:
        monitor.is_in_doubt |= self.radius is not None
        return int(self.data.item())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    @property
    def reach(self) -> Array:
        """The radius, with zeros for an exact value."""
        return self._fitted(0.0) if self.radius is None else self.radius

    def sample(self, number: int) -> Array:
        return self.samples[number] if self.samples else self.data

    def move(self, function: Callable[[Array], Any]) -> "Tensor":
        """Apply a function that only rearranges elements."""
        radius = None if self.radius is None else function(self.radius)
        return Tensor(function(self.data), radius, [*map(function, self.samples)])

    def permute(self, function: Callable[[Array], Any]) -> "Tensor":
        """Apply a function that moves elements and repeats none."""
        moved = self.move(function)
        if self.ties is not None and moved.data.size == self.data.size:
            moved.ties = function(self.ties)
        return moved

    def __getitem__(self, key: Any) -> "Tensor":
        return self.permute(lambda array: array[key])

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        return self.permute(lambda array: array.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> "Tensor":
        return self.permute(lambda array: array.transpose(axes))

    def broadcast(self, shape: tuple[int, ...]) -> "Tensor":
        return self if shape == self.shape else self.move(lambda a: np.broadcast_to(a, shape))

    def wide(self) -> "Tensor":
        """Return the value ready for arithmetic, which may read a denormal as zero."""
        data = elements.widened(self.data)
        if data is self.data:
            return self
        radius = self.radius
        if self.data.dtype.name in ("float32", "bfloat16"):
            size = np.abs(data)
            denormal = (size < elements.precision("f32").smallest_normal) & (size > 0)
            radius = self.reach + np.where(denormal, size, 0.0) if denormal.any() else radius
        return Tensor(data, radius, [*map(elements.widened, self.samples)])


def undefined(shape: Sequence[int], element: str) -> Tensor:
    return Tensor(np.broadcast_to(np.zeros((), elements.dtype(element)), shape), UNDEFINED)


def unbounded(value: Tensor) -> Tensor:
    """Return the value, given that a device may have any other in its place."""
    return Tensor(value.data, value.reach + UNBOUNDED, value.samples)


def outside(verb: str, positions: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Return which positions lie outside a tensor, and note the first."""
    beyond = ((axis < 0) | (axis >= size) for axis, size in zip(positions, shape, strict=True))
    found = np.asarray(functools.reduce(np.logical_or, beyond))
    if found.any():
        index = [int(np.broadcast_to(axis, found.shape).flat[found.argmax()]) for axis in positions]
        monitor.note_out_of_bounds(verb, index, shape)
    return found


def join(function: Callable[..., Any], *tensors: Tensor) -> Tensor:
    """Apply a function that only chooses and rearranges the elements of several tensors."""
    if len({tensor.data.dtype for tensor in tensors}) > 1:
        tensors = tuple(tensor.wide() for tensor in tensors)
    data = function(*(tensor.data for tensor in tensors))
    if all(tensor.radius is None for tensor in tensors):
        return Tensor(data)
    radius = function(*(tensor.reach for tensor in tensors))
    if not radius.any():
        return Tensor(data)
    return Tensor(data, radius, sampled(function, tensors))


def sampled(function: Callable[..., Any], tensors: Sequence[Tensor]) -> list[Any]:
    """Return the function's value in each sample run, or nothing if those are all exact."""
    if not any(tensor.samples for tensor in tensors):
        return []
    return [function(*(tensor.sample(n) for tensor in tensors)) for n in range(SAMPLES)]


def concatenate(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return join(lambda *arrays: np.concatenate(arrays, axis), *tensors)


def updated(target: Tensor, key: Any, update: Tensor) -> Tensor:
    """Return `target` after `target[key] = update`."""

    def assign(whole: Array, part: Array) -> Array:
        whole = whole.copy()
        whole[key] = part
        return whole

    return join(assign, target, update)


def take(source: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """Return the elements at arrays of indices. One that is out of bounds is undefined."""
    indices = [index.wide() for index in indices]
    beyond = outside("reads", [index.data for index in indices], source.shape)
    if not source.data.size:
        return Tensor(np.zeros(beyond.shape, source.data.dtype), UNDEFINED)

    def read(array: Array, *positions: Array) -> Array:
        clipped = (np.clip(p, 0, size - 1) for p, size in zip(positions, array.shape, strict=True))
        return np.asarray(array[tuple(clipped)])

    found = source.move(lambda array: read(array, *(index.data for index in indices)))
    doubts = [index.radius for index in indices if index.radius is not None]
    if not doubts and not beyond.any():
        return found
    radius = found.reach
    if doubts:
        doubt, whole = sum(doubts), source.wide()
        span = 2 * np.fmax.reduce(np.abs(whole.data) + whole.reach, axis=None)
        radius = np.where(doubt > 0, np.fmin(span, UNBOUNDED), radius + doubt)
    radius = np.where(beyond, UNDEFINED, radius)
    return Tensor(found.data, radius, sampled(read, [source, *indices]))
