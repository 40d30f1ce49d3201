"""The reduction passes for a dispatch's reproducer. Each yields smaller candidates."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from halo_core import _interpreter
from halo_core._interpreter import Array
from halo_core._ir import DYNAMIC, Block, Op, Type, Value
from halo_core._ir.editing import clone, needed
from halo_core._iree.standalone import Standalone
from halo_core._search.reduction import halves

_SIZES = re.compile(r"tensor<[\d?x]*|static_(?:sizes|output_shape) = array<i64: .*?>|\d+ : index$")


@attrs.frozen(eq=False)
class Reproducer:
    function: Standalone
    inputs: Mapping[Value, Array]  # A compile needs none.
    flags: Sequence[str]
    is_source: bool = False  # Whether it is cut from the source, and not from a dispatch.

    def changed(self, **parts: object) -> "Reproducer":
        function = attrs.evolve(self.function, **parts)  # type: ignore[arg-type]
        return attrs.evolve(self, function=function.pruned())


def fewer_flags(whole: Reproducer) -> Iterator[Reproducer]:
    for part in halves([flag for flag in whole.flags if "target" not in flag]):
        yield attrs.evolve(whole, flags=[flag for flag in whole.flags if flag not in part])


def earlier_results(whole: Reproducer) -> Iterator[Reproducer]:
    """Stop at an earlier operation."""
    return (whole.changed(results=op.results) for op in _work(whole.function)[:-1])


def later_arguments(whole: Reproducer) -> Iterator[Reproducer]:
    """Start at a later operation, with random values in place of what an earlier one gives."""
    function, random = whole.function, np.random.default_rng(0)
    for op in reversed(_work(function)[:-1]):
        (value, *others), type = op.results, op.types[0]
        if others or DYNAMIC in type.shape or type.element not in ("f16", "bf16", "f32"):
            continue
        array = random.uniform(-1, 1, type.shape).astype(_interpreter.dtype(type.element))
        ops = [other for other in function.ops if other is not op]
        smaller = whole.changed(arguments={**function.arguments, value: -1}, ops=ops)
        yield attrs.evolve(smaller, inputs={**whole.inputs, value: array})


def shorter_bodies(whole: Reproducer) -> Iterator[Reproducer]:
    """Pass operands on in place of the results of an elementwise body: all, then each half."""
    ops = whole.function.ops
    for op in ops:
        if op.name != "linalg.generic" or "reduction" in op.properties["iterator_types"]:
            continue
        steps = [inner for inner in op.body.ops if _bypass(inner)]
        for part in halves(steps):
            values, kept = dict[Value, Value](), list[Op]()
            for inner in op.body.ops:
                if inner in part and (operand := _bypass(inner)):
                    values[inner.results[0]] = values.get(operand, operand)
                else:
                    kept.append(clone(inner, values))
            body = Block(op.body.arguments, [*needed(kept[:-1], kept[-1].operands)[0], kept[-1]])
            shorter = attrs.evolve(op, regions=[[body]])
            yield whole.changed(ops=[shorter if other is op else other for other in ops])


def smaller_shapes(whole: Reproducer) -> Iterator[Reproducer]:
    """Shrink every axis of one size. The IR may then be invalid, which is another fault."""
    shapes = [
        whole.inputs[value].shape if value in whole.inputs else value.type.shape
        for value in whole.function.arguments
    ]
    sizes = sorted({size for shape in shapes for size in shape if size > 1})
    for divisor, size in itertools.product((16, 2), reversed(sizes)):
        if size // divisor > 1 or divisor == 2:
            yield _resized(whole, size, size // divisor)


PASSES = (fewer_flags, earlier_results, later_arguments, shorter_bodies, smaller_shapes)


def _work(function: Standalone) -> list[Op]:
    return [op for op in function.ops if re.match(r"(linalg|iree_linalg_ext)\.(?!fill)", op.name)]


def _bypass(op: Op) -> Value | None:
    """Return the operand that can stand in for a scalar operation's result."""
    if not op.name.startswith(("arith.", "math.")) or len(op.results) != 1:
        return None
    return next((value for value in op.operands if value.type == op.types[0]), None)


def _resized(whole: Reproducer, old: int, new: int) -> Reproducer:
    def edit(text: str) -> str:
        number = rf"(?:(?<=[<x ])|^){old}(?!\d)"
        return _SIZES.sub(lambda found: re.sub(number, str(new), found[0]), text)

    function = whole.function
    values = {value: Value(Type.parse(edit(value.type.text))) for value in function.arguments}
    ops = [clone(op, values, edit) for op in function.ops]
    smaller = Standalone(
        {values[value]: place for value, place in function.arguments.items()},
        ops,
        [values[value] for value in function.results],
        [clone(op, {}, edit) for op in function.symbols],
    )
    inputs = {
        values[value]: np.asarray(array[tuple(slice(new if n == old else n) for n in array.shape)])
        for value, array in whole.inputs.items()
        if value in function.arguments
    }
    return Reproducer(smaller, inputs, whole.flags)
