"""The `vector` dialect's arithmetic, masks and shuffles."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements, linalg, math_, sums
from halo_core._interpreter.arith import choose
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.shapes import Static, mixed
from halo_core._interpreter.simulator.threads import OPERATORS
from halo_core._interpreter.tensor import Tensor, join, undefined, updated
from halo_core._ir import AffineMap, Op, Opaque, Type, Value
from halo_core._ir.affine import dims_of

_MASK = Value(Type.parse("i1"))  # Its value in a frame is that of the enclosing `vector.mask`.
_MOVES = ("broadcast", "splat", "shape_cast", "transpose", "from_elements", "shuffle", "interleave")


def mask_of(frame: Frame) -> Tensor | None:
    return frame.values.get(_MASK)


@operator("vector.mask")
def masked(frame: Frame, op: Op, mask: Tensor, *other: Tensor) -> list[Any]:
    frame.values[_MASK] = mask
    results = frame.run(op.regions[0])
    del frame.values[_MASK]
    return [choose(mask, results[0], other[0])] if other else results


@operator("vector.yield")
def forward(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values)


@operator("vector.create_mask", "vector.constant_mask")
def create_mask(frame: Frame, op: Op, *sizes: Tensor, mask_dim_sizes: Static = ()) -> Tensor:
    shape, limits = op.types[0].shape, [*map(int, sizes)] or mask_dim_sizes
    inside = map(np.less, np.indices(shape or (1,)), limits)
    return Tensor(functools.reduce(np.logical_and, inside).reshape(shape))


@operator("vector.step")
def step(frame: Frame, op: Op) -> Tensor:
    return Tensor(np.arange(op.types[0].shape[0]))


@operator(*(f"vector.{name}" for name in (*_MOVES, "extract_strided_slice")))
def move(
    frame: Frame,
    op: Op,
    *values: Tensor,
    permutation: Any = None,
    mask: Any = None,
    offsets: Any = None,
    sizes: Any = None,
    strides: Any = None,
) -> Tensor:
    """The simulator knows these, for arrays with a row for each thread."""
    handler, known = OPERATORS.find(op)
    return join(lambda *a: handler(None, op, *(one[None] for one in a), **known)[0], *values)


@operator("vector.to_elements")
def to_elements(frame: Frame, op: Op, value: Tensor) -> list[Tensor]:
    flat = value.reshape([-1])
    return [flat[number] for number in range(len(op.results))]


@operator("vector.deinterleave")
def deinterleave(frame: Frame, op: Op, value: Tensor) -> list[Tensor]:
    return [value[..., ::2], value[..., 1::2]]


@operator("vector.extract", "vector.extractelement")
def extract(
    frame: Frame, op: Op, value: Tensor, *at: Tensor, static_position: Any = None
) -> Tensor:
    key = tuple(map(int, at)) if static_position is None else mixed(static_position, at)
    if not all(0 <= index < size for index, size in zip(key, value.shape, strict=False)):
        return undefined(op.types[0].shape, op.element)
    return value[key]


@operator("vector.insert", "vector.insertelement")
def insert(
    frame: Frame, op: Op, part: Tensor, whole: Tensor, *at: Tensor, static_position: Any = None
) -> Tensor:
    key = tuple(map(int, at)) if static_position is None else mixed(static_position, at)
    return updated(whole, key, part)


@operator("vector.insert_strided_slice")
def insert_slice(
    frame: Frame, op: Op, part: Tensor, whole: Tensor, *, offsets: Static, strides: Static
) -> Tensor:
    outer = len(offsets) - len(strides)
    inner = (slice(at, at + size) for at, size in zip(offsets[outer:], part.shape, strict=True))
    return updated(whole, (*offsets[:outer], *inner), part)


@operator("vector.bitcast")
def bitcast(frame: Frame, op: Op, value: Tensor) -> Tensor:
    source, shape = op.operand_types[0].element, op.types[0].shape
    data = elements.from_bytes(elements.to_bytes(value.data, source), shape, op.element)
    if value.radius is None:
        return Tensor(data)
    return Tensor(data, value.radius.repeat(elements.bits(source)).reshape(*shape, -1).max(-1))


operator("vector.fma")(math_.fma)


def _combined(frame: Frame, kind: str, element: str, first: Tensor, second: Tensor) -> Tensor:
    if kind in ("add", "mul", "and", "or", "xor"):
        kind += "i" if elements.is_integer(element) else "f"
    return frame.compute(f"arith.{kind}", element, element, first, second)


@operator("vector.reduction", "vector.multi_reduction")
def reduction(
    frame: Frame, op: Op, value: Tensor, *start: Tensor, kind: Opaque, reduction_dims: Static = (0,)
) -> Tensor:
    kept = [axis for axis in range(len(value.shape)) if axis not in reduction_dims]
    shape, mask = [value.shape[axis] for axis in kept], mask_of(frame)
    rows = [
        one.transpose([*kept, *reduction_dims]).reshape([*shape, -1])
        for one in (value, mask or Tensor(np.ones(value.shape, bool)))
    ]

    def merge(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
        """Each side is some values, and whether the mask has chosen them."""
        both = _combined(frame, kind.case, op.element, first[0], second[0])
        if not mask:
            return [both, first[1]]
        either = choose(first[1], choose(second[1], both, first[0]), second[0])
        return [either, Tensor(first[1].data | second[1].data)]

    total = [one[..., 0] for one in sums.fold(merge, rows)]
    return (merge([start[0], Tensor(True)], total) if start else total)[0]


@operator("vector.outerproduct")
def outer_product(
    frame: Frame, op: Op, left: Tensor, right: Tensor, *start: Tensor, kind: Opaque | None = None
) -> Tensor:
    total = _combined(frame, "mul", op.element, left[:, None] if right.shape else left, right)
    if not start:
        return total
    total = _combined(frame, kind.case if kind else "add", op.element, start[0], total)
    return choose(mask, total, start[0]) if (mask := mask_of(frame)) else total


@operator("vector.contract")
def contract(
    frame: Frame,
    op: Op,
    *operands: Tensor,
    indexing_maps: Sequence[AffineMap],
    iterator_types: Any,
    kind: Opaque | None = None,
) -> Tensor:
    if kind and kind.case != "add":
        raise Unsupported(f"the interpreter does not know a {op.name} by {kind.case}.")
    sizes = linalg.loop_sizes(indexing_maps, operands)
    loops, kept = [*map(range, sizes)], dims_of(*indexing_maps[2])
    left, right, start = (
        linalg.view(t, m, loops) for t, m in zip(operands, indexing_maps, strict=True)
    )
    if mask := mask_of(frame):
        left, right = (choose(mask, side, Tensor(0)) for side in (left, right))
    summed = [dim for dim in range(len(sizes)) if dim not in kept]
    total = sums.contract(left, right, start, sizes, summed, op.element)
    return linalg.unview(total, indexing_maps[2])
