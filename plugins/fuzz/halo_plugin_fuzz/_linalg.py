"""Programs in `linalg` and `tensor`, some of whose sizes may be dynamic."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence

from halo_plugin_fuzz._builder import Builder, Shape, Step, Value, listed, require

STEPS: dict[str, Step] = {}

Axes = Sequence[object]  # An indexing map's results: loops by number, or expressions.

_WIDER = {"f16": "f32", "bf16": "f32", "i8": "i32"}
_COMBINERS = {"f": ("addf", "maximumf"), "i": ("addi", "maxsi", "xori"), "b": ("ori", "xori")}
_BINARY = {
    "f": ("subf", "mulf", "minimumf"),
    "i": ("subi", "muli", "minsi", "andi"),
    "b": ("andi",),
}


def start(chance: random.Random, tried: Counter[str]) -> Builder:
    b = Builder(chance, STEPS, tried)
    x = b.argument(b.shape(chance.choice((1, 2, 2, 2, 3, 3, 4))), b.element())
    if b.maybe(0.3):
        axes = {x.shape[axis]: axis for axis in b.axes(x)}
        b.dynamic = {size: b.name() for size in axes}
        for size, axis in axes.items():
            b.lines.append(f"%axis{axis} = arith.constant {axis} : index")
            b.lines.append(f"{b.dynamic[size]} = tensor.dim {x.name}, %axis{axis} : {b.type(x)}")
        b.features |= {"tensor.dim"}
    return b


def _step(function: Step) -> Step:
    STEPS[function.__name__] = function
    return function


def _kind(element: str) -> str:
    return "b" if element == "i1" else "f" if "f" in element else "i"


def _scalar(b: Builder, number: int, element: str) -> str:
    text = f"{float(number) if 'f' in element else number} : {element}"
    b.lines.append(f"{(name := b.name())} = arith.constant {text}")
    return name


def _empty(b: Builder, shape: Shape, element: str) -> Value:
    sizes = listed([b.dynamic[size] for size in shape if size in b.dynamic])
    value = Value(b.name(), shape, element)
    b.lines.append(f"{value.name} = tensor.empty({sizes}) : {b.type(value)}")
    return value


def _start(b: Builder, shape: Shape, element: str) -> Value:
    """Return what a reduction accumulates into: mostly a fill, and now and then any value."""
    if b.maybe(0.15):
        return b.like(shape, element)
    number, empty = _scalar(b, b.maybe(0.2) * 1, element), _empty(b, shape, element)
    text = f"linalg.fill ins({number} : {element}) outs({empty.name} : {{T}}) -> {{T}}"
    return b.emit("linalg.fill", text, shape, element)


def _operands(b: Builder, inputs: Sequence[Value], output: Value) -> str:
    given = f"{listed([v.name for v in inputs])} : {listed([*map(b.type, inputs)])}"
    return f"ins({given}) outs({output.name} : {{T}})"


def _maps(loops: int, every: Sequence[Axes]) -> str:
    def one(axes: Axes) -> str:
        results = [f"d{axis}" if isinstance(axis, int) else axis for axis in axes]
        return f"affine_map<({listed([f'd{n}' for n in range(loops)])}) -> ({listed(results)})>"

    return f"indexing_maps = [{listed([*map(one, every)])}]"


def _generic(
    b: Builder, loops: int, operands: Sequence[tuple[Value, Axes]], body: str, *variants: str
) -> Value:
    """The last operand is the output. `body` computes %z from %s0, %s1 and so on."""
    *inputs, output = values = [value for value, _ in operands]
    kinds = ['"parallel"' if n in operands[-1][1] else '"reduction"' for n in range(loops)]
    traits = (
        f"{{{_maps(loops, [axes for _, axes in operands])}, iterator_types = [{listed(kinds)}]}}"
    )
    scalars = listed([f"%s{n}: {value.element}" for n, value in enumerate(values)])
    block = f"{{^bb0({scalars}): {body} linalg.yield %z : {output.element}}}"
    text = f"linalg.generic {traits} {_operands(b, inputs, output)} {block} -> {{T}}"
    return b.emit("linalg.generic", text, output.shape, output.element, *variants, b.origin(output))


def _mapped(b: Builder, x: Value, body: str, variant: str, element: str = "") -> Value:
    axes = [*range(x.rank)]
    return _generic(
        b, x.rank, [(x, axes), (_empty(b, x.shape, element or x.element), axes)], body, variant
    )


def _widened(name: str, source: str, target: str) -> str:
    if source == target:
        return f"{name}w = arith.bitcast {name} : {source} to {target}"
    return f"{name}w = arith.{'extf' if 'f' in source else 'extsi'} {name} : {source} to {target}"


@_step
def elementwise(b: Builder, x: Value) -> Value:
    """The other operand may be transposed, and broadcast."""
    own, kind = [*range(x.rank)], _kind(x.element)
    axes = b.chance.sample(own, b.chance.randint(0, x.rank)) if b.maybe() else own
    y = b.like(tuple(x.shape[axis] for axis in axes), x.element)
    body = f"%z = arith.{b.chance.choice(_BINARY[kind] + _COMBINERS[kind])} %s0, %s1 : {x.element}"
    operands = [(x, own), (y, axes), (_empty(b, x.shape, x.element), own)]
    return _generic(b, x.rank, operands, body, "elementwise")


@_step
def function(b: Builder, x: Value) -> Value:
    require(x.is_float)
    name = b.chance.choice(("tanh", "absf", "floor", "erf", "roundeven"))
    return _mapped(b, x, f"%z = math.{name} %s0 : {x.element}", "function")


@_step
def cast(b: Builder, x: Value) -> Value:
    targets = {"f32": "truncf bf16", "f16": "extf f32", "bf16": "extf f32", "i1": "extui i8"}
    targets |= {"i32": b.chance.choice(("trunci i8", "trunci i1")), "i8": "sitofp f16"}
    name, element = targets[x.element].split()
    return _mapped(b, x, f"%z = arith.{name} %s0 : {x.element} to {element}", "cast", element)


@_step
def mask(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    first, second = b.chance.sample(range(x.rank), 2)
    body = f"%i = linalg.index {first} : index %j = linalg.index {second} : index "
    body += (
        f"%c = arith.cmpi ule, %i, %j : index %z = arith.select %c, %s0, {_scalar(b, 0, x.element)}"
    )
    return _mapped(b, x, f"{body} : {x.element}", "index")


@_step
def transpose(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    order = b.chance.sample(range(x.rank), x.rank)
    output = _empty(b, tuple(x.shape[axis] for axis in order), x.element)
    text = f"linalg.transpose {_operands(b, [x], output)} permutation = {order}"
    return b.emit("linalg.transpose", text, output.shape, x.element)


@_step
def broadcast(b: Builder, x: Value) -> Value:
    require(x.rank < 4)
    axis = b.chance.randint(0, x.rank)
    output = _empty(b, (*x.shape[:axis], b.size(33), *x.shape[axis:]), x.element)
    text = f"linalg.broadcast {_operands(b, [x], output)} dimensions = [{axis}]"
    return b.emit("linalg.broadcast", text, output.shape, x.element)


@_step
def reduce(b: Builder, x: Value) -> Value:
    axes, name = b.axes(x), b.chance.choice(_COMBINERS[_kind(x.element)])
    kept = [axis for axis in range(x.rank) if axis not in axes]
    output = _start(b, tuple(x.shape[axis] for axis in kept), x.element)
    body = f"%z = arith.{name} %s0, %s1 : {x.element}"
    return _generic(b, x.rank, [(x, range(x.rank)), (output, kept)], body, "reduction")


@_step
def matmul(b: Builder, x: Value) -> Value:
    require(x.element != "i1" and x.rank in (2, 3))
    columns = () if x.rank == 2 and b.maybe(0.2) else (b.size(129),)
    y = b.like((*x.shape[:-2], x.shape[-1], *columns), x.element)
    output = _start(b, (*x.shape[:-1], *columns), _WIDER.get(x.element, x.element))
    name = f"linalg.{'batch_matmul' if x.rank == 3 else 'matmul' if columns else 'matvec'}"
    text = f"{name} {_operands(b, [x, y], output)} -> {{T}}"
    return b.emit(name, text, output.shape, output.element, b.origin(output))


@_step
def contraction(b: Builder, x: Value) -> Value:
    """Any order of axes, with a batch or a second reduction now and then."""
    require(x.element != "i1" and x.rank)
    axes, sizes = b.chance.sample(range(x.rank), x.rank), [*x.shape, b.size(65)]
    summed = axes[: 1 + b.maybe(0.25)]
    theirs = [*summed, *axes[len(summed) :][: b.maybe(0.3)], x.rank]
    kept = [axis for axis in range(x.rank + 1) if axis not in summed]
    theirs, kept = (b.chance.sample(own, len(own)) if b.maybe() else own for own in (theirs, kept))
    y, wide = b.like(tuple(sizes[n] for n in theirs), x.element), _WIDER.get(x.element, x.element)
    output, kind = _start(b, tuple(sizes[n] for n in kept), wide), _kind(wide)
    body = " ".join(_widened(name, x.element, wide) for name in ("%s0", "%s1"))
    body += f" %p = arith.mul{kind} %s0w, %s1w : {wide} %z = arith.add{kind} %s2, %p : {wide}"
    operands = [(x, range(x.rank)), (y, theirs), (output, kept)]
    return _generic(b, x.rank + 1, operands, body, "contraction")


@_step
def convolution(b: Builder, x: Value) -> Value:
    require(x.element != "i1" and x.rank == 4)
    taps, strides, dilations = (
        [b.chance.choice(c) for _ in "hw"] for c in ((1, 2, 3), *[(1, 1, 2)] * 2)
    )
    name = b.chance.choice(("conv_2d_nhwc_hwcf", "conv_2d_nchw_fchw", "depthwise_conv_2d_nhwc_hwc"))
    (n, *sizes, c), f = (
        x.shape if "nhwc" in name else (x.shape[0], *x.shape[2:], x.shape[1]),
        b.size(33),
    )
    rows = zip(sizes, taps, strides, dilations, strict=True)
    counts = [(size - (k - 1) * d - 1) // s + 1 for size, k, s, d in rows]
    require(min(counts) > 0)
    kernel, shape = {
        "hwcf": ((*taps, c, f), (n, *counts, f)),
        "fchw": ((f, c, *taps), (n, f, *counts)),
        "hwc": ((*taps, c), (n, *counts, c)),
    }[name.rpartition("_")[2]]
    y, output = b.like(kernel, x.element), _start(b, shape, _WIDER.get(x.element, x.element))
    steps = f"strides = dense<{strides}> : tensor<2xi64>"
    steps += f", dilations = dense<{dilations}> : tensor<2xi64>"
    text = f"linalg.{name} {{{steps}}} {_operands(b, [x, y], output)} -> {{T}}"
    return b.emit(f"linalg.{name}", text, shape, output.element, b.origin(output))


@_step
def softmax(b: Builder, x: Value) -> Value:
    require(x.is_float and x.rank)
    operands = _operands(b, [x], _empty(b, x.shape, x.element))
    text = f"linalg.softmax dimension({b.chance.randrange(x.rank)}) {operands} -> {{T}}"
    return b.emit("linalg.softmax", text, x.shape, x.element)


@_step
def attention(b: Builder, x: Value) -> Value:
    require(x.is_float and x.rank == 3)
    (batch, rows, depth), keys, width = x.shape, b.size(65), b.size(65)
    b.lines.append(f"{(scale := b.name())} = arith.constant {0.25 / depth**0.5:.4f} : {x.element}")
    operands = [x, *(b.like((batch, keys, size), x.element) for size in (depth, width))]
    output = _empty(b, (batch, rows, width), x.element)
    names = listed([*(value.name for value in operands), scale, output.name])
    maps = _maps(5, [(0, 1, 3), (0, 4, 3), (0, 4, 2), (), (0, 1, 2)])
    region = '({^bb0(%s: f32): "iree_linalg_ext.yield"(%s) : (f32) -> ()})'
    type = f"({listed([*map(b.type, operands), x.element])}, {{T}}) -> {{T}}"
    text = f'"iree_linalg_ext.attention"({names}) <{{{maps}}}> {region} : {type}'
    return b.emit(
        "iree_linalg_ext.attention", text, output.shape, x.element, "wide" * (depth > 128)
    )


@_step
def lookup(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis, count, own = b.chance.randrange(x.rank), b.size(33), [*range(x.rank)]
    indices = b.argument((count,), "i32", b.chance.choices(range(x.shape[axis]), k=count))
    output = _empty(b, (*x.shape[:axis], count, *x.shape[axis + 1 :]), x.element)
    steps = [
        "arith.index_cast %s0 : i32 to index" if n == axis else f"linalg.index {n} : index"
        for n in own
    ]
    body = " ".join(f"%i{n} = {step}" for n, step in enumerate(steps))
    body += f" %z = tensor.extract {x.name}[{listed([f'%i{n}' for n in own])}] : {b.type(x)}"
    return _generic(b, x.rank, [(indices, [axis]), (output, own)], body, "lookup")


def _box(b: Builder, x: Value) -> tuple[Shape, str, str]:
    """Return a part's shape, its offsets, sizes and strides as text, and its variant."""
    require(x.rank)
    starts = [b.chance.randrange(size) * b.maybe() for size in x.shape]
    steps = [b.chance.choice((1, 1, 1, 1, 2)) for _ in x.shape]
    most = map(len, map(range, starts, x.shape, steps))
    shape = tuple(size if b.maybe() else b.chance.randint(1, size) for size in most)
    sizes = listed([b.dynamic.get(size, size) for size in shape])
    return shape, f"{starts} [{sizes}] {steps}", "strided" * (max(steps) > 1)


@_step
def extract(b: Builder, x: Value) -> Value:
    shape, box, variant = _box(b, x)
    text = f"tensor.extract_slice {x.name}{box} : {b.type(x)} to {{T}}"
    return b.emit("tensor.extract_slice", text, shape, x.element, variant)


@_step
def insert(b: Builder, x: Value) -> Value:
    shape, box, variant = _box(b, x)
    y = b.like(shape, x.element)
    text = f"tensor.insert_slice {y.name} into {x.name}{box} : {b.type(y)} into {{T}}"
    return b.emit("tensor.insert_slice", text, x.shape, x.element, variant, b.origin(x))


def _retyped(
    b: Builder, name: str, text: str, shape: Shape, element: str, is_open: Callable[[int], bool]
) -> Value:
    """Add an operation whose result has dynamic axes of its own, and cast it to the usual type."""
    sizes = ("?" if is_open(axis) else str(size) for axis, size in enumerate(shape))
    own = f"tensor<{'x'.join([*sizes, element])}>"
    result = b.emit(name, text.replace("{T}", own), shape, element)
    if own == b.type(result):
        return result
    return b.emit("tensor.cast", f"tensor.cast {result.name} : {own} to {{T}}", shape, element)


@_step
def pad(b: Builder, x: Value) -> Value:
    require(x.rank)
    low, high = ([b.chance.choice((0, 0, 1, 2, 7)) for _ in x.shape] for _ in "lh")
    indices, filler = listed([f"%i{n}: index" for n in range(x.rank)]), _scalar(b, 1, x.element)
    text = f"tensor.pad {x.name} low{low} high{high} {{^bb0({indices}): tensor.yield {filler}"
    text += f" : {x.element}}} : {b.type(x)} to {{T}}"
    shape = tuple(map(sum, zip(x.shape, low, high, strict=True)))
    return _retyped(b, "tensor.pad", text, shape, x.element, lambda n: x.shape[n] in b.dynamic)


@_step
def concat(b: Builder, x: Value) -> Value:
    require(x.rank)
    axis, size = b.chance.randrange(x.rank), b.size(33)
    parts = b.chance.sample(
        [x, b.like((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.element)], 2
    )
    shape = (*x.shape[:axis], x.shape[axis] + size, *x.shape[axis + 1 :])
    names, types = listed([part.name for part in parts]), listed([*map(b.type, parts)])

    def is_open(n: int) -> bool:
        return any(part.shape[n] in b.dynamic for part in parts)

    text = f"tensor.concat dim({axis}) {names} : ({types}) -> {{T}}"
    return _retyped(b, "tensor.concat", text, shape, x.element, is_open)


@_step
def collapse(b: Builder, x: Value) -> Value:
    require(x.rank > 1)
    axis = b.chance.randrange(x.rank - 1)
    groups = [[n, n + 1] if n == axis else [n] for n in range(x.rank) if n != axis + 1]
    shape = tuple(math.prod(x.shape[n] for n in group) for group in groups)

    def is_open(n: int) -> bool:
        return any(x.shape[own] in b.dynamic for own in groups[n])

    text = f"tensor.collapse_shape {x.name} {groups} : {b.type(x)} into {{T}}"
    return _retyped(b, "tensor.collapse_shape", text, shape, x.element, is_open)


@_step
def expand(b: Builder, x: Value) -> Value:
    require(0 < x.rank < 4)
    axis = b.chance.randrange(x.rank)
    inner = b.chance.choice([n for n in range(1, x.shape[axis] + 1) if x.shape[axis] % n == 0])
    shape = (*x.shape[:axis], x.shape[axis] // inner, inner, *x.shape[axis + 1 :])
    require(
        (x.shape[axis] in b.dynamic) == any(size in b.dynamic for size in shape[axis : axis + 2])
    )
    groups = [[n, n + 1] if n == axis else [n + (n > axis)] for n in range(x.rank)]
    sizes = listed([b.dynamic.get(size, size) for size in shape])
    text = f"tensor.expand_shape {x.name} {groups} output_shape [{sizes}] : {b.type(x)} into {{T}}"
    return b.emit("tensor.expand_shape", text, shape, x.element)


@_step
def loop(b: Builder, x: Value) -> Value:
    """Apply a step that keeps the type, a few times."""
    low, high, step = (_scalar(b, number, "index") for number in (0, b.chance.randint(1, 3), 1))
    carried, inner, result = b.nested(x, (elementwise, insert, function))
    text = f"scf.for %n = {low} to {high} step {step} iter_args({carried} = {x.name}) -> ({{T}})"
    text += f" {{ {' '.join(inner)} scf.yield {result} : {{T}} }}"
    return b.emit("scf.for", text, x.shape, x.element, b.origin(x))
