"""The `complex` dialect."""

from typing import Any

import numpy as np

from halo_core._interpreter import constants
from halo_core._interpreter.arith import compared
from halo_core._interpreter.elements import Array
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.rounding import (
    APPROXIMATION,
    applied,
    approximated,
    linear,
    monotonic,
    product,
    quotient,
    rounded,
)
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Elements, Op

# Each operation's function, how error spreads through it, and how many roundings it may make.
_ALGEBRAIC: dict[str, tuple[Any, Any, int]] = {
    "add": (np.add, linear, 4),
    "sub": (np.subtract, linear, 4),
    "mul": (np.multiply, product, 4),
    "div": (np.divide, quotient, 20),
    "abs": (np.abs, linear, 8),
    "neg": (np.negative, linear, 0),
    "re": (np.real, linear, 0),
    "im": (np.imag, linear, 0),
    "conj": (np.conj, linear, 0),
}
_APPROXIMATE: dict[str, Any] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "angle")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "tanh")},
    **dict.fromkeys(("pow", "powi"), np.power),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sign": lambda z: np.where(z == 0, z, z / np.abs(z)),
    "atan2": lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)),
}
_RELATIVE = ("exp", "sqrt", "rsqrt")  # The others' error is a share of 1, if that is larger.


def _joined(real: Array, imaginary: Array) -> Array:
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1)
    return parts.astype(np.float64, copy=False).view(np.complex128)[..., 0]


FUNCTIONS = {name: row[0] for name, row in _ALGEBRAIC.items()} | _APPROXIMATE
FUNCTIONS |= {"create": _joined, "eq": np.equal, "neq": np.not_equal}


@operator("complex.constant")
def constant(frame: Frame, op: Op, *, value: tuple[Elements, Elements]) -> Tensor:
    return Tensor(complex(*(float(constants.array(part)) for part in value)))


@operator("complex.create")
def create(frame: Frame, op: Op, real: Tensor, imaginary: Tensor) -> Tensor:
    return applied(_joined, linear, real, imaginary)


@operator("complex.eq", "complex.neq")
def equal(frame: Frame, op: Op, left: Tensor, right: Tensor) -> Tensor:
    return compared(np.equal if op.name == "complex.eq" else np.not_equal, left, right)


@operator(*(f"complex.{name}" for name in _ALGEBRAIC))
def algebraic(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    function, spread, roundings = _ALGEBRAIC[op.name.partition(".")[2]]
    result = applied(function, spread, *operands)
    return rounded(result, op.element, roundings) if roundings else result


@operator(*(f"complex.{name}" for name in _APPROXIMATE))
def approximate(frame: Frame, op: Op, *operands: Tensor) -> Tensor:
    """Each is made of several real functions, whose errors grow with their arguments."""
    name = op.name.partition(".")[2]
    value = applied(_APPROXIMATE[name], monotonic, *operands)
    size = np.abs(value.data)
    share = 4 * APPROXIMATION + 2.0**-20 * sum(np.abs(each.wide().data) for each in operands)
    if name.startswith("tan"):
        share = share * (1 + size)  # Near a pole, the denominator cancels.
    error = share * (size if name in _RELATIVE else np.maximum(size, 1.0))
    return rounded(approximated(value, error), op.element, 8)
