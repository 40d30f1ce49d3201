"""The `arith` and `affine` dialects. A scalar may be an array of many points."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements, rounding
from halo_core._interpreter.elements import Array, bits, signed, unsigned, wrapped
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.rounding import applied, erratic, linear, monotonic, rounded
from halo_core._interpreter.tensor import UNBOUNDED, UNDEFINED, Tensor, sampled, undefined
from halo_core._ir import AffineMap, Op
from halo_core._ir.affine import value_at
from halo_core._ir.types import filled


def _divide(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def _maximum(a: Array, b: Array) -> Array:
    """Return the larger, with -0 below +0, which NumPy leaves open."""
    larger = np.asarray(np.maximum(a, b))
    return larger if larger.all() else np.where((a == 0) & (b == 0), a + b, larger)


# Each operation's function, how error spreads through it, and how it reads its operands' bits.
INTEGER: dict[str, tuple[Any, Any, Any]] = {
    "addi": (np.add, linear, signed),
    "subi": (np.subtract, linear, signed),
    "muli": (np.multiply, rounding.product, signed),
    "divsi": (_divide, rounding.quotient, signed),
    "divui": (np.floor_divide, rounding.quotient, unsigned),
    "floordivsi": (np.floor_divide, rounding.quotient, signed),
    "ceildivsi": (lambda a, b: -(-a // b), rounding.quotient, signed),
    "ceildivui": (lambda a, b: a // b + (a % b != 0), rounding.quotient, unsigned),
    "remsi": (np.fmod, erratic, signed),
    "remui": (np.fmod, erratic, unsigned),
    "maxsi": (np.maximum, monotonic, signed),
    "minsi": (np.minimum, monotonic, signed),
    "maxui": (np.maximum, linear, unsigned),
    "minui": (np.minimum, linear, unsigned),
    "andi": (np.bitwise_and, erratic, signed),
    "ori": (np.bitwise_or, erratic, signed),
    "xori": (np.bitwise_xor, erratic, signed),
    "shli": (np.left_shift, erratic, unsigned),
    "shrui": (np.right_shift, erratic, unsigned),
    "shrsi": (np.right_shift, monotonic, signed),
}
# Each operation's function, how error spreads through it, and how many roundings it may make.
FLOAT: dict[str, tuple[Any, Any, int]] = {
    "addf": (np.add, linear, 1),
    "subf": (np.subtract, linear, 1),
    "mulf": (np.multiply, rounding.product, 1),
    "divf": (np.divide, rounding.quotient, 5),
    "negf": (np.negative, linear, 0),
    "maximumf": (_maximum, monotonic, 0),
    "minimumf": (lambda a, b: -_maximum(-a, -b), monotonic, 0),
    **dict.fromkeys(("maxnumf", "maximumnumf"), (np.fmax, monotonic, 0)),
    **dict.fromkeys(("minnumf", "minimumnumf"), (np.fmin, monotonic, 0)),
    "remf": (np.fmod, monotonic, 1),
}
_ORDERS = [np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal]
_SIGNED_ORDERS = [np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal]


def undefined_where(condition: Any, value: Tensor) -> Tensor:
    if not np.any(condition):
        return value
    return Tensor(value.data, np.where(condition, UNDEFINED, value.reach), value.samples)


@operator("arith.constant", "flow.tensor.constant", "util.unfoldable_constant")
@operator("flow.tensor.dynamic_constant")
def constant(frame: Frame, op: Op, *, value: Any) -> Tensor:
    return frame.module.constant(value, op.element)


@operator(*(f"arith.{name}" for name in INTEGER))
def integer(frame: Frame, op: Op, left: Tensor, right: Tensor) -> Tensor:
    name, width = op.name.partition(".")[2], bits(op.element)
    function, spread, read = INTEGER[name]

    def compute(a: Array, b: Array) -> Array:
        return wrapped(np.asarray(function(read(a, width), read(b, width))).astype(np.int64), width)

    result = applied(compute, monotonic if width == 1 else spread, left, right)
    if name.startswith("sh"):
        return undefined_where(unsigned(right.data, width) >= width, result)
    return undefined_where(right.data == 0, result) if "div" in name or "rem" in name else result


@operator(*(f"arith.{name}" for name in FLOAT))
def floating(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    function, spread, roundings = FLOAT[op.name.partition(".")[2]]
    result = applied(function, spread, *operands)
    return rounded(result, op.element, roundings) if roundings else result


def compared(function: Any, left: Tensor, right: Tensor) -> Tensor:
    """Return a comparison, with a radius of 1 where rounding could turn it."""
    left, right = left.wide(), right.wide()
    data = np.asarray(function(left.data, right.data))
    if left.radius is None and right.radius is None:
        return Tensor(data)
    reach = left.reach + right.reach
    near = (reach > 0) & (np.abs(left.data - right.data) <= reach)
    radius = np.where(np.isnan(reach), UNDEFINED, near * 1.0)
    if not radius.any():
        return Tensor(data)
    return rounding.with_jumps(Tensor(data, radius, sampled(function, [left, right])), ~data)


def float_order(predicate: int, a: Array, b: Array) -> Any:
    unordered = np.isnan(a) | np.isnan(b)
    kind = predicate % 7 if predicate < 15 else 7
    holds = _ORDERS[kind - 1](a, b) if 0 < kind < 7 else predicate in (7, 15)
    return np.where(unordered, predicate > 7, holds)


def integer_order(predicate: int) -> tuple[Any, bool]:
    """Return a predicate's comparison, and whether it reads its operands as unsigned."""
    return _SIGNED_ORDERS[predicate - 4 if predicate > 5 else predicate], predicate > 5


@operator("arith.cmpf")
def cmpf(frame: Frame, op: Op, left: Tensor, right: Tensor, *, predicate: int) -> Tensor:
    return compared(functools.partial(float_order, predicate), left, right)


@operator("arith.cmpi")
def cmpi(frame: Frame, op: Op, left: Tensor, right: Tensor, *, predicate: int) -> Tensor:
    order, is_unsigned = integer_order(predicate)
    width, read = bits(op.operand_types[0].element), unsigned if is_unsigned else signed
    return compared(lambda a, b: order(read(a, width), read(b, width)), left, right)


def choose(condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Return `first` where the condition holds. Where that is in doubt, either will do."""
    operands = [condition, first.wide(), second.wide()]
    data = np.where(*(operand.data for operand in operands))
    if all(operand.radius is None for operand in operands):
        return Tensor(data)
    _, first, second = operands
    radius = np.where(condition.data, first.reach, second.reach)
    if condition.radius is not None:
        apart = np.where(first.data == second.data, 0, np.abs(first.data - second.data))
        either = np.fmin(apart, UNBOUNDED) + np.maximum(first.reach, second.reach)
        radius = np.where(condition.radius > 0, either, radius + condition.radius)
    return Tensor(data, radius, sampled(np.where, operands)) if radius.any() else Tensor(data)


@operator("arith.select")
def select(frame: Frame, op: Op, condition: Tensor, first: Any, second: Any) -> Any:
    if frame.indices is None and condition.radius is None and not condition.shape:
        return first if int(condition) else second
    return choose(condition, first, second)


@operator("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast", "arith.index_castui")
def resize(frame: Frame, op: Op, value: Tensor) -> Tensor:
    source, target = bits(op.operand_types[0].element), bits(op.element)
    read = unsigned if op.name.endswith("ui") else signed
    return applied(lambda a: wrapped(read(a, source).astype(np.int64), target), linear, value)


@operator("arith.extf")
def extf(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return value


@operator("arith.truncf", "arith.convertf")
def truncf(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return rounded(value, op.element)


@operator("arith.scaling_extf", "arith.scaling_truncf")
def scaling(frame: Frame, op: Op, value: Tensor, scale: Tensor) -> Tensor:
    """Multiply or divide by a power of two: a scale of a wider type gives only its exponent."""
    power = rounding.stepped(lambda a: np.exp2(np.floor(np.log2(np.abs(a)))), scale)
    if op.name.endswith("extf"):
        return rounded(applied(np.multiply, rounding.product, value, power), op.element)
    ratio = applied(np.divide, rounding.quotient, value, power)
    return rounded(rounded(ratio, op.operand_types[0].element), op.element)


@operator("tosa.apply_scale")
def apply_scale(
    frame: Frame, op: Op, *operands: Tensor, rounding_mode: Any = "", double_round: bool = False
) -> Tensor:
    """Some releases lower this only in code generation."""
    rounds_twice = double_round or "DOUBLE_ROUND" in str(rounding_mode)

    def scaled(value: Array, multiplier: Array, shift: Array) -> Array:
        second = np.where(value >= 0, 1 << 30, -1 << 30) * (rounds_twice & (shift > 31))
        return wrapped(np.asarray(value * multiplier + (1 << shift - 1) + second >> shift), 32)

    return applied(scaled, monotonic, *operands)


@operator("arith.sitofp", "arith.uitofp")
def to_float(frame: Frame, op: Op, value: Tensor) -> Tensor:
    width, read = bits(op.operand_types[0].element), unsigned if ".u" in op.name else signed
    return rounded(applied(lambda a: read(a, width).astype(np.float64), linear, value), op.element)


@operator("arith.fptosi", "arith.fptoui")
def to_integer(frame: Frame, op: Op, value: Tensor) -> Tensor:
    width, whole = bits(op.element), rounding.stepped(np.trunc, value)
    low = 0.0 if op.name.endswith("ui") else -(2.0 ** (width - 1))

    def convert(a: Array) -> Array:
        return wrapped(np.where(a >= 2.0**63, a - 2.0**64, a).astype(np.int64), width)

    fits = (whole.data >= low) & (whole.data < low + 2.0**width)
    return undefined_where(~fits, applied(convert, linear, whole))


@operator("arith.bitcast", "tensor.bitcast")
def bitcast(frame: Frame, op: Op, value: Tensor) -> Tensor:
    source, target = op.operand_types[0].element, op.element
    if elements.is_integer(source) and elements.is_integer(target):
        return value

    def convert(a: Array) -> Array:
        stored = elements.from_bytes(elements.to_bytes(a, source), a.shape, target)
        return elements.widened(stored)

    return applied(convert, erratic, value)


@operator("affine.apply", "affine.min", "affine.max")
def affine(frame: Frame, op: Op, *operands: Tensor, map: AffineMap) -> Tensor:
    def compute(*point: Array) -> Any:
        values = np.broadcast_arrays(*(value_at(expr, point) for expr in map))
        return (np.max if op.name.endswith("max") else np.min)(values, axis=0)

    return applied(compute, erratic, *operands)


@operator("affine.linearize_index")
def linearize(
    frame: Frame,
    op: Op,
    indices: Sequence[Tensor],
    dynamic: Sequence[Tensor],
    *,
    static_basis: Sequence[int],
    disjoint: bool = False,
) -> Tensor:
    strides = _strides(static_basis, dynamic, len(indices))
    return applied(lambda *at: sum(map(np.multiply, at, strides)), erratic, *indices)


@operator("affine.delinearize_index")
def delinearize(
    frame: Frame, op: Op, index: Tensor, *dynamic: Tensor, static_basis: Sequence[int]
) -> list[Tensor]:
    strides = _strides(static_basis, dynamic, len(op.results))
    return [
        applied(lambda a, outer=outer, own=own: (a % outer if outer else a) // own, erratic, index)
        for outer, own in itertools.pairwise([0, *strides])
    ]


def _strides(static: Sequence[int], dynamic: Sequence[Tensor], count: int) -> list[int]:
    """Return the stride of each of `count` indices. The basis may leave out the first's size."""
    sizes = filled(static, iter(dynamic))
    return [math.prod(sizes[len(sizes) - inner :]) for inner in reversed(range(count))]


def product_half(op: Op, half: int, a: Array, b: Array) -> Array:
    """Return the low half, 0, or the high half, 1, of an extended multiplication."""
    width, read = bits(op.element), unsigned if "mului" in op.name else signed
    whole = read(a, width).astype(object) * read(b, width).astype(object)
    return wrapped(np.array(whole >> half * width & 2**64 - 1, np.uint64).view(np.int64), width)


@operator("arith.mulsi_extended", "arith.mului_extended")
def multiply_extended(frame: Frame, op: Op, left: Tensor, right: Tensor) -> list[Tensor]:
    return [applied(functools.partial(product_half, op, n), erratic, left, right) for n in (0, 1)]


@operator("ub.poison")
def poison(frame: Frame, op: Op, *, value: Any = None) -> Tensor:
    return undefined(op.types[0].shape, op.element)
