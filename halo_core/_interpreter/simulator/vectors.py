"""The `vector` dialect's operations on registers."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.simulator.scalars import combined, fitted
from halo_core._interpreter.simulator.threads import Spread, Tainted, Threads, instruction
from halo_core._ir import DYNAMIC, Op, Opaque

MOVES, FIRST = Spread.MOVES, Spread.FIRST
Static = Sequence[int]


def _alike(*values: Array) -> list[Array]:
    """Return some values with one number of rows."""
    rows = max(map(len, values))
    return [v if len(v) == rows else np.broadcast_to(v, (rows, *v.shape[1:])) for v in values]


@instruction(MOVES, "vector.broadcast", "vector.splat")
def broadcast(threads: Threads, op: Op, value: Array) -> Array:
    shape = op.types[0].shape
    padded = value.reshape(len(value), *[1] * (len(shape) + 1 - value.ndim), *value.shape[1:])
    return np.broadcast_to(padded, (len(value), *shape))


@instruction(MOVES, "vector.shape_cast")
def shape_cast(threads: Threads, op: Op, value: Array) -> Array:
    return value.reshape(len(value), *op.types[0].shape)


@instruction(MOVES, "vector.transpose")
def transpose(threads: Threads, op: Op, value: Array, *, permutation: Static) -> Array:
    return value.transpose(0, *(axis + 1 for axis in permutation))


@instruction(MOVES, "vector.to_elements")
def to_elements(threads: Threads, op: Op, value: Array) -> list[Array]:
    return list(value.reshape(len(value), -1).T)


@instruction(MOVES, "vector.from_elements")
def from_elements(threads: Threads, op: Op, *values: Array) -> Array:
    return np.stack(_alike(*values), 1).reshape(-1, *op.types[0].shape)


@instruction(MOVES, "vector.shuffle")
def shuffle(threads: Threads, op: Op, first: Array, second: Array, *, mask: Static) -> Array:
    return np.concatenate(_alike(first, second), 1).take(mask, 1)


@instruction(MOVES, "vector.interleave")
def interleave(threads: Threads, op: Op, first: Array, second: Array) -> Array:
    return np.stack(_alike(first, second), -1).reshape(-1, *op.types[0].shape)


@instruction(MOVES, "vector.deinterleave")
def deinterleave(threads: Threads, op: Op, value: Array) -> list[Array]:
    return [value[..., ::2], value[..., 1::2]]


def _position(threads: Threads, static: Static, dynamic: Sequence[Array], shape: Static) -> Any:
    """A thread that is not running may have any index, so each is clipped."""
    rest = iter(dynamic)
    pairs = zip(static, shape, strict=False)
    indices = (next(rest).clip(0, size - 1) if at == DYNAMIC else at for at, size in pairs)
    return (threads.numbers if dynamic else slice(None), *indices)


@instruction(FIRST, "vector.extract")
def extract(
    threads: Threads, op: Op, value: Array, *dynamic: Array, static_position: Static
) -> Any:
    key = _position(threads, static_position, dynamic, value.shape[1:])
    return (threads.each(value) if dynamic else value)[key]


def _inserted(threads: Threads, op: Op, key: Any, part: Array, whole: Array) -> Tainted:
    def insert(part: Array, whole: Array) -> Array:
        whole = (
            _alike(whole, part)[0] if isinstance(key[0], slice) else threads.each(whole)
        ).copy()
        whole[key] = part
        return whole

    if threads.taints.keys().isdisjoint(op.operands[:2]):
        return Tainted(insert(part, whole), None)
    taints = (
        threads.taints.get(v, np.zeros((1, *v.type.shape), np.uint8)) for v in op.operands[:2]
    )
    return Tainted(insert(part, whole), insert(*taints))


@instruction(Spread.OWN, "vector.insert")
def insert(
    threads: Threads, op: Op, part: Array, whole: Array, *dynamic: Array, static_position: Static
) -> Tainted:
    key = _position(threads, static_position, dynamic, whole.shape[1:])
    return _inserted(threads, op, key, part, whole)


@instruction(MOVES, "vector.extract_strided_slice")
def extract_slice(
    threads: Threads, op: Op, value: Array, *, offsets: Static, sizes: Static, strides: Static
) -> Any:
    key: Any = (slice(None), *(slice(at, at + n) for at, n in zip(offsets, sizes, strict=True)))
    return value[key]


@instruction(Spread.OWN, "vector.insert_strided_slice")
def insert_slice(
    threads: Threads, op: Op, part: Array, whole: Array, *, offsets: Static, strides: Static
) -> Tainted:
    outer = len(offsets) - len(strides)
    inner = (slice(at, at + n) for at, n in zip(offsets[outer:], part.shape[1:], strict=True))
    return _inserted(threads, op, (slice(None), *offsets[:outer], *inner), part, whole)


@instruction(Spread.EACH, "vector.step")
def step(threads: Threads, op: Op) -> Array:
    return fitted(np.arange(op.types[0].shape[0])[None], op.element)


@instruction(Spread.OWN, "vector.create_mask", "vector.constant_mask")
def mask(threads: Threads, op: Op, *sizes: Array, mask_dim_sizes: Static = ()) -> Any:
    for operand in op.operands:
        threads.require_defined(operand, "a mask")
    shape, limits = op.types[0].shape, sizes or [np.array([size]) for size in mask_dim_sizes]
    pairs = zip(np.indices(shape), limits, strict=True)
    inside = (axis < limit.reshape(-1, *[1] * len(shape)) for axis, limit in pairs)
    return functools.reduce(np.logical_and, inside)


@instruction(Spread.OWN, "vector.reduction")
def reduction(threads: Threads, op: Op, value: Array, *start: Array, kind: Opaque) -> Tainted:
    name = kind.case
    if name in ("add", "mul", "and", "or", "xor"):
        name += "i" if elements.is_integer(op.element) else "f"
    total = functools.reduce(functools.partial(combined, name, op.element), [*start, *value.T])
    known = [threads.taints[operand] for operand in op.operands if operand in threads.taints]
    taints = (taint.reshape(len(taint), -1).max(1) for taint in known)
    return Tainted(total, functools.reduce(np.maximum, taints) if known else None)
