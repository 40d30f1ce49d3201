"""Operations that make tensors and move their elements: `tensor`, `flow.tensor` and encodings."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import complex_, elements
from halo_core._interpreter.errors import Undefined
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.tensor import (
    UNBOUNDED,
    Tensor,
    concatenate,
    join,
    take,
    undefined,
    updated,
)
from halo_core._ir import Op, Type
from halo_core._ir.types import DYNAMIC, filled

Values = Sequence[Tensor]
Static = Sequence[int]

_PARTS = {("cf64", "f32"), ("cf128", "f64")}  # Each complex type, with that of its parts.


def mixed(static: Static, dynamic: Values) -> tuple[int, ...]:
    return filled(static, iter(dynamic))


def coordinates(shape: Sequence[int]) -> list[Tensor]:
    return [Tensor(axis) for axis in np.indices(shape, sparse=True)]


def window(shape: Static, dynamic: Sequence[Values], **static: Static) -> tuple[slice, ...]:
    """Return the slices that an operation's offsets, sizes and strides select."""
    names = ("static_offsets", "static_sizes", "static_strides")
    lists = [mixed(static[name], values) for name, values in zip(names, dynamic, strict=True)]
    return _slices(shape, *lists)


def _slices(shape: Static, offsets: Static, sizes: Static, strides: Static) -> tuple[slice, ...]:
    slices = []
    for whole, start, size, step in zip(shape, offsets, sizes, strides, strict=True):
        last = start + (size - 1) * step
        if size and not (size > 0 and 0 <= start < whole and 0 <= last < whole):
            raise Undefined(
                f"{monitor.operation} goes out of bounds: a slice of {list(sizes)} at "
                f"{list(offsets)} leaves a tensor of {list(shape)}."
            )
        stop = last + (1 if step > 0 else -1)
        slices.append(slice(start, stop if stop >= 0 else None, step) if size else slice(0))
    return tuple(slices)


def kept_axes(shape: Static, type: Type) -> list[int]:
    """Return a slice's axes, less those of size 1 that its type does not have."""
    kept, wanted = list[int](), type.shape
    for axis, size in enumerate(shape):
        has_spare = len(shape) - axis > len(wanted) - len(kept)
        if not (has_spare and size == 1 and wanted[len(kept) : len(kept) + 1] != (1,)):
            kept.append(axis)
    return kept


def rank_reduced(value: Tensor, op: Op) -> Tensor:
    kept = kept_axes(op.attributes["static_sizes"], op.types[0])
    return value.reshape([value.shape[axis] for axis in kept])


def inserted(target: Tensor, key: tuple[slice, ...], update: Tensor) -> Tensor:
    update = update.reshape(target.data[key].shape)
    if update.shape == target.shape and all(part.step == 1 for part in key):
        return update
    return updated(target, key, update)


@operator("tensor.empty", "flow.tensor.empty", "flow.tensor.alloca")
def empty(frame: Frame, op: Op, *sizes: Tensor) -> Tensor:
    return undefined(op.types[0].sizes(iter(sizes)), op.element)


@operator("tensor.splat", "flow.tensor.splat")
def splat(frame: Frame, op: Op, value: Tensor, *sizes: Tensor) -> Tensor:
    return value.broadcast(op.types[0].sizes(iter(sizes)))


@operator("tensor.cast")
def cast(frame: Frame, op: Op, value: Tensor) -> Tensor:
    pairs = zip(op.types[0].shape, value.shape, strict=False)
    if any(wanted not in (size, DYNAMIC) for wanted, size in pairs):
        raise Undefined(f"tensor.cast takes a tensor of {list(value.shape)} for {op.types[0]}.")
    return value


def _reshaped(value: Tensor, shape: Sequence[int]) -> Tensor:
    if math.prod(shape) != value.data.size:
        sizes = f"{list(value.shape)} the shape {list(shape)}"
        raise Undefined(f"{monitor.operation} gives a tensor of {sizes}.")
    return value.reshape(shape)


@operator("flow.tensor.clone", "flow.tensor.tie_shape", "flow.dispatch.tie_shape")
@operator("iree_tensor_ext.compute_barrier.start", "iree_tensor_ext.compute_barrier.end")
@operator("iree_tensor_ext.dispatch.workload.ordinal", "flow.dispatch.workload.ordinal")
@operator("flow.tensor.transfer", "flow.tensor.barrier", "flow.tensor.encode")
@operator("iree_encoding.set_encoding", "iree_encoding.unset_encoding")
def same(frame: Frame, op: Op, value: Any, *_: Any, ordinal: Any = 0, target: Any = None) -> Any:
    return value


@operator("tensor.dim")
def dim(frame: Frame, op: Op, value: Tensor, axis: Tensor) -> Tensor:
    return Tensor(value.shape[int(axis)])


@operator("tensor.rank")
def rank(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return Tensor(len(value.shape))


@operator("tensor.collapse_shape")
def collapse(frame: Frame, op: Op, value: Tensor, *, reassociation: Sequence[Static]) -> Tensor:
    return value.reshape([math.prod(value.shape[a] for a in group) for group in reassociation])


@operator("tensor.expand_shape")
def expand(
    frame: Frame,
    op: Op,
    value: Tensor,
    *sizes: Tensor,
    reassociation: Any,
    static_output_shape: Any,
) -> Tensor:
    return _reshaped(value, mixed(static_output_shape, sizes))


@operator("tensor.reshape")
def reshape(frame: Frame, op: Op, value: Tensor, shape: Tensor) -> Tensor:
    return _reshaped(value, [int(shape[axis]) for axis in range(shape.data.size)])


@operator("flow.tensor.reshape", "flow.tensor.bitcast", "iree_tensor_ext.bitcast")
def reinterpret(frame: Frame, op: Op, source: Values, _: Values, sizes: Values) -> Tensor:
    shape, element = op.types[0].sizes(iter(sizes)), op.operand_types[0].element
    if element == op.element:
        return _reshaped(source[0], shape)
    if (element, op.element) in _PARTS:
        return _parts(source[0].wide()).reshape(shape)
    if (op.element, element) in _PARTS:
        pairs = source[0].reshape((-1, 2))
        return complex_.create(frame, op, pairs[:, 0], pairs[:, 1]).reshape(shape)
    data = elements.from_bytes(elements.to_bytes(source[0].data, element), shape, op.element)
    return Tensor(data, None if source[0].radius is None else UNBOUNDED)


def _parts(value: Tensor) -> Tensor:
    """Return complex numbers as pairs of floats, along a new last axis."""
    data, *samples = (np.stack([a.real, a.imag], -1) for a in (value.data, *value.samples))
    return Tensor(data, None if value.radius is None else value.radius[..., None], samples)


@operator("tensor.extract")
def extract(frame: Frame, op: Op, source: Tensor, *indices: Tensor) -> Tensor:
    return take(source, indices) if indices else source


@operator("flow.tensor.load")
def load(frame: Frame, op: Op, source: Values, _: Values, indices: Values) -> Tensor:
    return extract(frame, op, source[0], *indices)


@operator("tensor.insert")
def insert(frame: Frame, op: Op, value: Tensor, target: Tensor, *indices: Tensor) -> Tensor:
    ones = [1] * len(indices)
    return inserted(target, _slices(target.shape, [*map(int, indices)], ones, ones), value)


@operator("flow.tensor.store")
def store(frame: Frame, op: Op, value: Values, target: Values, _: Values, at: Values) -> Tensor:
    return insert(frame, op, value[0], target[0], *at)


@operator("tensor.from_elements")
def from_elements(frame: Frame, op: Op, *elements: Tensor) -> Tensor:
    return join(lambda *arrays: np.array(arrays).reshape(op.types[0].shape), *elements)


@operator("tensor.extract_slice")
def extract_slice(
    frame: Frame,
    op: Op,
    source: Values,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> Tensor:
    return rank_reduced(source[0][window(source[0].shape, dynamic, **op.attributes)], op)


@operator("tensor.insert_slice")
def insert_slice(
    frame: Frame,
    op: Op,
    source: Values,
    target: Values,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> Tensor:
    return inserted(target[0], window(target[0].shape, dynamic, **op.attributes), source[0])


@operator("flow.tensor.slice")
def slice_(frame: Frame, op: Op, source: Values, *lists: Values) -> Tensor:
    starts, sizes = ([*map(int, values)] for values in lists[1:3])
    return source[0][_slices(source[0].shape, starts, sizes, [1] * len(sizes))]


@operator("flow.tensor.update")
def update(
    frame: Frame, op: Op, target: Values, _: Values, starts: Values, source: Values, sizes: Values
) -> Tensor:
    key = _slices(target[0].shape, [*map(int, starts)], source[0].shape, [1] * len(starts))
    return inserted(target[0], key, source[0])


@operator("tensor.concat")
def concat(frame: Frame, op: Op, *parts: Tensor, dim: int) -> Tensor:
    return concatenate(parts, dim)


def _generated(frame: Frame, op: Op, shape: tuple[int, ...]) -> Tensor:
    points = coordinates(shape)
    value: Tensor = frame.inside(op, points).run(op.regions[0], points)[0]
    return value.broadcast(shape)


@operator("tensor.generate")
def generate(frame: Frame, op: Op, *sizes: Tensor) -> Tensor:
    return _generated(frame, op, op.types[0].sizes(iter(sizes)))


@operator("tensor.pad")
def pad(
    frame: Frame,
    op: Op,
    source: Values,
    low: Values,
    high: Values,
    *,
    static_low: Static,
    static_high: Static,
) -> Tensor:
    before, inner = mixed(static_low, low), source[0].shape
    shape = tuple(map(sum, zip(before, inner, mixed(static_high, high), strict=True)))
    key = _slices(shape, before, inner, [1] * len(shape))
    return inserted(_generated(frame, op, shape), key, source[0])
