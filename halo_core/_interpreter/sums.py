"""Reductions along axes: sums of products through BLAS, and all else pairwise."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.rounding import noise, rounded
from halo_core._interpreter.tensor import SAMPLES, UNBOUNDED, Tensor, concatenate, sampled

Merge = Callable[[list[Tensor], list[Tensor]], list[Tensor]]

# Up to this share of a sum's size, its worst case is a cheap enough limit to grant outright.
_GRANTED = 2.0**-14


def total(terms: Tensor, axis: int, element: str) -> Tensor:
    """Return the sum along an axis, which it keeps with size 1."""
    return contract(terms, Tensor(1.0), Tensor(0.0), terms.shape, [axis], element)


def contract(
    left: Tensor, right: Tensor, start: Tensor, sizes: Sequence[int], axes: list[int], element: str
) -> Tensor:
    """Return `start + sum(left * right)` over `axes`, which it keeps with size 1.

    The operands broadcast to `sizes`. The sum is accumulated in `element`, in any order.
    """
    rank = len(sizes)
    left, right = (t.reshape((1,) * (rank - len(t.shape)) + t.shape) for t in (left, right))
    kept = [axis for axis in range(rank) if axis not in axes]
    columns = [axis for axis in kept if left.shape[axis] == 1 and right.shape[axis] > 1]
    rows = [axis for axis in kept if right.shape[axis] == 1]
    batch = [axis for axis in kept if axis not in columns + rows]

    def matrices(tensor: Tensor, *groups: list[int]) -> Tensor:
        used = [axis for group in groups for axis in group]
        spread = tensor.broadcast(tuple(sizes[a] if a in used else 1 for a in range(rank)))
        moved = spread.transpose(used + [axis for axis in range(rank) if axis not in used])
        return moved.reshape([math.prod(sizes[a] for a in group) for group in groups]).wide()

    operands = matrices(left, batch, rows, axes), matrices(right, batch, axes, columns)
    result = _matmul(*operands, matrices(start, batch, rows, columns), element)
    order = batch + rows + columns + axes
    result = result.reshape([1 if axis in axes else sizes[axis] for axis in order])
    return result.transpose(np.argsort(order).tolist())


def _matmul(left: Tensor, right: Tensor, start: Tensor, element: str) -> Tensor:
    def exact(a: Array, b: Array, c: Array) -> Array:
        if not elements.is_integer(element):
            return np.asarray(a @ b + c)
        if _largest(a) * _largest(b) * a.shape[-1] < 2**53:
            a, b = a.astype(np.float64), b.astype(np.float64)
        return elements.wrapped((a @ b).astype(np.int64) + c, elements.bits(element))

    data, radius = exact(left.data, right.data, start.data), start.radius
    if left.radius is not None:
        radius = start.reach + left.radius @ (_finite_size(right.data) + right.reach)
    if right.radius is not None:
        radius = (0.0 if radius is None else radius) + _finite_size(left.data) @ right.radius
    if radius is not None:
        radius = np.minimum(radius, UNBOUNDED)
    result = Tensor(data, radius, sampled(exact, [left, right, start]))
    if elements.is_integer(element):
        return result
    if monitor.is_concrete:
        return rounded(result, element)
    return _accumulated(result, left.data, right.data, start.data, element)


def _largest(array: Array) -> float:
    return max(float(array.max(initial=0)), -float(array.min(initial=0)))


def _finite_size(array: Array) -> Array:
    size = np.abs(array).astype(np.float64, copy=False)
    return size if math.isfinite(size.sum()) else np.where(np.isfinite(size), size, 0.0)


def _accumulated(result: Tensor, left: Array, right: Array, start: Array, element: str) -> Tensor:
    """Add the error of accumulating a matrix product in the element type."""
    roundoff, smallest_normal, largest = elements.precision(element)
    count, data = left.shape[-1] + 1, result.data
    length = np.sqrt(np.square(left) @ np.square(right) + np.square(start))
    is_small = result.radius is None and length.max(initial=0) * math.sqrt(count) * roundoff < 1
    if is_small and all(_is_whole(array) for array in (left, right, start)):
        return result
    # Partial sums are about this large, and each addition rounds one.
    scale = np.where(np.isfinite(data), np.fmin(np.abs(data) + 2 * length, UNBOUNDED), 0.0)
    underflow = count * smallest_normal * (roundoff if element == "f16" else 1) * (length > 0)
    seen = _errors_in_sequence(data, scale, underflow, left, right, start, element)
    # Roundings mostly cancel, as in a random walk. Where they do not, the trial has shown it.
    walk = roundoff * math.sqrt(count)
    share = max(min(count * roundoff, max(2 * walk, _GRANTED)), 3 * np.abs(seen).max())
    radius = result.reach + share * scale + underflow
    drift, deviation = seen.mean() * np.sign(data), max(seen.std(), walk / 10)
    scatter = scale * deviation + np.minimum(underflow / math.sqrt(count), scale)
    samples = [
        result.sample(number) + scale * drift + scatter * noise(data.shape)
        for number in range(SAMPLES)
    ]
    if not np.abs(data).max(initial=0) <= largest:
        data = np.where(np.abs(data) - radius > largest, data * np.inf, data)
        radius = np.where(np.isfinite(data) | ~(result.reach < UNBOUNDED), radius, 0.0)
    return Tensor(data, radius, samples)


def _is_whole(array: Array) -> bool:
    return all(np.array_equal(part, np.rint(part)) for part in (array.flat[:64], array))


def _errors_in_sequence(
    data: Array,
    scale: Array,
    underflow: Array,
    left: Array,
    right: Array,
    start: Array,
    element: str,
) -> Array:
    """Accumulate some of the sums term by term in the element type, as the worst device would.

    Return their errors away from zero, as shares of `scale`. What `underflow` explains is left out:
    it is large only for the smallest sums, and says nothing of the others.
    """
    stored, count = elements.dtype(element), 64 if elements.bits(element) > 16 else 1024
    chosen = noise.generator.choice(data.size, min(count, data.size), replace=False)
    at = batch, row, column = np.unravel_index(chosen, data.shape)
    terms = np.column_stack([start[at], left[batch, row] * right[batch, :, column]])
    sums = np.add.accumulate(terms.astype(stored), axis=1, dtype=stored)[:, -1]
    errors = (sums.astype(np.float64) - data[at]) * np.copysign(1, data[at])
    errors = (errors - errors.clip(-underflow[at], underflow[at])) / scale[at]
    return np.where(np.isfinite(errors), errors, 0.0)


def fold(merge: Merge, items: list[Tensor]) -> list[Tensor]:
    """Reduce the last axis of some tensors, keeping it with size 1, by merging neighbours."""
    while (count := items[0].shape[-1]) > 1:
        earlier, later = (
            [t[..., first : count - count % 2 : 2] for t in items] for first in (0, 1)
        )
        merged = [t.broadcast(earlier[0].shape) for t in merge(earlier, later)]
        if count % 2:
            merged = [concatenate([m, t[..., -1:]], -1) for m, t in zip(merged, items, strict=True)]
        items = merged
    return items
