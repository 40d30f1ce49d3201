"""Describing which elements of a result are wrong, and how."""

import math

import numpy as np

from halo_core._interpreter import Array, Expected
from halo_core._judge import comparator

_MOST_RUNS = 4


def describe(actual: Array, expected: Expected) -> str:
    if actual.shape != expected.values.shape:
        return f"has the shape {list(actual.shape)}, and not {list(expected.values.shape)}."
    wrong = comparator.outside_limits(actual, expected)
    if not wrong.any():
        return "has no element over its limit, but their errors together are too large."
    others = ([*range(axis), *range(axis + 1, wrong.ndim)] for axis in range(wrong.ndim))
    places = ", ".join(_positions(np.asarray(wrong.any(tuple(axes)))) for axes in others)
    where = f", within [{places}]" if not wrong.all() else ""
    return (
        f"has {wrong.sum()} wrong of {wrong.size} elements{where}.{_kind(actual, expected, wrong)}"
    )


def _positions(chosen: Array) -> str:
    """Return the chosen indices of one axis, as slices."""
    at = np.flatnonzero(chosen)
    if chosen.all():
        return ":"
    if len(at) > 2 and len(steps := np.unique(np.diff(at))) == 1 and steps[0] > 1:
        return f"{at[0]}:{at[-1] + 1}:{steps[0]}"
    runs = np.split(at, np.flatnonzero(np.diff(at) > 1) + 1)
    if len(runs) > _MOST_RUNS:
        return f"some of {at[0]}:{at[-1] + 1}"
    return " and ".join(f"{run[0]}:{run[-1] + 1}" if len(run) > 1 else str(run[0]) for run in runs)


def _kind(actual: Array, expected: Expected, wrong: Array) -> str:
    wide = complex if actual.dtype.kind == "c" else float
    ours, right = actual[wrong].astype(wide), expected.values[wrong].astype(wide)
    if blank := comparator.blankness(ours):
        return f" Each is {blank}."
    with np.errstate(all="ignore"):
        ratio, slack = np.median(ours / right), 2 * np.max(expected.limit[wrong])
        if (
            ours.size > 2
            and math.isfinite(abs(ratio))
            and np.allclose(ours, ratio * right, atol=slack)
        ):
            return f" Each is {ratio:.4g} times its right value."
        if np.allclose(np.sort(ours), np.sort(right), atol=slack):
            return " They are the right values, in other places."
    return ""
