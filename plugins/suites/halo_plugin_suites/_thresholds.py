"""The comparison that `iree-run-module` makes, and the flags that set it."""

import math
import re
from collections.abc import Mapping
from typing import Any

from halo_core import Finding, Output, UsageError

NAME = "iree_thresholds"

_DEFAULTS = {"f16": 1e-3, "bf16": 1e-2, "f32": 1e-4, "f64": 1e-4}
_RTOL = 1e-5
_MODE = "--equality_mode"
# Each flag, with the option of `judge` that it sets.
FLAGS = {
    **{f"--expected_{element}_threshold": element for element in _DEFAULTS},
    "--expected_rtol": "rtol",
    _MODE: "exact",
}


def option(flag: str, place: str) -> tuple[str, float | bool]:
    """One of `FLAGS` as an option. A number may end in `f`, as in C."""
    name, _, text = (part.strip() for part in flag.partition("="))
    text = text.strip("\"'")
    if name == _MODE:
        if text not in ("approximate", "exact"):
            raise UsageError(f"{place}: {name} is approximate or exact, not {text!r}.")
        return FLAGS[name], text == "exact"
    found = re.fullmatch(r"\+?((?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)[fF]?", text)
    if not found or not math.isfinite(number := float(found[1])):
        raise UsageError(f"{place}: {name} takes a number from 0, such as 0.5f, not {text!r}.")
    return FLAGS[name], number


def table(options: Mapping[str, Any], element: str | None) -> dict[str, Mapping[str, Any]]:
    """A case's checks for one expected output, whose element type the file may state."""
    return {NAME: {**options, **({"element": element} if element else {})}}


def judge(
    output: Output,
    f16: float = _DEFAULTS["f16"],
    bf16: float = _DEFAULTS["bf16"],
    f32: float = _DEFAULTS["f32"],
    f64: float = _DEFAULTS["f64"],
    rtol: float = _RTOL,
    exact: bool = False,
    element: str | None = None,
) -> Finding:
    """A float is within its own type's threshold plus `rtol * |expected|`; all else is equal."""
    import numpy as np

    if element and _signless(element) != _signless(output.element):
        return Finding(1, 0, f"it is {output.element}, but the expected output is {element}.")
    actual, expected = output.actual.reshape(-1), output.expected.reshape(-1)
    atol = {"f16": f16, "bf16": bf16, "f32": f32, "f64": f64}.get(output.element)
    if exact or atol is None:
        off = actual != expected
        if exact and actual.dtype.kind == "f":
            off |= np.signbit(actual) != np.signbit(expected)
        detail = f"{int(off.sum())} of {off.size} elements differ, and all must be equal."
        return Finding(int(off.sum()), 0, detail, worst=int(off.argmax()) if off.size else None)
    # In IREE's precision, so that an element right on the threshold gets the same verdict.
    real: Any = np.float64 if output.element == "f64" else np.float32
    distance = abs(actual.astype(real) - expected.astype(real))
    allowed = real(np.float32(atol)) + real(np.float32(rtol)) * abs(expected.astype(real))
    if not distance.any():
        return Finding(0, atol)
    worst = int(np.where(distance > 0, distance.astype(np.float64) - allowed, -np.inf).argmax())
    detail = (
        f"{int((~(distance <= allowed)).sum())} of {distance.size} elements are off at "
        f"--expected_{output.element}_threshold={atol:g} --expected_rtol={rtol:g}."
    )
    return Finding(distance[worst], allowed[worst], detail, worst=worst)


def _signless(element: str) -> str:
    return re.sub("^[su]i", "i", element)
