"""Judging the `check.expect_*` operations that a call reached, by `iree-check-module`'s rules."""

import math
import struct
from typing import Any

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._iree import assertions
from halo_core._iree.assertions import Assertion, Operand
from halo_core._judge.findings import Findings
from halo_core._values.errors import Failure, UsageError
from halo_core._values.records import CheckRow
from halo_core._values.results import Finding
from halo_core._values.tensor_types import ELEMENTS, TensorType

_SHOWN = 16


def judge(log: Array, findings: Findings) -> None:
    """Add a row for each assertion, in the order in which they ran."""
    try:
        reached = list(assertions.read(log.view(np.uint8).data))
    except (struct.error, IndexError):
        raise Failure("the device garbled its copy of the assertions' operands.") from None
    for number, assertion in enumerate(reached):
        found, name = _judged(assertion), assertion.name
        error, limit, passed = found.error, found.limit, found.passed
        row = CheckRow(output=number, name=name, error=error, limit=limit, passed=passed)
        findings.rows.append(row)
        if not passed:
            sides = zip(("actual:  ", "expected:"), assertion.tensors, strict=False)
            findings.failures += [
                f"assertion {number + 1} of {len(reached)}, {name}, is false: {found.detail}",
                *(f"  {side} {_text(tensor, found.worst or 0)}" for side, tensor in sides),
            ]


def _judged(assertion: Assertion) -> Finding:
    if not assertion.tensors:
        (value,) = assertion.numbers
        is_false = bool(value) != (assertion.name == "expect_true")
        return Finding(is_false, 0, f"the value is {value}.")
    actual, expected = assertion.tensors[0], assertion.tensors[-1]
    if (actual.element, actual.shape) != (expected.element, expected.shape):
        return Finding(1, 0, "the types differ.")
    if assertion.name == "expect_all_true":
        return _counted(np.all(_bits(actual) == 0, axis=1), "are zero", actual)
    if assertion.name == "expect_eq":
        return _counted((_bits(actual) != _bits(expected)).any(axis=1), "differ", actual)
    return _almost_equal(actual, expected, *assertion.numbers)


def _almost_equal(
    actual: Operand, expected: Operand, atol: float | None = None, rtol: float = 0
) -> Finding:
    """Compare in IREE's precision. NaN equals NaN, and an infinity only itself."""
    if actual.element not in ELEMENTS or actual.element[0] not in "bf":
        raise UsageError(f"expect_almost_eq cannot compare {actual.element}, in IREE or in halo.")
    if atol is None:  # Early releases pass none.
        atol = 1e-3 if actual.element == "f16" else 1e-4
    real: Any = np.float64 if actual.element == "f64" else np.float32
    ours, theirs = _values(actual).astype(real), _values(expected).astype(real)
    with np.errstate(all="ignore"):
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        distance, allowed = abs(ours - theirs), real(atol) + real(rtol) * abs(theirs)
        off = ~same & ~(np.isfinite(theirs) & (distance <= allowed))
        excess = np.where(same, -np.inf, distance - allowed)
    if same.all():
        return Finding(0, atol)
    worst = int(np.where(off & ~np.isfinite(excess), np.inf, excess).argmax())
    detail = _counted(off, f"are off at atol={atol:g}, rtol={rtol:g}", actual, worst).detail
    if off.any() and not np.isfinite(excess[worst]):
        return Finding(math.inf, atol, detail, worst=worst)
    return Finding(distance[worst], allowed[worst], detail, worst=worst)


def _counted(off: Array, how: str, tensor: Operand, worst: int | None = None) -> Finding:
    if not off.any():
        return Finding(0, 0)
    worst = int(off.argmax()) if worst is None else worst
    place = [int(index) for index in np.unravel_index(worst, tensor.shape)]
    count = int(off.sum())
    return Finding(count, 0, f"{count} of {off.size} elements {how}, as at {place}.", worst=worst)


def _bits(tensor: Operand) -> Array:
    """Return a row for each element: its bytes or, if it is packed, its bits."""
    data, size, bits = np.frombuffer(tensor.data, np.uint8), math.prod(tensor.shape), tensor.bits
    if tensor.element == "i1" and data.size < size:
        bits = 1  # The view of packed booleans is that of bytes.
    if data.size * 8 < size * bits:
        raise Failure(f"an assertion's {_type(tensor)} has only {data.size} bytes.")
    if bits % 8:
        return np.unpackbits(data, bitorder="little")[: size * bits].reshape(size, bits)
    return data[: size * bits // 8].reshape(size, bits // 8)


def _values(tensor: Operand) -> Array:
    """Return the elements in order. Those of a type that NumPy lacks are their bits, unsigned."""
    rows = _bits(tensor)
    if tensor.element in ELEMENTS:
        return rows.reshape(-1).view(TensorType((), tensor.element).dtype)
    return np.asarray(rows @ (2 if tensor.bits % 8 else 256) ** np.arange(rows.shape[1]))


def _type(tensor: Operand) -> str:
    return str(TensorType(tensor.shape, tensor.element))


def _text(tensor: Operand, around: int) -> str:
    """Return the tensor as IREE spells it or, of a large one, the part around an element."""
    values = _values(tensor)
    start = max(0, min(around - _SHOWN // 2, values.size - _SHOWN))
    shown = values[start : start + _SHOWN]
    words = map(str, shown.astype(np.uint8) if tensor.element == "i1" else shown)
    before = f"(from element {start}) " if start else ""
    return f"{_type(tensor)}={before}{' '.join(words)}{' ...' * (start + _SHOWN < values.size)}"
