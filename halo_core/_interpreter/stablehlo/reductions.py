"""StableHLO's products, convolutions and reductions."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import constants, rounding, sums
from halo_core._interpreter.arith import undefined_where
from halo_core._interpreter.blocks import LARGE
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.linalg import BLAS_SPEED
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.shapes import Static
from halo_core._interpreter.stablehlo.elementwise import converted, kind
from halo_core._interpreter.stablehlo.indexing import combiner, fields_of
from halo_core._interpreter.stablehlo.movement import padded
from halo_core._interpreter.tensor import Tensor, concatenate
from halo_core._ir import Elements, Op, Opaque

_MOST_ELEMENTS = 8 * LARGE  # Of an operand or a result: these operations do not work in blocks.


def _charge(op: Op, *sizes: int) -> None:
    if max(sizes) > _MOST_ELEMENTS:
        raise Unsupported(f"this {op.name} is too large for the interpreter.")
    monitor.charge(sum(sizes))


def _products(frame: Frame, op: Op, left: Tensor, right: Tensor) -> Tensor:
    """Return the products of two batches of matrices, in the result's type."""
    (batch, rows, depth), columns = left.shape, right.shape[-1]
    _charge(op, left.data.size, right.data.size, batch * rows * columns)
    monitor.charge(left.data.size * columns / BLAS_SPEED)
    if kind(op.element) in "bc":
        raise Unsupported(f"the interpreter does not know {op.name} of {op.element}.")
    zeros = Tensor(np.zeros((batch, rows, columns, 1), float if kind(op.element) == "f" else int))
    if not depth or not zeros.data.size:
        return zeros
    left, right = (
        converted(frame, value, type.element, op.element)
        for value, type in zip((left, right.transpose((0, 2, 1))), op.operand_types, strict=False)
    )
    sizes = (batch, rows, columns, depth)
    total = sums.contract(left[:, :, None], right[:, None], zeros, sizes, [3], op.element)
    return rounding.tightened(total)


def _grouped(value: Tensor, *groups: Static) -> Tensor:
    """Return a tensor with one axis for each group of its axes."""
    moved = value.transpose([axis for group in groups for axis in group])
    return moved.reshape([math.prod(value.shape[axis] for axis in group) for group in groups])


@operator("stablehlo.dot", "stablehlo.dot_general")
def dot(
    frame: Frame,
    op: Op,
    left: Tensor,
    right: Tensor,
    *,
    dot_dimension_numbers: Opaque | None = None,
    precision_config: Any = None,
) -> Tensor:
    batches: list[list[int]] = [[], []]
    summed = [[len(left.shape) - 1], [0]]
    if dot_dimension_numbers:
        fields = fields_of(dot_dimension_numbers)
        batches, summed = (
            [fields[f"{side}_{role}_dimensions"] for side in ("lhs", "rhs")]
            for role in ("batching", "contracting")
        )
    rows, columns = (
        [axis for axis in range(len(value.shape)) if axis not in batches[n] + summed[n]]
        for n, value in enumerate((left, right))
    )
    shape = [*(left.shape[a] for a in batches[0] + rows), *(right.shape[a] for a in columns)]
    left = _grouped(left, batches[0], rows, summed[0])
    return _products(frame, op, left, _grouped(right, batches[1], summed[1], columns)).reshape(
        shape
    )


def _windows(
    value: Tensor,
    filler: Tensor,
    sizes: Static,
    strides: Static,
    padding: Elements | None,
    base_dilations: Static,
    window_dilations: Static,
) -> Tensor:
    """Return each window of a tensor's last axes: those count the windows, and new ones follow."""
    count, ones = len(sizes), [1] * len(sizes)
    edges = constants.array(padding).T.tolist() if padding else [[0] * count] * 2
    gaps, outer = [step - 1 for step in base_dilations or ones], [0] * (len(value.shape) - count)
    value = padded(value, filler, *([*outer, *each] for each in (*edges, gaps)))
    at = []
    rows = zip(sizes, strides or ones, window_dilations or ones, strict=True)
    for axis, (size, stride, dilation) in enumerate(rows):
        starts = np.arange(0, value.shape[len(outer) + axis] - (size - 1) * dilation, stride)
        shape = [*ones, *ones]
        shape[axis], shape[count + axis] = len(starts), size
        at.append((starts[:, None] + np.arange(size) * dilation).reshape(shape))
    shape = [*value.shape[: len(outer)], *np.broadcast_shapes(*(one.shape for one in at))]
    if math.prod(shape) > _MOST_ELEMENTS:
        raise Unsupported(f"this {monitor.operation} is too large for the interpreter.")
    key: Any = (..., *at)
    return value.move(lambda array: array[key])


def _layout(text: str, letters: str) -> list[int]:
    """Return the axes of a convolution's operand: those of two letters, then the spatial ones."""
    names = re.findall(r"\w+", text)
    return [names.index(name) for name in (*letters, *map(str, range(len(names) - 2)))]


@operator("stablehlo.convolution")
def convolution(
    frame: Frame,
    op: Op,
    image: Tensor,
    kernel: Tensor,
    *,
    dimension_numbers: Opaque,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Static = (),
    padding: Elements | None = None,
    lhs_dilation: Static = (),
    rhs_dilation: Static = (),
    window_reversal: Static = (),
    precision_config: Any = None,
) -> Tensor:
    layouts = map(_layout, re.findall(r"\[(.*?)\]", dimension_numbers.text), ("bf", "oi", "bf"))
    image, kernel = image.transpose(next(layouts)), kernel.transpose(next(layouts))
    flipped = tuple(2 + axis for axis, is_flipped in enumerate(window_reversal) if is_flipped)
    kernel = kernel.move(lambda array: np.flip(array, flipped))
    (outputs, inputs, *window), groups = kernel.shape, feature_group_count * batch_group_count
    zero = Tensor(np.zeros((), image.data.dtype))
    every = _windows(image, zero, window, window_strides, padding, lhs_dilation, rhs_dilation)
    batch, places = image.shape[0] // batch_group_count, every.shape[2 : 2 + len(window)]
    sizes = (batch_group_count, batch, feature_group_count, inputs)
    every = every.reshape((*sizes, math.prod(places), math.prod(window)))
    kernel = kernel.reshape((groups, outputs // groups, inputs * math.prod(window)))
    total = _products(
        frame, op, _grouped(every, (0, 2), (1, 4), (3, 5)), kernel.transpose((0, 2, 1))
    )
    total = total.reshape((groups, batch, math.prod(places), outputs // groups))
    total = total.transpose((1, 0, 3, 2)).reshape((batch, outputs, *places))
    return total.transpose(np.argsort(next(layouts)).tolist())


def _reduced(frame: Frame, op: Op, rows: Sequence[Tensor], starts: Sequence[Tensor]) -> Any:
    """Reduce the last axis of some tensors with an operation's region."""
    types = [*zip(op.operand_types, op.body.arguments, strict=True)]
    given = (
        converted(frame, value, old.element, new.type.element)
        for value, (old, new) in zip([*rows, *starts], types, strict=True)
    )
    rows, shape = [next(given) for _ in rows], (*rows[0].shape[:-1], 1)
    starts = [start.broadcast(shape) for start in given]
    _charge(op, rows[0].data.size * len(op.body.ops))
    if not rows[0].data.size:
        return [start[..., 0] for start in starts]
    if combiner(op) == "add" and kind(op.element) not in "bc":
        sizes, axis = rows[0].shape, [len(shape) - 1]
        total = sums.contract(rows[0], Tensor(1), starts[0], sizes, axis, op.element)
        return [rounding.tightened(total)[..., 0]]

    def merge(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
        return frame.inside(op).run(op.regions[0], [*first, *second])

    items = [concatenate(pair, -1) for pair in zip(starts, rows, strict=True)]
    results = sums.fold(merge, items)
    if not combiner(op):  # The order is the implementation's, so what depends on it is undefined.
        backwards = (
            concatenate([s, row[..., ::-1]], -1) for s, row in zip(starts, rows, strict=True)
        )
        others = sums.fold(merge, [*backwards])
        results = [*map(undefined_where, map(_differ, results, others), results)]
    return [result[..., 0] for result in results]


def _differ(first: Tensor, second: Tensor) -> Array:
    a, b = first.wide().data, second.wide().data
    is_same = (a == b) | (np.isnan(a) & np.isnan(b)) | (abs(a - b) <= first.reach + second.reach)
    return np.asarray(~is_same)


@operator("stablehlo.reduce")
def reduce(frame: Frame, op: Op, *operands: Tensor, dimensions: Static) -> Any:
    values, starts = operands[: len(op.results)], operands[len(op.results) :]
    kept = [[axis] for axis in range(len(values[0].shape)) if axis not in dimensions]
    return _reduced(frame, op, [_grouped(v, *kept, sorted(dimensions)) for v in values], starts)


@operator("stablehlo.reduce_window")
def reduce_window(
    frame: Frame,
    op: Op,
    *operands: Tensor,
    window_dimensions: Static,
    window_strides: Static = (),
    base_dilations: Static = (),
    window_dilations: Static = (),
    padding: Elements | None = None,
) -> Any:
    values, starts = operands[: len(op.results)], operands[len(op.results) :]
    layout = window_dimensions, window_strides, padding, base_dilations, window_dilations
    every = (_windows(value, start, *layout) for value, start in zip(values, starts, strict=True))
    rank, size = len(window_dimensions), math.prod(window_dimensions)
    return _reduced(frame, op, [one.reshape((*one.shape[:rank], size)) for one in every], starts)
