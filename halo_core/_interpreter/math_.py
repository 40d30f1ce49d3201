"""The `math` dialect, with the error that a device's approximations may have."""

from typing import Any

import numpy as np
from scipy import special

from halo_core._interpreter import elements, rounding
from halo_core._interpreter.elements import Array, bits, wrapped
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.rounding import applied, linear, monotonic, rounded
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Op

# Devices evaluate these in f32, by polynomials or by identities such as sinh = (e^x - e^-x) / 2.
# So the error is a share of the result or, for the second group, of 1 if that is larger.
_RELATIVE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "sqrt", "cbrt", "cosh")},
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **dict.fromkeys(("powf", "fpowi"), np.float_power),
}
_ABSOLUTE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "tanh", "expm1")},
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "tan2")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sinh", "cosh", "tanh")},
    "erf": special.erf,
    "erfc": special.erfc,
}
_STEPS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
}
_EXACT: dict[str, Any] = {
    "absf": (np.abs, linear),
    "copysign": (np.copysign, monotonic),
    "clampf": (np.clip, monotonic),
    "isnan": (np.isnan, monotonic),
    "isinf": (np.isinf, monotonic),
    "isfinite": (np.isfinite, monotonic),
}
FUNCTIONS = _RELATIVE | _ABSOLUTE | _STEPS | {name: pair[0] for name, pair in _EXACT.items()}


@operator(*(f"math.{name}" for name in (*_RELATIVE, *_ABSOLUTE)))
def approximate(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    return _approximate(op.name.partition(".")[2], op.element, *operands)


@operator("math.sincos")
def sincos(frame: Frame, op: Op, value: Tensor) -> list[Tensor]:
    return [_approximate(name, op.element, value) for name in ("sin", "cos")]


def _approximate(name: str, element: str, *operands: Tensor) -> Tensor:
    periodic = name in ("sin", "cos")
    function = _RELATIVE.get(name) or _ABSOLUTE[name]
    value = applied(function, linear if periodic else monotonic, *operands)
    size = np.abs(value.data)
    error = rounding.APPROXIMATION * (np.maximum(size, 1.0) if name in _ABSOLUTE else size)
    if periodic or name == "tan":
        # Reducing the argument by multiples of pi rounds it.
        slope = 1.0 if periodic else 1 + size * size
        error = error + 2.0**-22 * np.abs(operands[0].wide().data) * slope
    elif name in ("exp", "exp2"):
        # IREE clamps the argument, so that a result is never below the smallest normal f32.
        error = error + 2.0**-120
        # One that may overflow, as in a sigmoid, leaves free whatever it divides.
        largest = elements.precision(element).largest
        error = np.where(size + value.reach + error > largest, np.inf, error)
    return rounded(rounding.approximated(value, error), element, 2)


@operator(*(f"math.{name}" for name in _STEPS))
def step(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return rounding.stepped(_STEPS[op.name.partition(".")[2]], value)


@operator(*(f"math.{name}" for name in _EXACT))
def exact(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    function, spread = _EXACT[op.name.partition(".")[2]]
    return applied(function, spread, *operands)


@operator("math.fma")
def fma(frame: Frame, op: Op, left: Tensor, right: Tensor, addend: Tensor) -> Tensor:
    product = rounded(applied(np.multiply, rounding.product, left, right), op.element)
    return rounded(applied(np.add, linear, product, addend), op.element)


@operator("math.absi")
def absi(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return applied(lambda a: wrapped(np.abs(a), bits(op.element)), linear, value)


@operator("math.ipowi")
def ipowi(frame: Frame, op: Op, base: Tensor, exponent: Tensor) -> Tensor:
    def power(a: Array, n: Array) -> Array:
        return wrapped(np.where((n < 0) & (abs(a) != 1), 0, a ** abs(n)), bits(op.element))

    return applied(power, rounding.erratic, base, exponent)


def counted_bits(op: Op, a: Array) -> Any:
    digits = elements.widened(a)[..., None] >> np.arange(bits(op.element)) & 1
    if op.name == "math.ctpop":
        return digits.sum(-1)
    return (digits[..., :: -1 if op.name == "math.ctlz" else 1].cumsum(-1) == 0).sum(-1)


@operator("math.ctlz", "math.cttz", "math.ctpop")
def count_bits(frame: Frame, op: Op, value: Tensor) -> Tensor:
    return applied(lambda a: counted_bits(op, a), rounding.erratic, value)
