"""The `linalg` dialect. A body runs once over arrays that hold every point of the loops."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import named, rounding, shapes, sums
from halo_core._interpreter.blocks import Key, Lazy, block_of, gathered
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Undefined, Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.rounding import applied, rounded
from halo_core._interpreter.tensor import Tensor, concatenate, take, undefined, updated
from halo_core._ir import AffineMap, Dim, Op, Value
from halo_core._ir.affine import dims_of, is_linear, value_at

# Loops are cut into pieces whose arrays have about this many elements.
PIECE = 1 << 20
BLAS_SPEED = 200  # How many of its operations take as long as one elementwise operation.
_SUMS = ("arith.addf", "arith.addi", "complex.add")
_PRODUCTS = ("arith.mulf", "arith.muli")
_ASSOCIATIVE = ("arith.max", "arith.min", "arith.mul", "arith.andi", "arith.ori", "arith.xori")
_OTHERS = ("generic", "fill", "copy", "map", "reduce", "transpose", "broadcast", "contract")
_ELEMENTWISE = ("add", "sub", "mul", "div", "max", "min", "exp", "log", "abs", "elementwise")


def loop_sizes(maps: Sequence[AffineMap], operands: Sequence[Tensor]) -> list[int]:
    sizes: dict[int, int] = {}
    for map, operand in zip(maps, operands, strict=True):
        for expr, size in zip(map, operand.shape, strict=True):
            if isinstance(expr, Dim):
                sizes[expr.position] = min(size, sizes.get(expr.position, size))
    return [sizes[dim] for dim in range(len(sizes))]


def points_of(loops: Sequence[range]) -> list[Array]:
    return list(np.ix_(*(np.arange(loop.start, loop.stop) for loop in loops)))


def view(operand: Tensor, map: AffineMap, loops: Sequence[range]) -> Tensor:
    """Return the operand's element at each point, with size 1 on the loops that it ignores."""
    used = dims_of(*map)
    shape = tuple(len(loop) if dim in used else 1 for dim, loop in enumerate(loops))
    if not math.prod(shape):
        return Tensor(np.zeros(shape, operand.data.dtype))
    if not all(is_linear(expr) for expr in map):
        return take(operand, [Tensor(value_at(expr, points_of(loops))) for expr in map])
    origin = np.array([loop.start for loop in loops], int)
    first = np.array([value_at(expr, origin.tolist()) for expr in map], int)
    moved = (origin + np.eye(len(loops), dtype=int)).tolist()
    steps = np.array([[value_at(e, p) for e in map] for p in moved], int)
    steps = steps.reshape(len(loops), len(map)) - first
    reach = steps * (np.array(shape, int)[:, None] - 1)
    low, high = first + reach.clip(max=0).sum(0), first + reach.clip(min=0).sum(0)
    if (low < 0).any() or (high >= operand.shape).any():
        where = f"a tensor of {list(operand.shape)}"
        raise Undefined(f"{monitor.operation} reads out of bounds, in {where}.")
    if isinstance(operand, Lazy):
        box = tuple(slice(start, end + 1) for start, end in zip(low, high, strict=True))
        operand, first = operand.block(box), first - low

    def strided(array: Array) -> Array:
        key: Any = (*(slice(n, None) for n in first), ...)
        start = array[key]
        raw = start.view(f"V{array.itemsize}")
        strides = (steps @ np.array(array.strides, int)).tolist()
        return np.lib.stride_tricks.as_strided(raw, shape, strides).view(array.dtype)

    return operand.move(strided)


def unview(value: Tensor, map: AffineMap) -> Tensor:
    """Undo `view`, for a map that only permutes and drops dimensions."""
    kept = [expr.position for expr in map if isinstance(expr, Dim)]
    moved = value.transpose(kept + [d for d in range(len(value.shape)) if d not in kept])
    return moved.reshape([value.shape[e.position] if isinstance(e, Dim) else 1 for e in map])


def lazily(
    compute: Callable[[list[range]], list[Tensor]],
    op: Op,
    maps: Sequence[AffineMap],
    sizes: Sequence[int],
) -> list[Tensor] | None:
    """Return results that run only the loops which a block needs, if the monitor wants that."""
    axes = [[expr.position for expr in map if isinstance(expr, Dim)] for map in maps]
    if not monitor.is_lazy or any(len({*a}) != len(m) for a, m in zip(axes, maps, strict=True)):
        return None

    def block(number: int, key: Key) -> Tensor:
        loops = [range(size) for size in sizes]
        for dim, part in zip(axes[number], key, strict=True):
            loops[dim] = loops[dim][part]
        return unview(compute(loops)[number], maps[number])

    return [
        Lazy(functools.partial(block, n), [sizes[dim] for dim in axes[n]], type.element)
        for n, type in enumerate(op.types)
    ]


class _Loops:
    """One structured operation, with its operands."""

    def __init__(self, frame: Frame, op: Op, operands: list[Tensor]) -> None:
        self.frame, self.op, self.operands = frame.inside(op), op, operands
        self.maps = named.maps_of(op)
        self.count = len(op.results)
        self.outputs = self.maps[-self.count :]
        self.sizes = loop_sizes(self.maps, operands)
        self.kept = set.intersection(*(dims_of(*map) for map in self.outputs))
        self.reduced = [dim for dim in range(len(self.sizes)) if dim not in self.kept]
        self.makers = {value: inner for inner in op.body.ops for value in inner.results}
        # The loops on which each value of the body depends.
        self.dims = {a: dims_of(*m) for a, m in zip(op.body.arguments, self.maps, strict=False)}
        for inner in op.body.ops:
            own = {inner.attributes["dim"]} if inner.name == "linalg.index" else set()
            if inner.regions:
                own = set(range(len(self.sizes)))
            found = own.union(*(self.dims.get(value, ()) for value in inner.uses))
            self.dims.update(dict.fromkeys(inner.results, found))
        self.combiners = self._combiners() if self.reduced else None
        self.products = {c: p for c in self.combiners or () if (p := self._product(c))}

    def _readers(self, value: Value) -> list[Op]:
        return [inner for inner in self.op.body.ops if value in inner.uses]

    def _term(self, combiner: Op) -> Value:
        accumulators = self.op.body.arguments[-self.count :]
        return next(value for value in combiner.operands if value not in accumulators)

    def _combiners(self) -> list[Op] | None:
        """Return the operation that folds a term into each result, if all have that form."""
        body, found = self.op.body, []
        accumulators = body.arguments[-self.count :]
        for start, end, map in zip(accumulators, body.ops[-1].operands, self.outputs, strict=True):
            maker = self.makers.get(end)
            if not maker or not maker.name.startswith(_SUMS + _ASSOCIATIVE):
                return None
            alone = self._readers(start) == [maker] and self._readers(end) == body.ops[-1:]
            has_term = sum(value in accumulators for value in maker.operands) == 1
            if not (alone and has_term and dims_of(*map) == self.kept):
                return None
            found.append(maker)
        return found

    def _product(self, combiner: Op) -> Op | None:
        term = self._term(combiner)
        maker = self.makers.get(term)
        fits = maker and maker.name in _PRODUCTS and self._readers(term) == [combiner]
        return maker if fits and combiner.name in _SUMS else None

    def _work(self) -> float:
        """Return about how many elementwise operations it takes."""
        in_blas = {*self.products, *self.products.values()}
        return sum(math.prod(value.shape) for value in self.operands) + sum(
            math.prod(self.sizes[dim] for dim in self.dims[inner.results[0]])
            / (BLAS_SPEED if inner in in_blas else 1)
            for inner in self.op.body.ops
            if inner.results
        )

    def results(self) -> list[Tensor]:
        starts = self.operands[-self.count :]
        if 0 in self.sizes:
            return starts
        if lazy := lazily(self._tightened, self.op, self.outputs, self.sizes):
            return lazy
        monitor.charge(self._work())
        loops, results = [range(size) for size in self.sizes], []

        def block(key: Key) -> list[Tensor]:
            return self._tightened(
                [loop[key[dim]] if dim in self.kept else loop for dim, loop in enumerate(loops)]
            )

        shape = [size if dim in self.kept else 1 for dim, size in enumerate(self.sizes)]
        values = gathered(block, shape, [type.element for type in self.op.types])
        for value, map, start in zip(values, self.outputs, starts, strict=True):
            plain = all(isinstance(expr, Dim) or expr == 0 for expr in map)
            whole = plain and len(dims_of(*map)) == sum(expr != 0 for expr in map)
            if whole and (result := unview(value, map)).shape == start.shape:
                results.append(result)
            else:
                key = tuple(
                    np.broadcast_to(value_at(e, points_of(loops)), value.shape) for e in map
                )
                results.append(updated(start, key, value))
        return results

    def _tightened(self, loops: list[range]) -> list[Tensor]:
        pieces = self._pieces(loops)
        return [rounding.tightened(one) for one in pieces] if self.reduced else pieces

    def _pieces(self, loops: list[range]) -> list[Tensor]:
        """Evaluate the loops, halving them until their arrays are small."""
        skipped = {v for op in (*self.products, *self.products.values()) for v in op.results}
        spans = [self.kept, *(dims for value, dims in self.dims.items() if value not in skipped)]
        if self.reduced and not self.combiners:
            spans = [self.kept]
        largest = max(spans, key=lambda dims: math.prod(len(loops[dim]) for dim in dims))
        free = [dim for dim in sorted(largest & self.kept) if len(loops[dim]) > 1]
        if not free or math.prod(len(loops[dim]) for dim in largest) <= PIECE:
            return self._evaluate(loops)
        dim = max(free, key=lambda dim: len(loops[dim]))
        middle = len(loops[dim]) // 2
        halves = loops[dim][:middle], loops[dim][middle:]
        parts = [self._pieces([*loops[:dim], half, *loops[dim + 1 :]]) for half in halves]
        return [concatenate(pair, dim) for pair in zip(*parts, strict=True)]

    def _evaluate(self, loops: list[range]) -> list[Tensor]:
        views = [view(t, map, loops) for t, map in zip(self.operands, self.maps, strict=True)]
        starts, points = views[-self.count :], [*map(Tensor, points_of(loops))]
        if not self.reduced:
            results = self._body(views, points)
        elif self.combiners:
            results = self._reduce(self.combiners, views, points, [*map(len, loops)])
        else:
            results = self._in_order(views, points, loops)
        return [value.broadcast(start.shape) for value, start in zip(results, starts, strict=True)]

    def _body(self, arguments: list[Tensor], points: list[Tensor]) -> list[Tensor]:
        frame = self.frame.inside(self.op, points)
        return frame.run(self.op.regions[0], arguments[: len(self.op.body.arguments)])

    def _reduce(
        self, combiners: list[Op], views: list[Tensor], points: list[Tensor], sizes: list[int]
    ) -> list[Tensor]:
        frame, body = self.frame.inside(self.op, points), self.op.body
        frame.values.update(zip(body.arguments, views, strict=True))
        for inner in body.ops[:-1]:
            if inner not in combiners and inner not in self.products.values():
                frame.execute(inner)
        results = []
        for combiner, start in zip(combiners, views[-self.count :], strict=True):
            if combiner.name not in _SUMS:
                term = frame.values[self._term(combiner)].broadcast(tuple(sizes))
                results.append(self._fold(combiner, term, start))
                continue
            if product := self.products.get(combiner):
                left, right = (frame.values[value] for value in product.operands)
            else:
                left, right = frame.values[self._term(combiner)], Tensor(1)
            element = combiner.element
            results.append(sums.contract(left, right, start, sizes, self.reduced, element))
        return results

    def _fold(self, combiner: Op, terms: Tensor, start: Tensor) -> Tensor:
        def merge(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
            values = dict(zip(combiner.operands, first + second, strict=True))
            return [Frame(self.frame.module, values, ()).execute(combiner)]

        rows = terms.transpose(sorted(self.kept) + self.reduced).reshape((start.data.size, -1))
        return merge([sums.fold(merge, [rows])[0].reshape(start.shape)], [start])[0]

    def _in_order(self, views: list[Tensor], points: list[Tensor], loops: list[range]) -> Any:
        """Take the reduced loops one step at a time, which suits any body."""
        if any(dims_of(*map) != self.kept for map in self.outputs):
            raise Unsupported(f"the interpreter cannot run a {self.op.name} with mixed reductions.")
        results = views[-self.count :]
        for step in itertools.product(*(loops[dim] for dim in self.reduced)):
            at = dict(zip(self.reduced, step, strict=True))

            def here(value: Tensor, at: dict[int, int] = at) -> Tensor:
                axes = enumerate(value.shape)
                key = (slice(at[d], at[d] + 1) if d in at and n > 1 else slice(n) for d, n in axes)
                return value[tuple(key)]

            results = self._body([*map(here, views[: -self.count]), *results], [*map(here, points)])
        return results


@operator(*(f"linalg.{n}" for n in (*_OTHERS, *_ELEMENTWISE, *named.PRODUCTS, *named.WINDOWS)))
def structured(
    frame: Frame,
    op: Op,
    *_: Any,
    indexing_maps: Any = None,
    iterator_types: Any = None,
    strides: Any = None,
    dilations: Any = None,
    permutation: Any = None,
    dimensions: Any = None,
    cast: Any = None,
    kind: Any = None,
) -> list[Tensor]:
    return _Loops(frame, op, frame.operands(op)).results()


@operator("linalg.index", "iree_linalg_ext.index")
def index(frame: Frame, op: Op, *, dim: int) -> Tensor:
    assert frame.indices is not None
    return frame.indices[dim]


def exponentials(scores: Tensor, axis: int | tuple[int, ...], element: str) -> Tensor:
    """Return e to each score less the largest. That shift cancels, so its error does not count."""
    scores = scores.wide()
    top = scores.data.max(axis, keepdims=True, initial=-np.inf)
    shift = Tensor(np.where(np.isfinite(top), top, 0.0))
    return rounding.exponential(applied(np.subtract, rounding.linear, scores, shift), element)


@operator("linalg.softmax")
def softmax(frame: Frame, op: Op, scores: Tensor, _: Tensor, *, dimension: int) -> Tensor:
    if not (size := math.prod(scores.shape)):
        return scores
    monitor.charge(8 * size)

    def rows(key: Key) -> list[Tensor]:
        powers = exponentials(block_of(scores, key), dimension, op.element)
        total = sums.total(powers, dimension, op.element)
        return [rounded(applied(np.divide, rounding.quotient, powers, total), op.element, 5)]

    def part(key: Key) -> Tensor:
        whole = (*key[:dimension], slice(0, scores.shape[dimension]), *key[dimension + 1 :])
        return rows(whole)[0][(*[slice(None)] * dimension, key[dimension])]

    if monitor.is_lazy:
        return Lazy(part, scores.shape, op.element)
    return gathered(rows, scores.shape, [op.element], whole=dimension)[0]


def _tiling(
    shape: Sequence[int], tiles: Sequence[int], inner: Sequence[int], outer: Sequence[int]
) -> tuple[list[int], list[int], list[int]]:
    """Return a packed tensor's padded shape, that shape split into tiles, and its axes' order."""
    tile = dict(zip(inner, tiles, strict=True))
    pairs = [(-(-size // tile.get(d, 1)), tile.get(d, 1)) for d, size in enumerate(shape)]
    order = [2 * d for d in outer or range(len(shape))] + [2 * d + 1 for d in inner]
    order += [2 * d + 1 for d in range(len(shape)) if d not in tile]
    return [a * b for a, b in pairs], [size for pair in pairs for size in pair], order


@operator("linalg.pack", "tensor.pack", "linalg.unpack", "tensor.unpack")
def pack(
    frame: Frame,
    op: Op,
    *_: Any,
    inner_dims_pos: Sequence[int],
    static_inner_tiles: Sequence[int],
    outer_dims_perm: Sequence[int] = (),
) -> Tensor:
    source, target, *rest = (frame.values[value] for value in op.operands)
    plain, packed = (target, source) if op.name.endswith("unpack") else (source, target)
    tiles = packed.shape[len(plain.shape) :]
    padded, split, order = _tiling(plain.shape, tiles, inner_dims_pos, outer_dims_perm)
    key = tuple(slice(0, size, 1) for size in plain.shape)
    if op.name.endswith("unpack"):
        tiled: Tensor = source.reshape([split[axis] for axis in order])
        return tiled.transpose(np.argsort(order).tolist()).reshape(padded)[key]
    has_padding = op.segments and op.segments[2]
    canvas = rest[0].broadcast(tuple(padded)) if has_padding else undefined(padded, op.element)
    whole = shapes.inserted(canvas, key, source)
    return whole.reshape(split).transpose(order).reshape(target.shape)
