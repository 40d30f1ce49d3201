"""StableHLO's elementwise operations, each as the `arith`, `math` or `complex` one it equals."""

import functools
import operator as python
from typing import Any

import numpy as np

from halo_core._interpreter import arith, elements, rounding
from halo_core._interpreter.elements import Array, bits
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.rounding import applied, linear, monotonic
from halo_core._interpreter.tensor import UNBOUNDED, Tensor
from halo_core._ir import Op, Opaque

# Each operation's equal for floats, signed and unsigned integers, booleans and complex numbers.
_EQUALS = {
    "add": "addf addi addi ori add",
    "subtract": "subf subi subi - sub",
    "multiply": "mulf muli muli andi mul",
    "divide": "divf divsi divui - div",
    "remainder": "remf remsi remui - -",
    "maximum": "maximumf maxsi maxui ori -",
    "minimum": "minimumf minsi minui andi -",
    "power": "powf ipowi - - pow",
    "abs": "absf absi - - abs",
    "negate": "negf - - - neg",
    **{name: f"- {name}i {name}i {name}i -" for name in ("and", "or", "xor")},
    "shift_left": "- shli shli - -",
    "shift_right_arithmetic": "- shrsi shrsi - -",
    "shift_right_logical": "- shrui shrui - -",
    "count_leading_zeros": "- ctlz ctlz - -",
    "popcnt": "- ctpop ctpop - -",
    **{name: f"{name} - - - {name}" for name in ("atan2", "log", "sqrt", "rsqrt", "tan", "tanh")},
    **{name: f"{name} - - - -" for name in ("cbrt", "ceil", "floor")},
    "sine": "sin - - - sin",
    "cosine": "cos - - - cos",
    "exponential": "exp - - - exp",
    "exponential_minus_one": "expm1 - - - expm1",
    "log_plus_one": "log1p - - - log1p",
    "round_nearest_afz": "round - - - -",
    "round_nearest_even": "roundeven - - - -",
    "is_finite": "isfinite - - - -",
    "sign": "- - - - sign",
    "real": "- - - - re",
    "imag": "- - - - im",
}
_KINDS = "fsubc"
_ORDERS = {name.upper(): getattr(python, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def kind(element: str) -> str:
    """Return the first letter of float, signed, unsigned, boolean or complex."""
    if elements.is_integer(element):
        return "b" if element == "i1" else "u" if element.startswith("u") else "s"
    return "c" if element.startswith("c") else "f"


def computed(frame: Frame, name: str, element: str, *operands: Tensor, to: str = "") -> Tensor:
    """Return the result of the StableHLO operation of a name, such as `add`."""
    own = kind(element)
    if (equal := _EQUALS[name].split()[_KINDS.index(own)]) == "-":
        return _without_equal(frame, name, element, operands[0])
    is_arith = equal in arith.FLOAT or equal in arith.INTEGER
    dialect = "complex" if own == "c" else "arith" if is_arith else "math"
    return frame.compute(f"{dialect}.{equal}", element, to or element, *operands)


def _without_equal(frame: Frame, name: str, element: str, value: Tensor) -> Tensor:
    if name == "negate":
        return computed(frame, "subtract", element, Tensor(0), value)
    if name == "sign":
        return rounding.stepped(lambda a: np.where(a == 0, a, np.sign(a)), value)
    if name in ("real", "imag"):
        return value if name == "real" else Tensor(np.zeros(value.shape))
    raise Unsupported(f"the interpreter does not know stablehlo.{name} of {element}.")


@operator(*(f"stablehlo.{name}" for name in _EQUALS))
def elementwise(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    name, element = op.name.partition(".")[2], op.operand_types[0].element
    return computed(frame, name, element, *operands, to=op.element)


@operator("chlo.erf", "chlo.erfc")
def error_function(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return frame.compute(op.name.replace("chlo", "math"), op.element, op.element, value)


@operator("stablehlo.not")
def not_(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return computed(frame, "xor", op.element, value, Tensor(1 if op.element == "i1" else -1))


@operator("stablehlo.logistic")
def logistic(frame: Frame, op: Op, value: Tensor) -> Tensor:
    def step(name: str, *operands: Tensor) -> Tensor:
        return computed(frame, name, op.element, *operands)

    one = Tensor(1.0)
    return step("divide", one, step("add", one, step("exponential", step("negate", value))))


@operator("stablehlo.clamp")
def clamp(frame: Frame, op: Op, low: Tensor, value: Tensor, high: Tensor) -> Tensor:
    raised = computed(frame, "maximum", op.element, value, low)
    return computed(frame, "minimum", op.element, raised, high)


@operator("stablehlo.select")
def select(frame: Frame, op: Op, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return arith.choose(condition, first, second)


@operator("stablehlo.complex")
def complex_(frame: Frame, op: Op, real: Tensor, imaginary: Tensor) -> Tensor:
    return frame.compute("complex.create", op.operand_types[0].element, op.element, real, imaginary)


def _total_order(array: Array) -> Array:
    number = np.array(array, np.float64).view(np.int64)
    return np.asarray(number ^ (number >> 63 & 2**63 - 1))


@operator("stablehlo.compare")
def compare(
    frame: Frame,
    op: Op,
    left: Tensor,
    right: Tensor,
    *,
    comparison_direction: Opaque,
    compare_type: Opaque | None = None,
) -> Tensor:
    order, element = _ORDERS[comparison_direction.case], op.operand_types[0].element
    key: Any = np.asarray
    if compare_type and compare_type.case == "TOTALORDER":
        key = _total_order
    elif kind(element) == "u":
        key = functools.partial(elements.unsigned, width=bits(element))
    return arith.compared(lambda a, b: order(key(a), key(b)), left, right)


def converted(frame: Frame, value: Tensor, source: str, target: str) -> Tensor:
    old, new = kind(source), kind(target)
    if source == target:
        return value
    if old == "c" and new != "c":
        return converted(frame, applied(np.real, linear, value), f"f{bits(source) // 2}", target)
    if new == "b":
        return arith.compared(np.not_equal, value, Tensor(0))
    if new == "c":
        part = f"f{bits(target) // 2}"
        if old == "c":
            return rounding.rounded(value, target)
        return applied(lambda a: a + 0j, linear, converted(frame, value, source, part))
    sign = "s" if (new if old == "f" else old) == "s" else "u"
    if old == "f":
        name = "convertf" if new == "f" else f"fpto{sign}i"
    else:
        name = f"{sign}itofp" if new == "f" else f"ext{sign}i"
    result = frame.compute(f"arith.{name}", source, target, value)
    if old != "f" and new != "f":
        # The specification does not say what becomes of an integer that its new type lacks.
        was, is_now = (number(v, e) for v, e in ((value, source), (result, target)))
        return arith.undefined_where(was * 1.0 != is_now * 1.0, result)
    return result


def number(value: Tensor, element: str) -> Array:
    """Return the numbers that some integers' bits stand for."""
    data = elements.widened(value.data)
    return elements.unsigned(data, bits(element)) if kind(element) == "u" else data


@operator("stablehlo.convert")
def convert(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return converted(frame, value, op.operand_types[0].element, op.element)


@operator("stablehlo.bitcast_convert")
def bitcast(frame: Frame, op: Op, value: Tensor) -> Tensor:
    source, target = op.operand_types[0].element, op.element
    if bits(source) == bits(target):
        return frame.compute("arith.bitcast", source, target, value)
    if "i1" in (source, target):
        raise Unsupported(f"the interpreter does not know {op.name} of booleans.")
    parts = bits(source) // bits(target)
    shape = (*value.shape, parts) if parts else value.shape[:-1]
    data = elements.from_bytes(elements.to_bytes(value.data, source), shape, target)
    return Tensor(data, None if value.radius is None else UNBOUNDED)


@operator("stablehlo.reduce_precision")
def reduce_precision(
    frame: Frame, op: Op, value: Tensor, *, exponent_bits: int, mantissa_bits: int
) -> Tensor:
    highest = 2 ** (exponent_bits - 1) - 1
    is_narrower = 2.0 ** (1 - highest) > elements.precision(op.element).smallest_normal

    def reduced(a: Array) -> Array:
        fraction, exponent = np.frexp(a)
        near = np.ldexp(
            np.rint(np.ldexp(fraction, mantissa_bits + 1)), exponent - mantissa_bits - 1
        )
        if not is_narrower:
            return np.asarray(near)
        near = np.where(abs(near) >= np.ldexp(2.0, highest), near * np.inf, near)
        return np.asarray(np.where(abs(near) < np.ldexp(2.0, -highest), near * 0, near))

    return rounding.rounded(applied(reduced, monotonic, value), op.element)
