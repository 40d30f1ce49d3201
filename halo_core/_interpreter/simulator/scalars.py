"""`arith`, `math` and `affine` in a kernel, in its own types, and the numbers of its threads."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import arith, complex_, constants, elements, math_
from halo_core._interpreter.elements import Array, bits, dtype
from halo_core._interpreter.simulator.threads import Spread, Tainted, Threads, by_row, instruction
from halo_core._ir import AffineMap, Op, Opaque
from halo_core._ir.affine import value_at
from halo_core._values.simulations import Hazard

EACH = Spread.EACH
_NATIVE = (8, 16, 32, 64)


def fitted(array: Any, element: str) -> Array:
    """Return the values in an element type. An integer keeps its low bits."""
    if elements.is_integer(element) and bits(element) not in _NATIVE:
        array = elements.wrapped(np.asarray(array).astype(np.int64), bits(element))
    return np.asarray(array).astype(dtype(element), copy=False)


def _signed(array: Array, element: str) -> Array:
    return -array.astype(np.int8) if array.dtype.kind == "b" else array


def _unsigned(array: Array, element: str) -> Array:
    if (width := bits(element)) in _NATIVE:
        return array.view(f"u{array.itemsize}")
    return elements.unsigned(array, width)


def _computable(array: Array) -> Array:
    """Return narrow floats as f32, in which one operation and its rounding come out the same."""
    return array.astype(np.float32) if array.itemsize < 4 else array


@instruction(EACH, "arith.constant")
def constant(threads: Threads | None, op: Op, *, value: Any) -> Array:
    if isinstance(value, int):
        return fitted(np.array([value % 2**64], np.uint64), op.element)
    return constants.array(value)[None]


@instruction(EACH, "complex.constant")
def complex_constant(threads: Threads, op: Op, *, value: Sequence[Any]) -> Array:
    return fitted([complex(*(float(constants.array(part)) for part in value))], op.element)


@instruction(Spread.OWN, "ub.poison")
def poison(threads: Threads, op: Op, *, value: Any = None) -> Tainted:
    name, shape = threads.launch.name, (1, *op.types[0].shape)
    taint = threads.log.origins.taint(op.name + name, lambda: Hazard(name, f"a {op.name}"))
    return Tainted(np.zeros(shape, dtype(op.element)), np.full(shape, taint, np.uint8))


@instruction(Spread.MOVES, "util.assume.int")
def assume(threads: Threads, op: Op, *values: Array, assumptions: Any) -> list[Array]:
    return list(values)


def combined(name: str, element: str, *operands: Array) -> Array:
    """Return the result of the `arith` operation of a name, such as `addf`."""
    if name in arith.FLOAT:
        return fitted(arith.FLOAT[name][0](*map(_computable, operands)), element)
    function, _, reading = arith.INTEGER[name]
    if element == "i1" and name in ("andi", "ori", "xori"):
        return np.asarray(function(*operands))
    read = _unsigned if reading is elements.unsigned else _signed
    return fitted(function(read(operands[0], element), read(operands[1], element)), element)


@instruction(EACH, *(f"arith.{name}" for name in (*arith.INTEGER, *arith.FLOAT)))
def arithmetic(threads: Threads, op: Op, *operands: Array) -> Array:
    return combined(op.name[6:], op.element, *operands)


@instruction(EACH, "arith.mulsi_extended", "arith.mului_extended")
def multiply_extended(threads: Threads, op: Op, left: Array, right: Array) -> list[Array]:
    return [fitted(arith.product_half(op, half, left, right), op.element) for half in (0, 1)]


@instruction(EACH, *(f"complex.{name}" for name in complex_.FUNCTIONS))
def complex_function(threads: Threads, op: Op, *operands: Array) -> Array:
    return fitted(complex_.FUNCTIONS[op.name[8:]](*operands), op.element)


@instruction(EACH, "arith.cmpi")
def cmpi(threads: Threads, op: Op, left: Array, right: Array, *, predicate: int) -> Any:
    order, is_unsigned = arith.integer_order(predicate)
    read, element = _unsigned if is_unsigned else _signed, op.operands[0].type.element
    return order(read(left, element), read(right, element))


@instruction(EACH, "arith.cmpf")
def cmpf(threads: Threads, op: Op, left: Array, right: Array, *, predicate: int) -> Any:
    return arith.float_order(predicate, _computable(left), _computable(right))


@instruction(Spread.OWN, "arith.select")
def select(threads: Threads, op: Op, condition: Array, first: Any, second: Any) -> Any:
    if not isinstance(first, np.ndarray):
        return first.merged(second, threads.each(condition))
    condition = by_row(condition, first)
    value = np.where(condition, first, second)
    if threads.taints.keys().isdisjoint(op.operands):
        return value
    clean = np.zeros((1, *op.types[0].shape), np.uint8)
    own, *sides = (threads.taints.get(operand, clean) for operand in op.operands)
    return Tainted(value, np.maximum(by_row(own, first), np.where(condition, *sides)))


@instruction(EACH, "arith.extsi", "arith.trunci", "arith.index_cast", "arith.sitofp")
@instruction(EACH, "arith.extui", "arith.index_castui", "arith.uitofp")
def from_integer(threads: Threads, op: Op, value: Array) -> Array:
    read = _unsigned if op.name.endswith(("ui", "uitofp")) else _signed
    number = read(value, op.operands[0].type.element)
    return fitted(number.astype(np.float64) if op.name.endswith("fp") else number, op.element)


@instruction(EACH, "arith.extf", "arith.truncf")
def resize(threads: Threads, op: Op, value: Array) -> Array:
    return fitted(_computable(value), op.element)


@instruction(EACH, "arith.fptosi", "arith.fptoui")
def to_integer(threads: Threads, op: Op, value: Array) -> Array:
    """The vendors' conversions saturate, and give 0 for NaN."""
    width, number = bits(op.element), np.nan_to_num(np.trunc(value.astype(np.float64)))
    low = 0.0 if op.name.endswith("ui") else -(2.0 ** (width - 1))
    number = number.clip(low, np.floor(np.nextafter(low + 2.0**width, 0)))
    return fitted(number.astype(np.int64 if low else np.uint64), op.element)


@instruction(Spread.OWN, "arith.bitcast", "vector.bitcast", "complex.bitcast")
def bitcast(threads: Threads, op: Op, value: Array) -> Tainted:
    source, shape = op.operands[0].type.element, (len(value), *op.types[0].shape)
    if min(bits(source), bits(op.element)) >= 8:
        cast = np.ascontiguousarray(value).view(dtype(op.element)).reshape(shape)
    else:
        digits = elements.unsigned(value.view(f"u{value.itemsize}"), bits(source))[..., None]
        digits = (digits >> np.arange(bits(source), dtype=np.uint64) & 1).reshape(*shape, -1)
        number = (digits << np.arange(bits(op.element), dtype=np.uint64)).sum(-1)
        cast = fitted(number, f"i{bits(op.element)}").view(dtype(op.element))
    if (taint := threads.taints.get(op.operands[0])) is not None:
        by_bit = np.repeat(taint.reshape(len(taint), -1), bits(source), 1)
        taint = by_bit.reshape(len(taint), *op.types[0].shape, -1).max(-1)
    return Tainted(cast, taint)


@instruction(EACH, *(f"math.{name}" for name in math_.FUNCTIONS))
def function(threads: Threads, op: Op, *operands: Array) -> Array:
    return fitted(math_.FUNCTIONS[op.name[5:]](*map(_computable, operands)), op.element)


@instruction(EACH, "math.fma", "vector.fma")
def fma(threads: Threads, op: Op, left: Array, right: Array, addend: Array) -> Array:
    wide = np.float32 if left.itemsize < 4 else np.float64
    return fitted(left.astype(wide) * right.astype(wide) + addend.astype(wide), op.element)


@instruction(EACH, "math.absi")
def absi(threads: Threads, op: Op, value: Array) -> Array:
    return np.asarray(np.abs(value))


@instruction(EACH, "math.ctlz", "math.cttz", "math.ctpop")
def count_bits(threads: Threads, op: Op, value: Array) -> Array:
    return fitted(math_.counted_bits(op, value), op.element)


@instruction(EACH, "affine.apply", "affine.min", "affine.max")
def affine(threads: Threads, op: Op, *operands: Array, map: AffineMap) -> Array:
    pick = np.maximum if op.name.endswith("max") else np.minimum
    return np.atleast_1d(functools.reduce(pick, (value_at(expr, operands) for expr in map)))


def _along(number: Array, sizes: Sequence[int], dimension: int | Opaque) -> Array:
    axis = dimension if isinstance(dimension, int) else "xyz".index(dimension.case)
    return np.asarray(number.astype(np.int64) // math.prod(sizes[:axis]) % sizes[axis])


@instruction(EACH, "gpu.thread_id")
def thread_id(threads: Threads, op: Op, *, dimension: Opaque) -> Array:
    return _along(threads.local, threads.launch.workgroup, dimension)


@instruction(EACH, "hal.interface.workgroup.id", "gpu.block_id")
def workgroup_id(threads: Threads, op: Op, *, dimension: int | Opaque) -> Array:
    return _along(threads.groups[threads.slot], threads.launch.grid, dimension)


@instruction(EACH, "hal.interface.workgroup.count", "gpu.grid_dim")
@instruction(EACH, "hal.interface.workgroup.size", "gpu.block_dim")
def extent(threads: Threads, op: Op, *, dimension: int | Opaque) -> Array:
    launch = threads.launch
    sizes = launch.grid if op.name.endswith(("count", "grid_dim")) else launch.workgroup
    return np.array(
        [sizes[dimension if isinstance(dimension, int) else "xyz".index(dimension.case)]]
    )


@instruction(EACH, "gpu.lane_id", "gpu.subgroup_id", "gpu.subgroup_size")
def wave_number(threads: Threads, op: Op) -> Array:
    wave = threads.launch.wave
    numbers = {"gpu.lane_id": threads.lane, "gpu.subgroup_id": threads.local // wave}
    return numbers.get(op.name, np.array([wave])).astype(np.int64)


@instruction(EACH, "hal.interface.constant.load")
def push_constant(threads: Threads, op: Op, *, ordinal: int, values: Any = ()) -> Array:
    return fitted(threads.launch.constants[ordinal][None], op.element)


@instruction(Spread.OWN, "amdgpu.sched_barrier", "rocdl.sched.barrier", "rocdl.s.setprio")
@instruction(Spread.OWN, "rocdl.sched.group.barrier", "rocdl.s.waitcnt", "memref.dealloc")
def hint(
    threads: Threads,
    op: Op,
    *_: Any,
    opts: Any = 0,
    mask: Any = 0,
    priority: int = 0,
    size: int = 0,
    groupId: int = 0,
    bitfield: int = 0,
) -> None:
    """These steer the order of instructions within a wave, or free what nothing reads again."""
