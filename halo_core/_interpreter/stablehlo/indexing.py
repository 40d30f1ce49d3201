"""StableHLO's gather and scatter, which take their positions from a tensor."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter.arith import undefined_where
from halo_core._interpreter.elements import Array
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.shapes import Static, coordinates
from halo_core._interpreter.stablehlo.elementwise import converted, number
from halo_core._interpreter.stablehlo.movement import clamped
from halo_core._interpreter.tensor import Tensor, take, updated
from halo_core._ir import Op, Opaque

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


def fields_of(attribute: Opaque) -> Mapping[str, list[int]]:
    """Return the fields of an attribute such as `#stablehlo.gather<...>`. Absent ones are empty."""
    fields = re.findall(r"(\w+) = (\[.*?\]|\d+)", attribute.text)
    return defaultdict(list, {k: [*map(int, re.findall(r"\d+", v))] for k, v in fields})


def combiner(op: Op, region: int = 0) -> str | None:
    """Return the one commutative operation that a region applies to its arguments, if so it is."""
    block = op.regions[region][0]
    *ops, end = block.ops
    if len(ops) != 1 or {*ops[0].operands} != {*block.arguments} or end.operands != ops[0].results:
        return None
    return name if (name := ops[0].name.partition(".")[2]) in _COMMUTATIVE else None


class _Windows:
    """The coordinates in an operand of each element of a gather's result or a scatter's updates."""

    def __init__(self, indices: Tensor, numbers: Mapping[str, list[int]], names: str) -> None:
        """`names` are the fields, in the order of a gather's."""
        self.window, self.dropped, self.own, self.theirs, self.indexed = (
            numbers[name] for name in names.split()
        )
        (self._vector,) = numbers["index_vector_dim"] or [0]
        if self._vector == len(indices.shape):
            indices = indices[..., None]
        self._indices = indices.move(lambda array: np.moveaxis(array, self._vector, -1))
        self.batch_shape = self._indices.shape[:-1]

    def spanned(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in (*self.dropped, *self.own)]

    def coordinates(self, shape: Static, rank: int, start: Any) -> list[Array]:
        """`start(indices, axis)` gives where the windows begin on an axis of the operand."""
        points = np.indices(shape, sparse=True)
        batch = [points[axis] for axis in range(len(shape)) if axis not in self.window]
        spread = [1 if axis in self.window else size for axis, size in enumerate(shape)]
        at: list[Any] = [0] * rank
        for position, axis in enumerate(self.indexed):
            at[axis] = start(self._indices[..., position].reshape(spread), axis)
        for axis, theirs in zip(self.own, self.theirs, strict=True):
            at[axis] = batch[theirs - (theirs > self._vector)]
        for axis, window in zip(self.spanned(rank), self.window, strict=True):
            at[axis] = at[axis] + points[window]
        return [np.broadcast_to(one, shape) for one in at]


@operator("stablehlo.gather", "stablehlo.dynamic_gather")
def gather(
    frame: Frame,
    op: Op,
    source: Tensor,
    indices: Tensor,
    *dynamic: Tensor,
    dimension_numbers: Opaque,
    slice_sizes: Static = (),
    indices_are_sorted: bool = False,
) -> Tensor:
    names = "offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims"
    windows = _Windows(indices, fields_of(dimension_numbers), f"{names} start_index_map")
    sizes, rank = dynamic[0].data.tolist() if dynamic else slice_sizes, len(source.shape)
    batch, offsets = iter(windows.batch_shape), (sizes[axis] for axis in windows.spanned(rank))
    count = len(windows.batch_shape) + len(windows.window)
    shape = [next(offsets if axis in windows.window else batch) for axis in range(count)]

    def start(indices: Tensor, axis: int) -> Array:
        return clamped(indices, op.operand_types[1].element, source.shape[axis] - sizes[axis])

    if not rank:
        return source.broadcast(tuple(shape))
    return take(source, [*map(Tensor, windows.coordinates(shape, rank, start))])


@operator("stablehlo.torch_index_select")
def index_select(
    frame: Frame, op: Op, source: Tensor, indices: Tensor, *, dim: int, batch_dims: int
) -> Tensor:
    """IREE turns some gathers into this. It is not in the specification, and does not clamp."""
    picked, after = indices.shape[batch_dims:], source.shape[dim + 1 :]
    shape = (*source.shape[:dim], *picked, *after)
    spread = (*indices.shape[:batch_dims], *[1] * (dim - batch_dims), *picked, *[1] * len(after))
    at = coordinates(shape)
    return take(source, [*at[:dim], indices.reshape(spread), *at[dim + len(picked) :]])


@operator("stablehlo.scatter")
def scatter(
    frame: Frame,
    op: Op,
    *operands: Tensor,
    scatter_dimension_numbers: Opaque,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
) -> list[Tensor]:
    """An update out of bounds is dropped. Several of one place come in any order."""
    count, names = len(op.results), "update_window_dims inserted_window_dims input_batching_dims"
    names += " scatter_indices_batching_dims scatter_dims_to_operand_dims"
    indices, whole = operands[count], operands[0].shape
    monitor.is_in_doubt |= indices.radius is not None

    def start(indices: Tensor, axis: int) -> Array:
        numbers = np.minimum(number(indices, op.operand_types[count].element) * 1.0, 2.0**62)
        return np.asarray(numbers).astype(np.int64)

    windows = _Windows(indices, fields_of(scatter_dimension_numbers), names)
    at = windows.coordinates(operands[-1].shape, len(whole), start)
    inside, flat = np.ones(operands[-1].shape, bool), np.zeros(operands[-1].shape, np.int64)
    for axis, size in zip(at, whole, strict=True):
        inside, flat = inside & (axis >= 0) & (axis < size), flat * size + axis
    given = [*operands[:count], *(update[inside] for update in operands[count + 1 :])]
    types = zip([*op.operand_types[:count]] * 2, op.body.arguments, strict=True)
    given = [
        converted(frame, value.reshape([-1]), old.element, new.type.element)
        for value, (old, new) in zip(given, types, strict=True)
    ]
    flat = np.asarray(flat)[inside]
    results = _combined(frame, op, given, flat, np.arange(flat.size))
    repeated = np.bincount(flat, minlength=operands[0].data.size) > 1
    if repeated.any() and (unique_indices or not combiner(op)):
        results = [undefined_where(repeated, result) for result in results]
    return [result.reshape(whole) for result in results]


def _combined(frame: Frame, op: Op, given: Sequence[Tensor], at: Array, left: Array) -> Any:
    """Apply the updates in rounds, each of which takes the first that is left for each place."""
    results, updates = given[: len(op.results)], given[len(op.results) :]
    while left.size:
        first = np.unique(at[left], return_index=True)[1]
        key, pairs = at[left[first]], [update[left[first]] for update in updates]
        new = frame.inside(op).run(op.regions[0], [*(result[key] for result in results), *pairs])
        results = [updated(old, key, one) for old, one in zip(results, new, strict=True)]
        left = np.delete(left, first)
    return results
