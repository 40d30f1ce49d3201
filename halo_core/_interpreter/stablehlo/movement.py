"""StableHLO's operations that make tensors, or move their elements by a fixed rule."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Undefined
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.shapes import Static
from halo_core._interpreter.stablehlo.elementwise import converted, number
from halo_core._interpreter.tensor import Tensor, concatenate, updated
from halo_core._ir import Op


def _sizes(value: Tensor) -> tuple[int, ...]:
    return tuple(int(value[n]) for n in range(value.data.size))


def _shape(op: Op, dynamic: Sequence[Tensor]) -> tuple[int, ...]:
    return _sizes(dynamic[0]) if dynamic else op.types[0].shape


@operator("stablehlo.constant")
def constant(frame: Frame, op: Op, *, value: Any) -> Tensor:
    return frame.module.constant(value, op.element)


@operator("stablehlo.iota", "stablehlo.dynamic_iota")
def iota(frame: Frame, op: Op, *dynamic: Tensor, iota_dimension: int) -> Tensor:
    shape = _shape(op, dynamic)
    counted = Tensor(np.indices(shape, sparse=True)[iota_dimension])
    return converted(frame, counted, "i64", op.element).broadcast(shape)


@operator("stablehlo.get_dimension_size")
def dimension_size(frame: Frame, op: Op, value: Tensor, *, dimension: int) -> Tensor:
    return Tensor(value.shape[dimension])


@operator("stablehlo.reshape", "stablehlo.dynamic_reshape")
def reshape(frame: Frame, op: Op, value: Tensor, *dynamic: Tensor) -> Tensor:
    return value.reshape(_shape(op, dynamic))


@operator("stablehlo.broadcast")
def broadcast(frame: Frame, op: Op, value: Tensor, *, broadcast_sizes: Static) -> Tensor:
    return value.broadcast((*broadcast_sizes, *value.shape))


@operator("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
def broadcast_in_dim(
    frame: Frame,
    op: Op,
    value: Tensor,
    *dynamic: Tensor,
    broadcast_dimensions: Static,
    known_expanding_dimensions: Static = (),
    known_nonexpanding_dimensions: Static = (),
) -> Tensor:
    shape, own = _shape(op, dynamic), dict(zip(broadcast_dimensions, value.shape, strict=True))
    ordered = value.transpose(np.argsort(broadcast_dimensions).tolist())
    return ordered.reshape([own.get(axis, 1) for axis in range(len(shape))]).broadcast(shape)


@operator("stablehlo.transpose")
def transpose(frame: Frame, op: Op, value: Tensor, *, permutation: Static) -> Tensor:
    return value.transpose(permutation)


@operator("stablehlo.reverse")
def reverse(frame: Frame, op: Op, value: Tensor, *, dimensions: Static) -> Tensor:
    return value.permute(lambda array: np.flip(array, tuple(dimensions)))


@operator("stablehlo.concatenate")
def concatenate_(frame: Frame, op: Op, *parts: Tensor, dimension: int) -> Tensor:
    return concatenate(parts, dimension)


@operator("stablehlo.slice")
def slice_(
    frame: Frame,
    op: Op,
    value: Tensor,
    *,
    start_indices: Static,
    limit_indices: Static,
    strides: Static,
) -> Tensor:
    return value[tuple(map(slice, start_indices, limit_indices, strides))]


@operator("stablehlo.real_dynamic_slice")
def real_dynamic_slice(frame: Frame, op: Op, value: Tensor, *lists: Tensor) -> Tensor:
    starts, limits, strides = map(_sizes, lists)
    if not all(0 <= a <= b <= n for a, b, n in zip(starts, limits, value.shape, strict=True)):
        raise Undefined(f"{op.name} goes out of bounds, in a tensor of {list(value.shape)}.")
    return value[tuple(map(slice, starts, limits, strides))]


def clamped(start: Tensor, element: str, high: int) -> Array:
    """Return starting indices, moved so that their windows lie inside the tensor."""
    monitor.is_in_doubt |= start.radius is not None
    return np.asarray(np.clip(number(start, element), 0, high)).astype(np.int64)


def _window(op: Op, whole: Tensor, starts: Sequence[Tensor], sizes: Static) -> tuple[slice, ...]:
    element, rows = op.operand_types[-1].element, zip(starts, sizes, whole.shape, strict=True)
    return tuple(slice(at := int(clamped(s, element, n - size)), at + size) for s, size, n in rows)


@operator("stablehlo.dynamic_slice")
def dynamic_slice(
    frame: Frame, op: Op, value: Tensor, *starts: Tensor, slice_sizes: Static
) -> Tensor:
    return value[_window(op, value, starts, slice_sizes)]


@operator("stablehlo.dynamic_update_slice")
def dynamic_update_slice(
    frame: Frame, op: Op, value: Tensor, update: Tensor, *starts: Tensor
) -> Tensor:
    return updated(value, _window(op, value, starts, update.shape), update)


def padded(value: Tensor, filler: Tensor, low: Static, high: Static, interior: Static) -> Tensor:
    """Return a tensor with `filler` between and around its elements. Negative edges cut it."""
    if not any([*low, *high, *interior]):
        return value
    shape, filled, kept = [], [], []
    for size, before, after, gap in zip(value.shape, low, high, interior, strict=True):
        start, length = max(before, 0), size + max(size - 1, 0) * gap
        shape.append(start + length + max(after, 0))
        filled.append(slice(start, start + length, gap + 1))
        kept.append(slice(start - before, max(start + length + after, 0)))
    return updated(filler.broadcast(tuple(shape)), tuple(filled), value)[tuple(kept)]


@operator("stablehlo.pad")
def pad(
    frame: Frame,
    op: Op,
    value: Tensor,
    filler: Tensor,
    *,
    edge_padding_low: Static,
    edge_padding_high: Static,
    interior_padding: Static,
) -> Tensor:
    return padded(value, filler, edge_padding_low, edge_padding_high, interior_padding)


@operator("stablehlo.dynamic_pad")
def dynamic_pad(frame: Frame, op: Op, value: Tensor, filler: Tensor, *lists: Tensor) -> Tensor:
    return padded(value, filler, *map(_sizes, lists))
