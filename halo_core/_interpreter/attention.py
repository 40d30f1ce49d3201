"""`iree_linalg_ext`'s attention, by IREE's recipe: sums in f32, weights in the values' type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements, rounding, sums
from halo_core._interpreter.arith import choose
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.linalg import (
    BLAS_SPEED,
    PIECE,
    exponentials,
    lazily,
    loop_sizes,
    points_of,
    unview,
    view,
)
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.rounding import applied, linear, product, quotient, rounded
from halo_core._interpreter.tensor import UNBOUNDED, Tensor, concatenate
from halo_core._ir import AffineMap, Op
from halo_core._ir.affine import dims_of


class _Attention:
    """One operation, evaluated a few rows at a time."""

    def __init__(self, frame: Frame, op: Op, maps: Sequence[AffineMap]) -> None:
        self.frame, self.op, self.maps = frame.inside(op), op, maps
        self.count = len(op.results)
        self.query, self.key, self.output = (dims_of(*maps[n]) for n in (0, 1, -self.count))
        self.keys = sorted(self.key - self.query - self.output)
        self.element = op.operand_types[0].element
        self.is_narrow = elements.bits(self.element) <= 8
        self.wide = "f64" if self.element == "f64" else "f32"

    def results(self, finish: Callable[..., list[Tensor]]) -> list[Tensor]:
        """`finish` takes some rows' scores, the values, and what those rows' results start as."""
        operands, maps, count = self.frame.operands(self.op), self.maps, self.count
        sizes, own = loop_sizes(maps, operands), self.query & self.output
        rows = max(own - self.key or own, key=sizes.__getitem__)

        def compute(whole: list[range]) -> list[Tensor]:
            scores = math.prod(len(whole[dim]) for dim in {*own, *self.keys} - {rows})
            work = 12 + 2 * operands[0].shape[-1] / BLAS_SPEED
            monitor.charge(scores * len(whole[rows]) * work)
            step, pieces = max(PIECE // max(scores, 1), 1), []
            for start in range(0, len(whole[rows]), step):
                loops = [*whole[:rows], whole[rows][start : start + step], *whole[rows + 1 :]]
                views = [view(t, map, loops) for t, map in zip(operands, maps, strict=True)]
                found = finish(self._scores(views[:-count], loops), views[2], *views[-count:])
                pieces.append(
                    [t.broadcast(v.shape) for t, v in zip(found, views[-count:], strict=True)]
                )
            joined = (concatenate(parts, rows) for parts in zip(*pieces, strict=True))
            return [*map(rounding.tightened, joined)]

        return lazily(compute, self.op, maps[-count:], sizes) or [
            *map(unview, compute([range(size) for size in sizes]), maps[-count:])
        ]

    def contract(self, left: Tensor, right: Tensor, axes: list[int]) -> Tensor:
        sizes = np.broadcast_shapes(left.shape, right.shape)
        return sums.contract(left, right, Tensor(0.0), sizes, axes, self.wide)

    def _scores(self, views: list[Tensor], loops: list[range]) -> Tensor:
        op, (query, key, _, scale, *mask) = self.op, views
        # The scale, times log2(e), is rounded to its own type before it is applied to the query.
        scale = scale.wide()
        roundoff = elements.precision(op.operand_types[3].element).roundoff
        scale = Tensor(
            scale.data,
            scale.reach + 2 * roundoff * abs(scale.data),
            [scale.data * (1 + roundoff), scale.data * (1 - roundoff)],
        )
        scaled = applied(np.multiply, product, query, scale)
        scaled = rounded(scaled, self.wide if self.is_narrow else self.element)
        scores = self.contract(scaled, key, sorted(self.query - self.output))
        if op.blocks:
            inner = self.frame.inside(op, [*map(Tensor, points_of(loops))])
            scores = inner.run(op.regions[0], [scores])[0].broadcast(scores.shape)
        if mask and elements.is_integer(op.operand_types[4].element):
            return choose(mask[0], scores, Tensor(-np.inf))
        return rounded(applied(np.add, linear, scores, mask[0]), self.wide) if mask else scores

    def weighted(self, weights: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the weighted sum of the values, and the sum of the weights."""
        total = self.contract(weights, Tensor(1.0), self.keys)
        if self.is_narrow:
            # The device rounds against a running maximum, so its steps are not these.
            share = elements.precision(self.element).roundoff
            weights = rounding.approximated(weights, 3 * share * weights.data + 2.0**-14)
        else:
            weights = rounded(weights, self.op.operand_types[2].element)
        return self.contract(weights, values, self.keys), total


@operator("iree_linalg_ext.attention")
def attention(frame: Frame, op: Op, *_: Any, indexing_maps: Sequence[AffineMap]) -> list[Tensor]:
    whole = _Attention(frame, op, indexing_maps)

    def finish(scores: Tensor, values: Tensor, _: Tensor) -> list[Tensor]:
        weights = exponentials(scores, tuple(whole.keys), whole.wide)
        summed, total = whole.weighted(weights, values)
        result = applied(np.divide, quotient, summed, total)
        # Releases differ on a row whose every key is masked: zeros or NaN.
        result = choose(Tensor(total.data == 0), Tensor(0.0, UNBOUNDED), result)
        return [rounded(rounded(result, whole.wide, 5), op.element)]

    return whole.results(finish)


@operator("iree_linalg_ext.online_attention")
def online(frame: Frame, op: Op, *_: Any, indexing_maps: Sequence[AffineMap]) -> list[Tensor]:
    """Return the running sum of values, maximum and sum of weights. The maximum is in powers of
    two, unless the operation's config says otherwise.
    """
    whole = _Attention(frame, op, indexing_maps)
    if whole.is_narrow:
        raise Unsupported(f"the scale of an 8-bit {op.name} depends on the compiler's flags.")
    is_binary = op.attributes.get("decomposition_config", {}).get("use_exp2", True)
    unit = Tensor(math.log(2) if is_binary else 1.0)

    def finish(scores: Tensor, values: Tensor, *starts: Tensor) -> list[Tensor]:
        old, old_top, old_total = starts
        old_top, keys = applied(np.multiply, product, old_top, unit), tuple(whole.keys)
        highest = scores.wide().move(lambda array: array.max(keys, keepdims=True))
        top = applied(np.maximum, rounding.monotonic, highest, old_top)

        def weights(each: Tensor) -> Tensor:
            return rounding.exponential(applied(np.subtract, linear, each, top), whole.wide)

        def carried(before: Tensor, more: Tensor) -> Tensor:
            kept = rounded(applied(np.multiply, product, before, weights(old_top)), op.element)
            return rounded(applied(np.add, linear, kept, more), op.element)

        summed, total = whole.weighted(weights(scores), values)
        new_top = rounded(applied(np.divide, quotient, top, unit), op.element)
        return [carried(old, summed), new_top, carried(old_total, total)]

    return whole.results(finish)
