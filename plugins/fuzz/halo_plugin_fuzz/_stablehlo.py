"""Programs in StableHLO. Each step is valid and well defined for any operand that it accepts."""

import math
import random
from collections import Counter
from collections.abc import Sequence

from halo_plugin_fuzz._builder import Builder, Shape, Step, Value, array, listed, require

STEPS: dict[str, Step] = {}

_WIDER = {"f16": "f32", "bf16": "f32", "i8": "i32"}
_LOWEST = {
    "f32": "0xFF800000",
    "f16": "0xFC00",
    "bf16": "0xFF80",
    "i32": "-2147483648",
    "i8": "-128",
}


def start(chance: random.Random, tried: Counter[str]) -> Builder:
    b = Builder(chance, STEPS, tried)
    b.argument(b.shape(chance.choice((1, 2, 2, 2, 3, 3, 4))), b.element())
    return b


def _step(function: Step) -> Step:
    STEPS[function.__name__] = function
    return function


def _op(
    b: Builder,
    name: str,
    operands: Sequence[Value],
    shape: Shape,
    more: str = "",
    *variants: str,
    element: str = "",
) -> Value:
    names, types = listed([v.name for v in operands]), listed([*map(b.type, operands)])
    text = f'"stablehlo.{name}"({names}) {more} : ({types}) -> {{T}}'
    return b.emit(f"stablehlo.{name}", text, shape, element or operands[0].element, *variants)


def _constant(b: Builder, number: object, element: str, shape: Shape = ()) -> Value:
    text = f"{number}.0" if isinstance(number, int) and "f" in element else str(number)
    text = {"0": "false", "1": "true"}[text] if element == "i1" else text
    value = Value(b.name(), shape, element)
    b.lines.append(f"{value.name} = stablehlo.constant dense<{text}> : {b.type(value)}")
    return value


def _combiner(b: Builder, element: str) -> tuple[str, Value, str]:
    """Return a commutative operation's name, its identity, and its region."""
    if element == "i1":
        name, identity = b.chance.choice([("or", "0"), ("and", "1")])
    else:
        name = b.chance.choice(("add", "add", "maximum"))
        identity = _LOWEST[element] if name == "maximum" else "0.0" if "f" in element else "0"
    type = f"tensor<{element}>"
    body = f"%z = stablehlo.{name} %x, %y : {type} stablehlo.return %z : {type}"
    return name, _constant(b, identity, element), f"({{^bb0(%x: {type}, %y: {type}): {body}}})"


def _index(b: Builder, low: int, high: int) -> Value:
    number = b.chance.randint(low, high)
    return b.argument((), "i32", [number]) if b.maybe() else _constant(b, number, "i32")


@_step
def unary(b: Builder, x: Value) -> Value:
    floats = ("tanh", "logistic", "floor", "cosine") if x.is_float else ("not",)
    names = ("not",) if x.element == "i1" else ("negate", "abs", "sign", *floats)
    return _op(b, b.chance.choice(names), [x], x.shape)


@_step
def binary(b: Builder, x: Value) -> Value:
    names = ("add", "subtract", "multiply", "maximum", "minimum") * (x.element != "i1")
    name = b.chance.choice(names + ("and", "or", "xor") * (not x.is_float))
    return _op(b, name, b.chance.sample([x, b.like(x.shape, x.element)], 2), x.shape)


@_step
def select(b: Builder, x: Value) -> Value:
    order = f"#stablehlo<comparison_direction {b.chance.choice(('LT', 'GE', 'EQ', 'NE'))}>"
    operands = [x, b.like(x.shape, x.element)]
    mask = _op(b, "compare", operands, x.shape, f"{{comparison_direction = {order}}}", element="i1")
    if b.maybe(0.3):
        return mask
    return _op(b, "select", [mask, b.like(x.shape, x.element), x], x.shape, element=x.element)


@_step
def convert(b: Builder, x: Value) -> Value:
    require((element := b.element()) != x.element)
    if x.element not in ("i1", "i8") and (
        element in ("i8", "f16") or x.is_float > ("f" in element)
    ):
        ends = (_constant(b, end, x.element) for end in (-100, 100))
        x = _op(b, "clamp", [next(ends), x, next(ends)], x.shape)
    return _op(b, "convert", [x], x.shape, "", f"from {x.element}", element=element)


@_step
def reshape(b: Builder, x: Value) -> Value:
    left, shape = math.prod(x.shape), list[int]()
    for _ in range(b.chance.randint(0, 3)):
        shape.append(b.chance.choice([size for size in range(1, left + 1) if left % size == 0]))
        left //= shape[-1]
    return _op(b, "reshape", [x], (*shape, left))


@_step
def transpose(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    order = b.chance.sample(range(x.rank), x.rank)
    shape = tuple(x.shape[axis] for axis in order)
    return _op(b, "transpose", [x], shape, f"{{permutation = {array(order)}}}")


@_step
def broadcast(b: Builder, x: Value) -> Value:
    require(x.rank < 4)
    axes = b.chance.sample(range(x.rank + 1), x.rank)
    axes = axes if b.maybe(0.2) else sorted(axes)
    own = {axis: size for axis, size in zip(axes, x.shape, strict=True) if size > 1 or b.maybe()}
    shape = tuple(own.get(axis) or b.size(17) for axis in range(x.rank + 1))
    return _op(b, "broadcast_in_dim", [x], shape, f"{{broadcast_dimensions = {array(axes)}}}")


@_step
def reverse(b: Builder, x: Value) -> Value:
    return _op(b, "reverse", [x], x.shape, f"{{dimensions = {array(b.axes(x))}}}")


@_step
def iota(b: Builder, x: Value) -> Value:
    require(x.element != "i1" and x.rank and max(x.shape) < 128)
    more = f"{{iota_dimension = {b.chance.randrange(x.rank)} : i64}}"
    return _op(b, "add", [x, _op(b, "iota", [], x.shape, more, element=x.element)], x.shape)


@_step
def slice_(b: Builder, x: Value) -> Value:
    require(x.rank)
    starts = [b.chance.randrange(size) * b.maybe() for size in x.shape]
    ends = [
        n if b.maybe() else b.chance.randint(s + 1, n) for s, n in zip(starts, x.shape, strict=True)
    ]
    steps = [b.chance.choice((1, 1, 1, 2, 3)) for _ in x.shape]
    shape = tuple(map(len, map(range, starts, ends, steps)))
    more = (
        f"start_indices = {array(starts)}, limit_indices = {array(ends)}, strides = {array(steps)}"
    )
    return _op(b, "slice", [x], shape, f"{{{more}}}", "strided" * (max(steps) > 1))


@_step
def pad(b: Builder, x: Value) -> Value:
    require(x.rank)
    choices = (0, 0, 1, 2, 3, *[-1] * b.maybe(0.3))
    low, high = (
        [b.chance.choice(choices if n > 2 else choices[:4]) for n in x.shape] for _ in "lh"
    )
    gaps = [b.chance.choice((0, 0, 0, 0, 1, 2)) for _ in x.shape]
    shape = tuple(
        a + z + n + (n - 1) * g for a, z, n, g in zip(low, high, x.shape, gaps, strict=True)
    )
    more = f"edge_padding_low = {array(low)}, edge_padding_high = {array(high)}"
    variants = "negative" * (min(low + high) < 0), "interior" * any(gaps)
    filler = (
        _constant(b, b.chance.randint(0, 1), x.element) if b.maybe(0.8) else b.like((), x.element)
    )
    return _op(
        b, "pad", [x, filler], shape, f"{{{more}, interior_padding = {array(gaps)}}}", *variants
    )


@_step
def concatenate(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis = b.chance.randrange(x.rank)
    sizes = [x.shape[axis] if b.maybe() else b.size(33) for _ in range(b.chance.randint(1, 2))]
    parts = [x, *(b.like(_with(x.shape, axis, size), x.element) for size in sizes)]
    shape = _with(x.shape, axis, x.shape[axis] + sum(sizes))
    return _op(
        b, "concatenate", b.chance.sample(parts, len(parts)), shape, f"{{dimension = {axis}}}"
    )


def _with(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _window(b: Builder, x: Value) -> tuple[Shape, list[Value], str]:
    """Return a part's shape, and where it starts. A start that is out of range is clamped."""
    require(x.rank)
    shape, slack = (
        tuple(n if b.maybe() else b.chance.randint(1, n) for n in x.shape),
        3 * b.maybe(0.2),
    )
    starts = [_index(b, -slack, whole - n + slack) for n, whole in zip(shape, x.shape, strict=True)]
    return shape, starts, "clamped" * bool(slack)


@_step
def dynamic_slice(b: Builder, x: Value) -> Value:
    shape, starts, variant = _window(b, x)
    return _op(
        b, "dynamic_slice", [x, *starts], shape, f"{{slice_sizes = {array(shape)}}}", variant
    )


@_step
def update(b: Builder, x: Value) -> Value:
    shape, starts, variant = _window(b, x)
    operands = [x, b.like(shape, x.element), *starts]
    return _op(b, "dynamic_update_slice", operands, x.shape, "", variant, b.origin(x))


@_step
def dot(b: Builder, x: Value) -> Value:
    require(x.element != "i1" and 0 < x.rank < 4)
    axes = b.chance.sample(range(x.rank), x.rank) if b.maybe() else [*range(x.rank)][::-1]
    summed = axes[: 1 + (x.rank > 2 and b.maybe(0.2))]
    batch = [axis for axis in axes[len(summed) :][-1:] if b.maybe(0.3)]
    columns = b.shape(b.chance.choice((0, 1, 1, 1, 2)), 65)
    sizes = [*(x.shape[axis] for axis in batch + summed), *columns]
    order = b.chance.sample(range(len(sizes)), len(sizes)) if b.maybe() else [*range(len(sizes))]
    y = b.like(tuple(sizes[n] for n in order), x.element)
    places, shared = [order.index(n) for n in range(len(sizes))], len(batch + summed)
    fields = {
        "lhs_batching": batch,
        "rhs_batching": places[: len(batch)],
        "lhs_contracting": summed,
        "rhs_contracting": places[len(batch) : shared],
    }
    numbers = listed([f"{name}_dimensions = {own}" for name, own in fields.items() if own])
    rows = [size for axis, size in enumerate(x.shape) if axis not in batch + summed]
    shape = (*sizes[: len(batch)], *rows, *(y.shape[axis] for axis in sorted(places[shared:])))
    element = _WIDER.get(x.element, x.element) if b.maybe(0.8) else x.element
    more = f"{{dot_dimension_numbers = #stablehlo.dot<{numbers}>}}"
    return _op(b, "dot_general", [x, y], shape, more, "batched" * bool(batch), element=element)


def _sliding(b: Builder, sizes: Sequence[int]) -> tuple[list[list[int]], Shape]:
    """Return each axis's window, stride, dilation and two paddings, and the counts of windows."""
    choices = ((1, 2, 3, 3), (1, 1, 2), (1, 1, 1, 2), (0, 0, 1), (0, 0, 1, 2))
    rows = [[*map(b.chance.choice, choices)] for _ in sizes]
    counts = [
        (n + a + z - (w - 1) * d - 1) // s + 1
        for n, (w, s, d, a, z) in zip(sizes, rows, strict=True)
    ]
    require(min(counts) > 0)
    return [*map(list, zip(*rows, strict=True))], tuple(counts)


def _padding(low: Sequence[int], high: Sequence[int]) -> str:
    return (
        f"padding = dense<{[*map(list, zip(low, high, strict=True))]}> : tensor<{len(low)}x2xi64>"
    )


@_step
def convolution(b: Builder, x: Value) -> Value:
    require(x.element != "i1" and x.rank in (3, 4))
    spatial, is_last = [*map(str, range(x.rank - 2))], b.maybe(0.6)
    layout = ["b", *spatial, "f"] if is_last else ["b", "f", *spatial]
    sizes = dict(zip(layout, x.shape, strict=True))
    (window, strides, dilations, low, high), counts = _sliding(b, [sizes[axis] for axis in spatial])
    groups = b.chance.choice([1, 1, sizes["f"], *(n for n in (2, 3) if sizes["f"] % n == 0)])
    own = {"i": sizes["f"] // groups, "o": groups * b.size(17 if groups == 1 else 2)}
    own |= zip(spatial, window, strict=True)
    taps = [*spatial, "i", "o"] if is_last else ["o", "i", *spatial]
    kernel = b.like(tuple(own[axis] for axis in taps), x.element)
    sizes |= {"f": own["o"], **dict(zip(spatial, counts, strict=True))}
    more = (
        f"{{dimension_numbers = #stablehlo.conv<[{listed(layout)}]x[{listed(taps)}]->"
        f"[{listed(layout)}]>, window_strides = {array(strides)}, "
        f"rhs_dilation = {array(dilations)}, "
        f"{_padding(low, high)}, feature_group_count = {groups}, batch_group_count = 1}}"
    )
    variants = "grouped" * (groups > 1), "dilated" * (max(dilations) > 1), f"{x.rank - 2}d"
    element = _WIDER.get(x.element, x.element)
    return _op(
        b, "convolution", [x, kernel], tuple(sizes.values()), more, *variants, element=element
    )


@_step
def reduce(b: Builder, x: Value) -> Value:
    axes, (name, identity, region) = b.axes(x), _combiner(b, x.element)
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    return _op(b, "reduce", [x, identity], shape, f"{region} {{dimensions = {array(axes)}}}", name)


@_step
def pool(b: Builder, x: Value) -> Value:
    require(x.rank)
    axes, (name, identity, region) = b.axes(x)[:2], _combiner(b, x.element)
    rows, counts = _sliding(b, [x.shape[axis] for axis in axes])
    window, strides, dilations, low, high, shape = (
        [row[axes.index(axis)] if axis in axes else other[axis] for axis in range(x.rank)]
        for row, other in zip(
            (*rows, counts), (*[[1] * 9] * 3, *[[0] * 9] * 2, x.shape), strict=True
        )
    )
    more = f"window_dimensions = {array(window)}, window_strides = {array(strides)}"
    more += f", window_dilations = {array(dilations)}, {_padding(low, high)}"
    variants = name, "pool", "dilated" * (max(dilations) > 1)
    return _op(b, "reduce_window", [x, identity], tuple(shape), f"{region} {{{more}}}", *variants)


@_step
def scan(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis, (name, identity, region) = b.chance.randrange(x.rank), _combiner(b, x.element)
    require(x.shape[axis] < 66)
    window = _with((1,) * x.rank, axis, x.shape[axis])
    edges = b.chance.sample([[n - 1 for n in window], [0] * x.rank], 2)
    more = f"{region} {{window_dimensions = {array(window)}, {_padding(*edges)}}}"
    return _op(b, "reduce_window", [x, identity], x.shape, more, name, "scan")


def _indices(b: Builder, x: Value, *, are_unique: bool) -> tuple[int, Value, str]:
    """Return an axis, and positions along it. One out of range is clamped, or dropped."""
    require(x.rank)
    axis, slack = b.chance.randrange(x.rank), 2 * b.maybe(0.15)
    places = range(-slack, x.shape[axis] + slack)
    count = b.size(len(places) if are_unique else 33)
    numbers = b.chance.sample(places, count) if are_unique else b.chance.choices(places, k=count)
    is_outside = not all(0 <= number < x.shape[axis] for number in numbers)
    return axis, b.argument((count, 1), "i32", numbers), "outside" * is_outside


@_step
def gather(b: Builder, x: Value) -> Value:
    axis, indices, variant = _indices(b, x, are_unique=False)
    kept = [n if b.maybe(0.8) else b.chance.randint(1, n) for n in x.shape]
    place, sizes = axis if b.maybe() else 0, _with(tuple(kept), axis, 1)
    rest = [*sizes[:axis], *sizes[axis + 1 :]]
    offsets = [n for n in range(x.rank) if n != place]
    numbers = (
        f"offset_dims = {offsets}, collapsed_slice_dims = [{axis}], start_index_map = [{axis}]"
    )
    more = f"dimension_numbers = #stablehlo.gather<{numbers}, index_vector_dim = 1>"
    shape = (*rest[:place], indices.shape[0], *rest[place:])
    return _op(
        b, "gather", [x, indices], shape, f"{{{more}, slice_sizes = {array(sizes)}}}", variant
    )


@_step
def scatter(b: Builder, x: Value) -> Value:
    is_unique, type = b.maybe(), f"tensor<{x.element}>"
    axis, indices, variant = _indices(b, x, are_unique=is_unique)
    replacing = f"({{^bb0(%x: {type}, %y: {type}): stablehlo.return %y : {type}}})"
    region = replacing if is_unique and b.maybe() else _combiner(b, x.element)[2]
    updates = b.like((indices.shape[0], *x.shape[:axis], *x.shape[axis + 1 :]), x.element)
    numbers = f"update_window_dims = {[*range(1, x.rank)]}, inserted_window_dims = [{axis}]"
    numbers += f", scatter_dims_to_operand_dims = [{axis}], index_vector_dim = 1"
    more = f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"
    more = f"{region} {{{more}, unique_indices = {str(is_unique).lower()}}}"
    variants = variant, b.origin(x), "inner" * bool(axis)
    return _op(b, "scatter", [x, indices, updates], x.shape, more, *variants)


@_step
def sort(b: Builder, x: Value) -> Value:
    require(x.rank)
    type, order = f"tensor<{x.element}>", b.chance.choice(("LT", "GT"))
    body = f"%z = stablehlo.compare {order}, %x, %y : ({type}, {type}) -> tensor<i1>"
    region = f"({{^bb0(%x: {type}, %y: {type}): {body} stablehlo.return %z : tensor<i1>}})"
    more = f"{region} {{dimension = {b.chance.randrange(x.rank)}, is_stable = true}}"
    return _op(b, "sort", [x], x.shape, more, b.origin(x))


@_step
def loop(b: Builder, x: Value) -> Value:
    """Apply a step that keeps the type, a few times."""
    zero, one, count = _constant(b, 0, "i32"), _constant(b, 1, "i32"), _index(b, 0, 3)
    counter, (carried, inner, result) = b.name(), b.nested(x, (binary, update, reverse, unary))
    end, types, int_ = b.name(), f"tensor<i32>, {b.type(x)}", "tensor<i32>"
    b.lines += [
        f"{end}:2 = stablehlo.while({counter} = {zero.name}, {carried} = {x.name}) : {types}",
        "cond {",
        f"%more = stablehlo.compare LT, {counter}, {count.name} : ({int_}, {int_}) -> tensor<i1>",
        "stablehlo.return %more : tensor<i1> } do {",
        *inner,
        f"%next = stablehlo.add {counter}, {one.name} : {int_}",
        f"stablehlo.return %next, {result} : {types} }}",
    ]
    return b.emit(
        "stablehlo.while", f"stablehlo.convert {end}#1 : {{T}}", x.shape, x.element, b.origin(x)
    )
