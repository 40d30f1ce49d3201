"""The `vector` dialect's loads and stores, in a buffer or in a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter.arith import choose
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Undefined
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.shapes import Values
from halo_core._interpreter.stages.memory import Memory
from halo_core._interpreter.stages.vectors import mask_of
from halo_core._interpreter.tensor import Tensor, outside, take, updated
from halo_core._ir import AffineMap, Dim, Op
from halo_core._ir.affine import identity

Whole = Tensor | Memory


def _points(starts: Values, map: AffineMap, shape: Sequence[int]) -> list[Array]:
    """Return the coordinates, in what is read or written, of each element of a vector."""
    at = [np.asarray(int(start)) for start in starts]
    for expr, lanes in zip(map, np.indices(shape, sparse=True), strict=True):
        if isinstance(expr, Dim):
            at[expr.position] = at[expr.position] + lanes
    return at


def _chosen(frame: Frame, op: Op, whole: Whole, at: Sequence[Array], masks: Values) -> Any:
    """Return which elements a transfer touches, or None for all."""
    map, chosen = op.attributes["permutation_map"], None
    axes = [expr.position if isinstance(expr, Dim) else None for expr in map]
    if mask := masks[0] if masks else mask_of(frame):
        # A mask's axes are in the order of the memory's, and none is for a broadcast.
        used = [axis for axis in axes if axis is not None]
        chosen = mask.data.transpose(np.argsort(np.argsort(used)) if used else None) != 0
        sizes = iter(chosen.shape)
        chosen = chosen.reshape([1 if axis is None else next(sizes) for axis in axes])
    for axis, is_in_bounds in zip(axes, op.attributes["in_bounds"], strict=True):
        if axis is not None and not is_in_bounds:
            inside = (at[axis] >= 0) & (at[axis] < whole.shape[axis])
            chosen = inside if chosen is None else chosen & inside
    return chosen


def _read(whole: Whole, at: Sequence[Array]) -> Tensor:
    if isinstance(whole, Memory):
        return whole.read(whole.positions(at))
    return take(whole, [*map(Tensor, at)]) if at else whole


def _write(whole: Whole, at: Sequence[Array], value: Tensor, chosen: Any) -> Tensor | None:
    chosen = np.broadcast_to(True if chosen is None else chosen, value.shape)
    if isinstance(whole, Memory):
        whole.write(np.broadcast_to(whole.positions(at), value.shape)[chosen], value[chosen])
        return None
    if not at:
        return value.reshape(()) if chosen.all() else whole
    at = [np.broadcast_to(axis, value.shape)[chosen] for axis in at]
    if outside("writes", at, whole.shape).any():
        raise Undefined("vector.transfer_write writes out of bounds.")
    return updated(whole, tuple(at), value[chosen])


@operator("vector.transfer_read")
def transfer_read(
    frame: Frame,
    op: Op,
    source: Sequence[Whole],
    starts: Values,
    padding: Values,
    masks: Values,
    *,
    permutation_map: AffineMap,
    in_bounds: Any,
) -> Tensor:
    at = _points(starts, permutation_map, op.types[0].shape)
    value, chosen = _read(source[0], at), _chosen(frame, op, source[0], at, masks)
    value = value if chosen is None else choose(Tensor(chosen), value, padding[0])
    return value.broadcast(op.types[0].shape)


@operator("vector.transfer_write")
def transfer_write(
    frame: Frame,
    op: Op,
    value: Values,
    target: Sequence[Whole],
    starts: Values,
    masks: Values,
    *,
    permutation_map: AffineMap,
    in_bounds: Any,
) -> Tensor | None:
    at = _points(starts, permutation_map, value[0].shape)
    return _write(target[0], at, value[0], _chosen(frame, op, target[0], at, masks))


def _run(starts: Values, shape: Sequence[int]) -> list[Array]:
    if len(shape) > len(starts):  # One element, of a memref of no axes.
        return []
    return _points(starts, identity(len(starts))[len(starts) - len(shape) :], shape)


@operator("vector.load")
def load(frame: Frame, op: Op, memory: Memory, *starts: Tensor) -> Tensor:
    return _read(memory, _run(starts, op.types[0].shape)).broadcast(op.types[0].shape)


@operator("vector.maskedload")
def masked_load(frame: Frame, op: Op, memory: Memory, *operands: Tensor) -> Tensor:
    *starts, mask, other = operands
    return choose(mask, load(frame, op, memory, *starts), other)


@operator("vector.store")
def store(frame: Frame, op: Op, value: Tensor, memory: Memory, *starts: Tensor) -> None:
    _write(memory, _run(starts, value.shape), value, None)


@operator("vector.maskedstore")
def masked_store(frame: Frame, op: Op, memory: Memory, *operands: Tensor) -> None:
    *starts, mask, value = operands
    _write(memory, _run(starts, value.shape), value, mask.data != 0)


@operator("vector.gather")
def gather(frame: Frame, op: Op, whole: Whole, *operands: Tensor) -> Tensor:
    """Its offsets count elements, across the axes."""
    *starts, offsets, mask, other = operands
    memory = whole if isinstance(whole, Memory) else Memory.holding(whole, op.element)
    value = memory.read(memory.positions([*map(int, starts)]) + offsets.wide().data)
    for each in filter(None, [mask, mask_of(frame)]):
        value = choose(each, value, other)
    return value
