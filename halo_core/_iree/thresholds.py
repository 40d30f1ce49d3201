"""The flags that set `iree-run-module`'s own comparison."""

import math
import re
from collections.abc import Mapping, Sequence

from halo_core._values.cases import Checks
from halo_core._values.errors import UsageError

_MODE, _RTOL = "--equality_mode", "--expected_rtol"
# Those of IREE 3.14.
_DEFAULTS = {
    "--expected_f16_threshold": 1e-3,
    "--expected_bf16_threshold": 1e-2,
    "--expected_f32_threshold": 1e-4,
    "--expected_f64_threshold": 1e-4,
    _RTOL: 1e-5,
}


def is_threshold(flag: str) -> bool:
    return flag.partition("=")[0] in (_MODE, *_DEFAULTS)


def parse(flags: Sequence[str]) -> dict[str, float]:
    """Return the number that each such flag gives. It may end in `f`, as in C."""
    given, is_exact = {}, False
    for name, _, text in (flag.partition("=") for flag in flags if is_threshold(flag)):
        if name == _MODE:
            if text not in ("approximate", "exact"):
                raise UsageError(f"{name} is approximate or exact, not {text!r}.")
            is_exact = text == "exact"
            continue
        found = re.fullmatch(r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[fF]?", text)
        if not found or not math.isfinite(float(found[1])):
            raise UsageError(f"{name} takes a number from 0, such as 0.5f, not {text!r}.")
        given[name] = float(found[1])
    return {_MODE: 0.0} if is_exact else given


def checks(given: Mapping[str, float], element: str) -> Checks:
    """Return the checks for one element type. A type with no threshold must be equal."""
    if _MODE in given:
        return {"exact": {}}
    every = {**_DEFAULTS, **given}
    atol = every.get(f"--expected_{element}_threshold")
    return {
        "allclose": {"atol": 0, "rtol": 0} if atol is None else {"atol": atol, "rtol": every[_RTOL]}
    }
