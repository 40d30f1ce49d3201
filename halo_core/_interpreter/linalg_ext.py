"""The `iree_linalg_ext` dialect: quantisation, scans, gathers, scatters and FFTs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import complex_, elements, rounding
from halo_core._interpreter.arith import choose
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.linalg import loop_sizes, unview, view
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.rounding import applied, linear, product, quotient, rounded
from halo_core._interpreter.shapes import Static, Values, coordinates
from halo_core._interpreter.tensor import (
    UNDEFINED,
    Tensor,
    concatenate,
    outside,
    take,
    updated,
)
from halo_core._ir import AffineMap, Op

Maps = Sequence[AffineMap]


def to_last(value: Tensor, axis: int) -> Tensor:
    return value.permute(lambda array: np.moveaxis(array, axis, -1))


def from_last(value: Tensor, axis: int) -> Tensor:
    return value.permute(lambda array: np.moveaxis(array, -1, axis))


def applied_region(frame: Frame, op: Op, *arguments: Tensor) -> Tensor:
    """Return what an operation's region yields, elementwise."""
    result: Tensor = frame.inside(op).run(op.regions[0], arguments)[0]
    return result.broadcast(np.broadcast_shapes(*(value.shape for value in arguments)))


@operator("iree_linalg_ext.quantize_affine", "iree_linalg_ext.dequantize_affine")
def affine_quantization(
    frame: Frame,
    op: Op,
    *operands: Tensor,
    indexing_maps: Maps,
    quant_min: int = 0,
    quant_max: int = 0,
    storage_unsigned: bool = False,
    input_unsigned: bool = False,
    zp_unsigned: bool = False,
) -> Tensor:
    loops = [range(size) for size in loop_sizes(indexing_maps, operands)]
    views = [view(t, map, loops) for t, map in zip(operands, indexing_maps, strict=True)]
    element = op.operand_types[1].element

    def number(position: int, is_unsigned: bool) -> Tensor:
        width = elements.bits(op.operand_types[position].element)
        read = elements.unsigned if is_unsigned else elements.signed
        return applied(lambda a: read(a, width) * 1.0, linear, views[position])

    zero = number(2, zp_unsigned) if len(views) == 4 else Tensor(0.0)
    if "dequantize" in op.name:
        steps = rounded(applied(np.subtract, linear, number(0, input_unsigned), zero), element)
        result = rounded(
            rounded(applied(np.multiply, product, steps, views[1]), element), op.element
        )
    else:
        ratio = rounded(applied(np.divide, quotient, *views[:2]), element, 5)

        def stored(steps: Any, offset: Any) -> Any:
            clipped = np.clip(steps + offset, quant_min, quant_max).astype(np.int64)
            return elements.wrapped(clipped, elements.bits(op.element))

        result = applied(stored, linear, rounding.stepped(np.rint, ratio), zero)
    return unview(result.broadcast(views[-1].shape), indexing_maps[-1])


@operator("iree_linalg_ext.scan")
def scan(frame: Frame, op: Op, *_: Any, dimension: int, inclusive: bool) -> list[Tensor]:
    source, _output, start = frame.operands(op)
    source = to_last(source, dimension)
    steps = [source[..., :1] if inclusive else start[..., None]]
    for n in range(inclusive, source.shape[-1] - (not inclusive)):
        steps.append(applied_region(frame, op, steps[-1], source[..., n : n + 1]))
    return [from_last(concatenate(steps, -1), dimension), steps[-1][..., 0]]


def _positions(indices: Tensor, shape: Static, whole: Static, dimension_map: Static) -> Values:
    """Return, for each element of a scatter's updates, its coordinates in the whole tensor."""
    depth = len(dimension_map)
    batch = len(shape) - (len(whole) - depth)
    indices = indices.reshape((*shape[:batch], *[1] * (len(shape) - batch), depth))
    starts = [indices[..., list(dimension_map).index(dim)] for dim in range(depth)]
    return [axis.broadcast(tuple(shape)) for axis in (*starts, *coordinates(shape)[batch:])]


def _spread(mask: Tensor, rank: int) -> Tensor:
    """Return a mask, which has one element for each slice, as it broadcasts over the slices."""
    return mask.reshape(mask.shape + (1,) * (rank - len(mask.shape)))


@operator("iree_linalg_ext.gather")
def gather(frame: Frame, op: Op, *_: Any, dimension_map: Static) -> Tensor:
    source, indices, *masks, output = frame.operands(op)
    places = _positions(indices, output.shape, source.shape, dimension_map)
    if not masks:
        return take(source, places)
    return _read_where(_spread(masks[0], len(output.shape)), source, places, output)


def _read_where(mask: Tensor, source: Tensor, places: Values, other: Tensor) -> Tensor:
    return choose(mask, take(source, [choose(mask, axis, Tensor(0)) for axis in places]), other)


@operator("iree_linalg_ext.map_load", "iree_linalg_ext.map_gather")
def map_load(frame: Frame, op: Op, source: Tensor, output: Tensor) -> Tensor:
    points = coordinates(output.shape)
    *places, padding = frame.inside(op, points).run(op.regions[0], points)
    pairs = zip(places, source.shape, strict=True)
    inside = np.all(np.broadcast_arrays(*((p.data >= 0) & (p.data < n) for p, n in pairs)), 0)
    return _read_where(Tensor(inside), source, places, padding).broadcast(output.shape)


@operator("iree_linalg_ext.map_store", "iree_linalg_ext.map_scatter")
def map_store(frame: Frame, op: Op, source: Tensor, output: Tensor) -> Tensor:
    points = coordinates(source.shape)
    *places, mask = frame.inside(op, points).run(op.regions[0], points)
    return _written(output, places, source, mask, lambda new, old: new)


@operator("iree_linalg_ext.scatter")
def scatter(
    frame: Frame, op: Op, *_: Any, dimension_map: Static, unique_indices: bool = True
) -> Tensor:
    updates, indices, *masks, result = frame.operands(op)
    places = _positions(indices, updates.shape, result.shape, dimension_map)
    mask = _spread(masks[0], len(updates.shape)) if masks else Tensor(True)
    return _written(result, places, updates, mask, functools.partial(applied_region, frame, op))


def _written(
    result: Tensor, places: Values, updates: Tensor, mask: Tensor, combine: Callable[..., Tensor]
) -> Tensor:
    """Return `result`, with each update that the mask chooses combined into its place."""
    chosen = np.broadcast_to(mask.data != 0, updates.shape)
    at = [np.broadcast_to(axis.data, updates.shape)[chosen] for axis in places]
    if outside("writes", at, result.shape).any():
        return Tensor(result.data, UNDEFINED)
    monitor.is_in_doubt |= any(value.radius is not None for value in (*places, mask))
    updates = updates[chosen]
    flat, left = np.ravel_multi_index(at, result.shape), np.arange(updates.data.size)
    # Updates of one place take effect in order, so each round applies the first that is left.
    while left.size:
        first = np.unique(flat[left], return_index=True)[1]
        key = tuple(axis[left[first]] for axis in at)
        result = updated(result, key, combine(updates[left[first]], result[key]))
        left = np.delete(left, first)
    return result


@operator("iree_linalg_ext.fft")
def fft(frame: Frame, op: Op, *_: Any) -> list[Tensor]:
    """Run one stage of butterflies."""
    stage, *coefficients, real, imaginary = frame.operands(op)
    half = 1 << int(stage) - 1
    turns = Tensor(np.exp(-1j * np.pi * np.arange(half) / half))
    if coefficients:  # An inverse transform has its own.
        turns = complex_.create(frame, op, *coefficients)
    factors = rounding.approximated(turns, np.full(half, rounding.APPROXIMATION))
    whole = applied(lambda a, b: a + 1j * b, linear, real, imaginary).reshape((-1, 2, half))
    odd = rounded(applied(np.multiply, product, whole[:, 1:], factors), op.element, 4)
    halves = [applied(sign, linear, whole[:, :1], odd) for sign in (np.add, np.subtract)]
    result = concatenate(halves, 1).reshape(real.shape)
    return [rounded(applied(part, linear, result), op.element) for part in (np.real, np.imag)]
