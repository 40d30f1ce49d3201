"""Holding an array against values and limits. docs/checks.md has the rules."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import structs

from halo_core._interpreter import Array, Expected, distance
from halo_core._interpreter.blocks import Key, blocks
from halo_core._interpreter.elements import is_integer, precision, widened
from halo_core._judge.findings import Doubt
from halo_core._values.results import HARMED

# The values from which a type rounds to infinity.
_OVERFLOW = {"f16": 65520.0, "bf16": 3.39e38, "f32": 3.4028235e38}
# A result is close within so many times the sample runs' distance, and between these bounds.
_CLOSE, _ALWAYS_CLOSE, _NEVER_CLOSE = 3, 1e-3, 0.2
_ONE_ELEMENT = 10  # Under fixed limits, one element may be this many times as far off as all.
_FLIPPED = 0.02  # The share of integer results, such as indices, that near ties may change.

# Tells whether a result depends on data that halo made up. It is asked only where that matters.
IsMadeUp = Callable[[], bool]


class Judgement(NamedTuple):
    """An answer, with the error and the limit of the element that is furthest over its limit or
    nearest to it. Where the elements fail only together, those are root mean squares.
    """

    answer: Literal["right", "wrong", "cannot tell"]
    error: float
    limit: float
    sentence: str = ""  # What is wrong.
    doubt: Doubt | None = None  # Why it cannot tell.


def judge(actual: Array, expected: Expected, is_made_up: IsMadeUp = lambda: False) -> Judgement:
    """Hold a result against its limits. It is right only if a wrong one would have failed."""
    found = _measured(actual, expected)
    if found.answer == "wrong":
        return found
    if reason := emptiness(expected, is_made_up):
        return found._replace(answer="cannot tell", doubt=Doubt(reason, "void"))
    if not (reason := excess_width(expected)):
        return found
    if actual.shape != expected.values.shape:
        return found._replace(answer="cannot tell", doubt=Doubt(reason, "open"))
    if expected.is_sizeable and (blank := blankness(actual)):
        return Judgement("wrong", np.inf, 0.0, f"it is all {blank}, which no rounding explains")
    signless = actual.astype(expected.values.dtype)
    near = min(max(_CLOSE * expected.spread, _ALWAYS_CLOSE), _NEVER_CLOSE)
    is_close = distance(signless, expected.values, expected.element) <= near
    return found._replace(answer="cannot tell", doubt=Doubt(reason, "wide" if is_close else "open"))


def outside_limits(actual: Array, expected: Expected) -> Array:
    """Return which elements are wrong, each by itself."""
    with np.errstate(all="ignore"):
        return np.asarray(_errors(actual, expected.values, expected.element) > expected.limit)


def emptiness(expected: Expected, is_made_up: IsMadeUp) -> str | None:
    """Return why a result is no evidence, whatever it is compared with."""
    if expected.out_of_bounds:
        return expected.out_of_bounds
    if expected.undefined and expected.undefined == expected.values.size:
        return "the program defines none of its elements"
    blank = blankness(expected.values, expected.element, np.isfinite(expected.limit))
    return f"the made-up inputs leave it all {blank}" if blank and is_made_up() else None


def blankness(values: Array, element: str = "", where: Array | None = None) -> str | None:
    """Return "zero" or "NaN" if no element is anything else, or infinite."""
    least = precision("f32").smallest_normal if element in ("f32", "bf16") else 0
    found = None
    for key in blocks(values.shape):
        block = np.asarray(values[key])
        block = block if where is None else block[where[key]]
        sizes = np.abs(block if block.dtype.kind == "c" else block.astype(float))
        if np.any((sizes > least) & np.isfinite(sizes)):
            return None
        if sizes.size and found in (None, "zero"):
            found = "zero" if np.isfinite(sizes).all() else "NaN or infinite"
    return found


def excess_width(expected: Expected) -> str | None:
    """Return why the limits are too wide, if they are."""
    values, judged = expected.values, np.isfinite(expected.limit)
    if 2 * np.count_nonzero(judged) < values.size - expected.undefined:
        return "rounding could give most of its elements any value"
    is_telling = judged.any() and not blankness(values, expected.element, judged)
    if is_telling and _measured(values, expected, harmed).answer != "wrong":
        return f"rounding could move it by {1 - HARMED:.0%}"
    return None


def harmed(values: Array) -> Array:
    """Return the values with a fault that any limits worth having refuse."""
    with np.errstate(all="ignore"):
        scaled = np.asarray(values * HARMED)
        return (np.trunc(scaled) if values.dtype.kind == "b" else scaled).astype(values.dtype)


def around(values: Array, expected: Expected, slack: float = 0.0) -> Expected:
    """Return the limits around another implementation's values. It rounds too, so they double.

    `slack` adds a share of each value.
    """
    if values.shape != expected.values.shape or _kind(values) != _kind(expected.values):
        return fixed(values, expected.element, 0.0)
    own = values.astype(expected.values.dtype)
    more = 0 if is_integer(expected.element) else slack * np.nan_to_num(np.abs(own), posinf=0)
    limit = np.asarray(2 * expected.limit + more)
    return structs.replace(expected, values=own, limit=limit, spread=2 * expected.spread)


def fixed(values: Array, element: str, share: float) -> Expected:
    """Return limits for a program that is not interpreted: an RMS error of `share` of the RMS."""
    if _kind(values) == "integer":  # A quantised value may land on its neighbour.
        limit = np.full(values.shape, float(share >= _NEVER_CLOSE and values.dtype.kind != "b"))
        return Expected(values, limit, element, outliers=_FLIPPED if share else 0.0)
    size = np.nan_to_num(np.abs(wide := widened(values)), posinf=0)
    limit = np.asarray(_ONE_ELEMENT * share * np.maximum(size, _rms(size)))
    return Expected(wide, limit, element, rms=1 / _ONE_ELEMENT)


def last_bits(values: Array, element: str) -> Expected:
    """Return limits that allow a float two steps of its own type, and an integer nothing."""
    if _kind(values) == "integer" or values.itemsize < 2:
        return fixed(values, element, 0.0)
    roundoff, smallest_normal, _ = precision(element)
    size = np.nan_to_num(np.abs(wide := widened(values)), posinf=0)
    return Expected(wide, np.asarray(4 * roundoff * np.maximum(size, smallest_normal)), element)


def _measured(
    actual: Array, expected: Expected, change: Callable[[Array], Array] = np.asarray
) -> Judgement:
    """Return "wrong" for a result that is outside its limits after `change`, and else "right"."""
    values, limit = expected.values, expected.limit
    if not np.isfinite(limit).any() and values.size:
        return Judgement("right", 0.0, 0.0)  # Even its shape may be in doubt.
    if actual.shape != values.shape or _kind(actual) != _kind(values):
        got, wanted = (f"{list(a.shape)} {a.dtype}" for a in (actual, values))
        return Judgement("wrong", np.inf, 0.0, f"got {got}, expected {wanted}")
    if not values.size:
        return Judgement("right", 0.0, 0.0)
    if (ties := expected.ties) is not None:
        actual, values = (_in_order(a.astype(values.dtype), ties) for a in (change(actual), values))
        limit, change = np.zeros(values.shape), np.asarray
    tallies = [
        _tally(change(actual[key]), values[key], limit[key], key, expected.element)
        for key in blocks(values.shape)
    ]
    (_, error), index, *_ = max(tallies, key=lambda tally: tally.worst)
    over, count, squares, ratios = np.sum([tally.sums for tally in tallies], axis=0)
    figures = error, float(limit[index])
    if over > expected.outliers * values.size:
        sentence = (
            f"{over:.0f} of {values.size} elements are wrong; at {list(index)} got "
            f"{_shown(actual[index])}, expected {_shown(values[index])} ± {limit[index]:.2g}"
        )
        return Judgement("wrong", *figures, sentence)
    if count and (rms := math.sqrt(ratios / count)) > expected.rms:
        sentence = f"the errors together are {rms / expected.rms:.2g} times what rounding explains"
        total = math.sqrt(squares / count)
        return Judgement("wrong", total, total * expected.rms / rms, sentence)
    return Judgement("right", *figures)


class _Tally(NamedTuple):
    """The errors in one block."""

    worst: tuple[float, float]  # An element's error as a share of its limit, and by itself.
    position: tuple[int, ...]
    # How many are over their limits. Of the others that may round: how many, and the sums of the
    # squares of their errors, and of those as shares of their limits.
    sums: tuple[int, int, float, float]


def _tally(actual: Array, values: Array, limit: Array, key: Key, element: str) -> _Tally:
    judged = np.isfinite(limit)
    with np.errstate(all="ignore"):
        error = np.where(judged, _errors(actual, np.asarray(values), element), 0.0)
        ratio = np.where(error == 0, 0.0, error / limit)
        inexact = judged & (limit > 0) & (ratio <= 1)
        squares, ratios = (float(np.square(a[inexact]).sum()) for a in (error, ratio))
    # Where limits are zero the ratios tie at infinity, and the largest error is the worst.
    worst = np.argmax(np.where(ratio == ratio.max(), error + judged, -1.0))
    at = np.unravel_index(worst, error.shape)
    return _Tally(
        (float(ratio[at]) if judged.any() else -1.0, float(error[at])),
        tuple(int(part.start + offset) for part, offset in zip(key, at, strict=True)),
        (int(np.count_nonzero(ratio > 1)), int(np.count_nonzero(inexact)), squares, ratios),
    )


def _in_order(values: Array, ties: Array) -> Array:
    """Return the values, sorted within each group of ties."""
    ordered, groups = np.empty(values.size, values.dtype), ties.ravel()
    ordered[np.argsort(groups, kind="stable")] = values.ravel()[
        np.lexsort((values.ravel(), groups))
    ]
    return ordered.reshape(values.shape)


def _kind(array: Array) -> str:
    return "integer" if array.dtype.kind in "biu" else "float"


def _errors(actual: Array, values: Array, element: str) -> Array:
    if _kind(values) == "integer":
        # Integers are signless, so the distance wraps around.
        size = min(actual.itemsize, values.itemsize)
        difference = actual.astype(f"i{size}") - values.astype(f"i{size}")
        return np.asarray(np.abs(difference.astype(np.float64)))
    actual = actual.astype(np.result_type(values, complex if actual.dtype.kind == "c" else float))
    error = np.abs(actual - values)
    if np.isfinite(error).all():
        return np.asarray(error)
    same = (actual == values) | (np.isnan(actual) & np.isnan(values))
    if threshold := _OVERFLOW.get(element):
        overflows = np.isinf(actual) & np.isfinite(values)
        error = np.where(overflows, np.maximum(threshold - np.sign(actual) * values, 0), error)
    return np.where(same, 0.0, np.where(np.isnan(error), np.inf, error))


def _rms(array: Array) -> float:
    return float(np.sqrt(np.mean(np.square(array)))) if array.size else 0.0


def _shown(number: Any) -> str:
    return str(number) if _kind(np.asarray(number)) == "integer" else f"{number.item():.7g}"
