"""The reduction passes for a reproducer, in any dialect. Each yields smaller candidates."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import attrs
import numpy as np

from halo_core._interpreter import Array
from halo_core._ir import Block, Op, Type, Value
from halo_core._ir.editing import clone, needed
from halo_core._iree.source_parts import is_tensor, is_trivial, unread
from halo_core._iree.standalone import Standalone
from halo_core._search.reduction import halves

_SIZES = re.compile(
    r"tensor<[\d?x]+|vtensor<\[[\d?,]*|^value = \d+ : (?:index|i64)$"
    r"|^(?:static_sizes|static_output_shape|limit_indices|slice_sizes) = array<i64: .*?>"
)


@attrs.frozen(eq=False)
class Reproducer:
    function: Standalone
    inputs: Mapping[Value, Array]  # For what is, or may become, an argument. A compile needs none.
    flags: Sequence[str]

    def changed(self, **parts: object) -> "Reproducer":
        function = attrs.evolve(self.function, **parts)  # type: ignore[arg-type]
        return attrs.evolve(self, function=function.pruned())


def fewer_flags(whole: Reproducer) -> Iterator[Reproducer]:
    for part in halves([flag for flag in whole.flags if "target" not in flag]):
        yield attrs.evolve(whole, flags=[flag for flag in whole.flags if flag not in part])


def fewer_results(whole: Reproducer) -> Iterator[Reproducer]:
    results = whole.function.results
    for part in (part for part in halves(range(len(results))) if len(part) < len(results)):
        yield whole.changed(results=[value for n, value in enumerate(results) if n not in part])


def shorter(whole: Reproducer) -> Iterator[Reproducer]:
    """Keep the first half of the operations, then three quarters, and so on."""
    function, work = whole.function, _work(whole.function)
    dropped = len(work)
    while dropped := dropped // 2:
        kept = function.ops[: function.ops.index(work[-dropped - 1]) + 1]
        ends = [value for op in kept if op in work for value in op.results]
        wanted = {*function.results, *unread(kept)}
        yield whole.changed(ops=kept, results=[value for value in ends if value in wanted])


def as_arguments(whole: Reproducer) -> Iterator[Reproducer]:
    """Take what some operations give as arguments."""
    function = whole.function
    inner = [
        op
        for op in _work(function)
        if all(is_tensor(v) and v not in function.results for v in op.results)
        and (not whole.inputs or all(value in whole.inputs for value in op.results))
    ]
    for part in halves(inner):
        given = dict.fromkeys((value for op in part for value in op.results), -1)
        ops = [op for op in function.ops if op not in part]
        yield whole.changed(arguments={**function.arguments, **given}, ops=ops)


def bypassed(whole: Reproducer) -> Iterator[Reproducer]:
    """Pass an operand on in place of the result of the operation that reads it."""
    function = whole.function
    for op in _work(function):
        same = (value for value in op.operands if [value.type] == op.types)
        if operand := next(same, None):
            values = {op.results[0]: operand}
            ops = [clone(other, values) for other in function.ops if other is not op]
            smaller = whole.changed(ops=ops, results=[values.get(v, v) for v in function.results])
            kept = {values[v]: array for v, array in whole.inputs.items() if v in values}
            yield attrs.evolve(smaller, inputs={**kept, **whole.inputs})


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
        whole.inputs[value].shape if value in whole.inputs else _sizes(value.type)
        for value in whole.function.arguments
    ]
    sizes = sorted({size for shape in shapes for size in shape if size > 1})
    for divisor, size in itertools.product((16, 2), reversed(sizes)):
        if size // divisor > 1 or divisor == 2:
            yield _resized(whole, size, size // divisor)


PASSES = (
    *(fewer_results, shorter, as_arguments, bypassed),
    *(fewer_flags, shorter_bodies, smaller_shapes),
)


def _work(function: Standalone) -> list[Op]:
    return [op for op in function.ops if not is_trivial(op)]


def _sizes(type: Type) -> list[int]:
    return [int(size) for size in re.findall(r"(?<=[<x\[,])\d+(?=[x,\]])", type.text)]


def _bypass(op: Op) -> Value | None:
    """Return the operand that can stand in for a scalar operation's result."""
    if not op.name.startswith(("arith.", "math.")) or len(op.results) != 1:
        return None
    return next((value for value in op.operands if value.type == op.types[0]), None)


def _resized(whole: Reproducer, old: int, new: int) -> Reproducer:
    def edit(text: str) -> str:
        number = rf"(?<=[<x ,\[]){old}(?!\d)"
        return _SIZES.sub(lambda found: re.sub(number, str(new), found[0]), text)

    function = whole.function
    values = {value: Value(Type.parse(edit(value.type.text))) for value in function.arguments}
    ops = [clone(op, values, edit) for op in function.ops]
    smaller = attrs.evolve(
        function,
        arguments={values[value]: place for value, place in function.arguments.items()},
        ops=ops,
        results=[values[value] for value in function.results],
        symbols=[clone(op, {}, edit) for op in function.symbols],
    )
    inputs = {
        values[value]: np.asarray(array[tuple(slice(new if n == old else n) for n in array.shape)])
        for value, array in whole.inputs.items()
        if value in values
    }
    return Reproducer(smaller, inputs, whole.flags)
