"""A typed view of a buffer: a memref, or a dispatch's tensor."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Undefined, Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator.memory import UNWRITTEN, Buffer, Resource
from halo_core._interpreter.tensor import UNDEFINED, Tensor
from halo_core._ir import Type


def element_size(element: str) -> int:
    if 1 < elements.bits(element) < 8:
        raise Unsupported(f"the interpreter does not know memory of {element}.")
    return elements.dtype(element).itemsize


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@attrs.define(eq=False)
class Memory:
    """Its offset and strides count elements."""

    data: Array  # From the view's base to the end of its buffer.
    taints: Array  # Not zero for an element that is undefined.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(
        cls, resource: Resource, element: str, shape: Sequence[int], offset: int = 0
    ) -> "Memory":
        """`offset` is in bytes."""
        (buffer, start, _), size = resource, element_size(element)
        span = slice(start, start + max(buffer.size - start, 0) // size * size)
        data = buffer.data[span].view(elements.dtype(element))
        taints = buffer.tainted()[span].view(f"u{size}" if size <= 8 else "V16")
        return cls(data, taints, offset // size, tuple(shape), dense_strides(shape))

    @classmethod
    def new(cls, element: str, shape: Sequence[int]) -> "Memory":
        return cls.of(Resource(Buffer(math.prod(shape) * element_size(element))), element, shape)

    @classmethod
    def holding(cls, value: Tensor, element: str) -> "Memory":
        memory = cls.new(element, value.shape)
        memory.value = value
        return memory

    def positions(self, indices: Sequence[Any]) -> Array:
        at = self.offset
        for index, stride in zip(indices, self.strides, strict=True):
            at = at + index * stride
        return np.asarray(at)

    def read(self, at: Array) -> Tensor:
        """What lies outside the buffer is undefined."""
        if not self.data.size:
            return Tensor(np.zeros(at.shape, self.data.dtype), UNDEFINED)
        inside = at.clip(0, self.data.size - 1)
        is_undefined = (self.taints[inside] != np.zeros((), self.taints.dtype)) | (inside != at)
        radius = np.where(is_undefined, UNDEFINED, 0.0) if is_undefined.any() else None
        return Tensor(self.data[inside], radius)

    def write(self, at: Array, value: Tensor) -> None:
        if at.size and not 0 <= at.min() <= at.max() < self.data.size:
            raise Undefined(f"{monitor.operation} writes out of bounds.")
        self.data[at] = value.data.astype(self.data.dtype)
        taints = np.isnan(value.reach)[..., None] * np.full(self.data.itemsize, UNWRITTEN, np.uint8)
        self.taints[at] = taints.view(self.taints.dtype)[..., 0]

    @property
    def value(self) -> Tensor:
        monitor.charge(math.prod(self.shape))
        return self.read(self._all())

    @value.setter
    def value(self, value: Tensor) -> None:
        self.write(self._all(), value.reshape(self.shape))

    def _all(self) -> Array:
        return self.positions(np.indices(self.shape, sparse=True))


class Bound(NamedTuple):
    """A binding of one call of a dispatch. `views` gathers the call's tensors, to find overlaps."""

    resource: Resource
    views: list[tuple[Buffer, range, bool]]

    def view(self, type: Type, offset: int, shape: Sequence[int]) -> Memory:
        memory = Memory.of(self.resource, type.element, shape, offset)
        if type.kind == "binding":
            buffer, start = self.resource.buffer, self.resource.offset + offset
            own = range(start, start + math.prod(shape) * memory.data.itemsize)
            is_read_only = "<readonly:" in type.text
            for other, span, other_is_read_only in self.views:
                meets = other is buffer and max(own.start, span.start) < min(own.stop, span.stop)
                if meets and is_read_only != other_is_read_only:
                    raise Unsupported("a dispatch writes over its own operand, in an open order.")
            self.views.append((buffer, own, is_read_only))
        return memory
