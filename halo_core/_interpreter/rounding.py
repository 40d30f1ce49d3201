"""How honest error arises and spreads. docs/interpreter.md explains the method.

Each operation bounds its result's radius from its operands' radii and its own rounding. Such bounds
are sound, but multiply with every matrix product, so `tightened` scales them back to what the
sample runs show.
"""

import functools
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.tensor import SAMPLES, UNBOUNDED, UNDEFINED, Tensor, sampled

Function = Callable[..., Any]
# Gives a result's radius from the function, its exact result and its operands.
Spread = Callable[[Function, Array, Sequence[Tensor]], Any]

# The error of a device's `exp` or `sin`, as a share of the result.
APPROXIMATION = 2.0**-17
# A radius beyond this is taken to have come from UNBOUNDED.
VAST = 1e50
_SUBNORMAL = 2.0**-126  # A device may flush an f32 or a bf16 below this to zero.
# A limit is never tightened below this share of the values: so small a margin hides no fault.
_NEGLIGIBLE = 2.0**-16
_MAX_MARGIN = 4.0  # How many times the samples' largest error a device may show.


class _Noise(threading.local):
    """Standard normal numbers, the same in every run after `restart`."""

    def __init__(self) -> None:
        self._table = np.random.default_rng(0).standard_normal(1 << 18)
        self.restart()

    def restart(self) -> None:
        self.generator = np.random.default_rng(1)

    def __call__(self, shape: tuple[int, ...]) -> Array:
        half, count = self._table.size // 2, math.prod(shape)
        starts = self.generator.integers(half, size=count // half + 1)
        pieces = [self._table[start : start + min(half, count)] for start in starts]
        return (pieces[0] if count < half else np.concatenate(pieces)[:count]).reshape(shape)


noise = _Noise()


def linear(function: Function, data: Array, operands: Sequence[Tensor]) -> Any:
    """Spread error through a function whose slope is at most 1 in each operand."""
    return functools.reduce(np.add, (t.radius for t in operands if t.radius is not None))


def product(function: Function, data: Array, operands: Sequence[Tensor]) -> Any:
    left, right = operands
    radius = 0.0 if left.radius is None else left.radius * (np.abs(right.data) + right.reach)
    return radius if right.radius is None else radius + right.radius * np.abs(left.data)


def monotonic(function: Function, data: Array, operands: Sequence[Tensor]) -> Any:
    """Spread error through a function whose extremes lie at the ends of its operands' ranges."""
    corners = itertools.product(*map(_ends, operands))
    return functools.reduce(np.maximum, (_distance(function(*c), data) for c in corners))


def quotient(function: Function, data: Array, operands: Sequence[Tensor]) -> Any:
    """Spread error through a function with a pole where its last operand is zero."""
    divisor = operands[-1]
    pole = (divisor.reach > 0) & (np.abs(divisor.data) <= divisor.reach)
    return np.where(pole, UNBOUNDED, monotonic(function, data, operands))


def erratic(function: Function, data: Array, operands: Sequence[Tensor]) -> Any:
    """Spread error through a function that can turn any error into any other."""
    return np.where(linear(function, data, operands) > 0, UNBOUNDED, 0.0)


def _ends(operand: Tensor) -> list[Array]:
    if operand.radius is None:
        return [operand.data]
    radius = operand.radius
    if operand.data.dtype.kind == "i":
        radius = np.fmin(radius, 2.0**60).astype(np.int64)
    steps = (-1, 1, -1j, 1j) if operand.data.dtype.kind == "c" else (-1, 1)
    return [np.asarray(operand.data + step * radius) for step in steps]


def _distance(first: Array, second: Array) -> Any:
    distance = np.abs(first - second) * 1.0
    if math.isfinite(distance.sum()):
        return distance
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0.0, np.fmin(distance, UNBOUNDED))


def applied(function: Function, spread: Spread, *operands: Tensor) -> Tensor:
    """Return an elementwise function of the operands, before any rounding of its own."""
    operands = tuple(operand.wide() for operand in operands)
    data = np.asarray(function(*(operand.data for operand in operands)))
    radii = [operand.radius for operand in operands if operand.radius is not None]
    if not radii:
        return Tensor(data)
    radius = np.asarray(spread(function, data, operands))
    if not all(each.max(initial=0) < VAST for each in (radius, *radii)):
        inherited = functools.reduce(np.add, radii)
        # Here NaN is zero times infinity, unless an operand is undefined.
        radius = np.where(np.isnan(radius), np.isfinite(data) * UNBOUNDED, radius)
        radius = np.where(~np.isfinite(data) & (inherited > VAST), UNBOUNDED, radius)
        radius = np.where(np.isnan(inherited), UNDEFINED, np.minimum(radius, UNBOUNDED))
    return Tensor(data, radius, sampled(function, operands)) if radius.any() else Tensor(data)


def stepped(function: Function, operand: Tensor) -> Tensor:
    """Return a function, such as floor, that rises in steps."""
    result = applied(function, monotonic, operand)
    if result.radius is None:
        return result
    low, high = map(function, _ends(operand.wide()))
    return with_jumps(result, np.where(high - result.data >= result.data - low, high, low))


def with_jumps(result: Tensor, alternative: Array) -> Tensor:
    """Make sure that each sample takes the other side of a discontinuity at a few elements.

    A device may do so where no sample happened to, and `tightened` must see what follows from that.
    """
    size = np.nan_to_num(result.reach).ravel()
    doubtful = np.flatnonzero((size > 0) & (size < VAST))
    largest = doubtful[np.argsort(size[doubtful])[-4:]] if doubtful.size < 4096 else doubtful[:0]
    samples = [result.sample(number) for number in range(SAMPLES)]
    for number, sample in enumerate(samples):
        if np.count_nonzero(sample != result.data) < 16:
            samples[number] = sample.copy()
            samples[number].flat[largest] = alternative.flat[largest]
    return Tensor(result.data, result.radius, samples)


def rounded(value: Tensor, element: str, roundings: Any = 1) -> Tensor:
    """Return the value of an operation that ends by rounding to the element type.

    Rounding to eight bits or fewer is quantisation, which is part of what the program means.
    """
    if elements.bits(element) <= 8:
        stored = elements.dtype(element)
        return stepped(
            lambda x: elements.widened(elements.nearest(x, element).astype(stored)), value
        )
    return blurred(value, element, roundings)


def blurred(value: Tensor, element: str, roundings: Any = 1) -> Tensor:
    """Add the error of rounding, which a device may or may not do, and keeps the exact data."""
    value = value.wide()
    if monitor.is_concrete:
        return Tensor(value.data.astype(elements.dtype(element)), value.radius)
    roundoff, smallest_normal, largest = elements.precision(element)
    data, reach, size = value.data, value.reach, np.abs(value.data)
    closest = elements.nearest(data, element)
    inexact = closest != data
    if value.radius is not None:
        # A whole number that may be its neighbour is as exact as that neighbour.
        inexact |= reach != np.rint(reach)
    error = np.maximum(size, smallest_normal) * roundoff * inexact
    radius = (error + reach * roundoff * inexact) * roundings + reach
    flushes = element != "f16" and size.min(initial=np.inf) < smallest_normal < 1e-30
    if flushes:
        radius = radius + np.where(size < smallest_normal, size, 0.0)
    if not size.max(initial=0) <= largest:
        overflows = np.abs(elements.nearest(np.asarray(size - reach), element)) > largest
        data = np.where(overflows & (size > reach), data * np.inf, data)
        error = np.where(np.isfinite(data), error, 0.0)
        radius = np.where(np.isfinite(data), radius, np.where(reach < VAST, 0.0, reach))
    if not np.any(radius):
        return Tensor(data)
    first = elements.nearest(value.samples[0], element) if value.samples else closest
    first = np.where(size < smallest_normal, 0.0, first) if flushes else first
    others = [value.sample(n) + 0.4 * error * noise(data.shape) for n in range(1, SAMPLES)]
    if data is not value.data:
        first, *others = (np.where(np.isfinite(data), s, data) for s in (first, *others))
    return Tensor(data, radius, [first, *others])


def approximated(value: Tensor, error: Any) -> Tensor:
    """Add the error of a device's approximation to a function, which may lean one way."""
    if monitor.is_concrete:
        return value
    error = np.where(np.isfinite(value.data), np.fmin(error, UNBOUNDED), 0.0)
    offsets = [0.5, *(noise(value.shape) for _ in range(1, SAMPLES))]
    samples = [value.sample(n) + error / 8 * offset for n, offset in enumerate(offsets)]
    return Tensor(value.data, value.reach + error, samples)


def exponential(value: Tensor, element: str) -> Tensor:
    powers = applied(np.exp, monotonic, rounded(value, element))
    return rounded(approximated(powers, APPROXIMATION * powers.data + 2.0**-120), element, 2)


def gaps_of(value: Tensor) -> tuple[Array, list[Array], Array]:
    """Return where the samples can be measured, their errors there, and the negligible error."""
    usable = np.isfinite(value.data) & (value.reach > 0)
    data = value.data[usable]
    size = np.abs(data)
    gaps = [_distance(sample[usable], data) for sample in value.samples]
    return usable, gaps, _NEGLIGIBLE * (size + size.sum() / max(size.size, 1)) + _SUBNORMAL


def tightened(value: Tensor) -> Tensor:
    """Shrink a radius to a few times the largest error that the samples show."""
    if value.radius is None or not value.samples:
        return value
    usable, gaps, negligible = gaps_of(value)
    if not negligible.size:
        return value
    gap, bound = functools.reduce(np.maximum, gaps), value.radius[usable]
    # The fewer the elements, the likelier it is that all their errors were small by chance.
    margin = _MAX_MARGIN + 64 / gap.size
    seen = margin * np.minimum(bound * (gap / bound).max(), gap.max())
    radius = value.radius.copy()
    radius[usable] = np.minimum(bound, np.maximum(seen, negligible))
    return Tensor(value.data, radius, value.samples)
