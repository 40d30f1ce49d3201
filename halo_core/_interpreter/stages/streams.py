"""`stream.tensor` and `stream.async`: the host program before its commands have buffers."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from halo_core._interpreter import shapes
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.shapes import Values
from halo_core._interpreter.simulator import stream as commands
from halo_core._interpreter.simulator.memory import Buffer, Resource
from halo_core._interpreter.simulator.stream import NOW, Resources
from halo_core._interpreter.simulator.threads import BufferRange
from halo_core._interpreter.stages.machine import StagedModule
from halo_core._interpreter.stages.memory import Memory, element_size
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Op, Symbol, Type, Value

_ZERO = Tensor(0)
_ALIGNMENT = 64


def _module(frame: Frame) -> StagedModule:
    assert isinstance(frame.module, StagedModule)
    return frame.module


def _new(size: Tensor | int) -> Resource:
    return Resource(Buffer(int(size)), 0, int(size))


def _copied(frame: Frame, op: Op, source: Resource, start: Tensor, size: Tensor) -> Resource:
    commands.copy(frame, op, source, size, start, target := _new(size), size, _ZERO, size)
    return target


def _writable(frame: Frame, op: Op, operand: Value) -> Resource:
    """Return the resource that a tied operation writes to."""
    resource: Resource = frame.values[operand]
    if _module(frame).will_be_copied(operand):
        return _copied(frame, op, resource, _ZERO, commands.size_of(frame, op, resource))
    return resource


def _view(resource: Resource, type: Type, sizes: Values) -> Memory:
    return Memory.of(resource, type.element, type.sizes(iter(sizes)))


def _holding(value: Tensor, element: str, size: Tensor | None = None) -> Resource:
    resource = _new(value.data.size * element_size(element) if size is None else size)
    Memory.of(resource, element, value.shape).value = value
    return resource


def _box(starts: Values, sizes: Sequence[Any]) -> tuple[slice, ...]:
    pairs = zip(map(int, starts), map(int, sizes), strict=True)
    return tuple(slice(start, start + size, 1) for start, size in pairs)


@operator("stream.tensor.sizeof")
def size_of(frame: Frame, op: Op, *sizes: Tensor, encoding: Type) -> Tensor:
    return Tensor(math.prod(encoding.sizes(iter(sizes))) * element_size(encoding.element))


@operator("stream.tensor.empty", "stream.async.alloca")
def empty(frame: Frame, op: Op, *sizes: Tensor, result_encoding: Any = None) -> Resource:
    return _new(sizes[-1])


@operator("stream.tensor.constant", "stream.async.constant")
def constant(frame: Frame, op: Op, *_: Tensor, value: Any, result_encoding: Any = None) -> Resource:
    return _holding(frame.module.constant(value, value.type.element), value.type.element)


@operator("stream.resource.constants")
def constants(frame: Frame, op: Op, *_: Tensor, values: Sequence[Any]) -> list[Any]:
    return [*(constant(frame, op, value=value) for value in values), NOW]


@operator("stream.tensor.splat", "stream.async.splat")
def splat(frame: Frame, op: Op, value: Tensor, *sizes: Tensor, result_encoding: Any = None) -> Any:
    element = op.operand_types[0].element
    return _holding(value.broadcast((int(sizes[-1]) // element_size(element),)), element, sizes[-1])


@operator("stream.async.cast", "stream.async.barrier")
def same(frame: Frame, op: Op, source: Resource, *_: Tensor) -> Resource:
    return source


@operator("stream.tensor.clone", "stream.async.clone", "stream.async.transfer")
def clone(
    frame: Frame,
    op: Op,
    *_: Any,
    source_encoding: Any = None,
    result_encoding: Any = None,
    source_affinity: Any = None,
    result_affinity: Any = None,
    target_affinity: Any = None,
) -> Resource:
    source, *_sizes, size = frame.operands(op)
    return _copied(frame, op, source, _ZERO, size)


@operator("stream.tensor.encode")
def encode(
    frame: Frame,
    op: Op,
    source: Resources,
    sizes: Values,
    *rest: Values,
    source_encoding: Type,
    result_encoding: Type,
) -> Resource:
    """Until code generation gives an encoding its layout, every dispatch reads it as plain."""
    value = _view(source[0], source_encoding, sizes).value
    return _holding(value, result_encoding.element, rest[2][0])


@operator("stream.tensor.slice")
def tensor_slice(
    frame: Frame,
    op: Op,
    source: Resources,
    *lists: Values,
    source_encoding: Type,
    result_encoding: Any,
) -> Resource:
    sizes, _, starts, lengths, _, (size,) = lists
    part = _view(source[0], source_encoding, sizes).value[_box(starts, lengths)]
    return _holding(part, source_encoding.element, size)


@operator("stream.tensor.update", "stream.tensor.fill", "stream.tensor.store")
def tensor_update(
    frame: Frame, op: Op, *groups: Any, target_encoding: Type, update_encoding: Type | None = None
) -> Resource:
    _, sizes, _, starts, *rest = groups
    if update_encoding:
        part = _view(rest[0][0], update_encoding, rest[1]).value
    else:
        part = rest[-1][0].broadcast(tuple(map(int, rest[0])) if rest[1:] else (1,) * len(starts))
    memory = _view(target := _writable(frame, op, op.operands[0]), target_encoding, sizes)
    memory.value = shapes.inserted(memory.value, _box(starts, part.shape), part)
    return target


@operator("stream.tensor.load")
def tensor_load(
    frame: Frame, op: Op, source: Resources, *lists: Values, source_encoding: Type
) -> Any:
    return _view(source[0], source_encoding, lists[0]).value[tuple(map(int, lists[2]))]


@operator("stream.async.slice")
def slice_(frame: Frame, op: Op, source: Resource, *numbers: Tensor) -> Resource:
    return _copied(frame, op, source, numbers[1], numbers[-1])


@operator("stream.async.fill", "stream.async.store")
def fill(frame: Frame, op: Op, _: Resource, size: Tensor, start: Tensor, *rest: Tensor) -> Resource:
    target, element = _writable(frame, op, op.operands[0]), op.operand_types[-1].element
    shape = (int(rest[1]) // element_size(element) if rest[1:] else 1,)
    memory = Memory.of(Resource(target.buffer, target.offset + int(start)), element, shape)
    memory.value = rest[-1].broadcast(shape)
    return target


@operator("stream.async.update", "stream.async.copy")
def update(frame: Frame, op: Op, *operands: Any) -> Resource:
    _, size, place, _, source, _, *rest = operands
    target = _writable(frame, op, op.operands[0])
    start, length = rest[0] if rest else _ZERO, operands[-1]
    commands.copy(frame, op, source, size, start, target, size, place, length)
    return target


operator("stream.async.load")(commands.load)


@operator("stream.tensor.dispatch", "stream.async.dispatch")
def dispatch(
    frame: Frame,
    op: Op,
    workload: Values,
    operands: Sequence[Any],
    *lists: Values,
    entry_points: Sequence[Symbol],
    tied_operands: Sequence[int] = (),
    operand_encodings: Any = None,
    result_encodings: Any = None,
) -> list[Resource]:
    is_async = op.name == "stream.async.dispatch"
    given, results, new = list(operands), [], []
    for number, size in enumerate(lists[-1 if is_async else -2]):
        if tied_operands and (tied := tied_operands[number]) >= 0:
            given[tied] = _writable(frame, op, op.segments[1][tied])
            results.append(given[tied])
        else:
            new.append(_new(size))
            results.append(new[-1])
    resources = [one for one in given if isinstance(one, Resource)]
    starts = itertools.chain(map(int, lists[1] if is_async else ()), itertools.repeat(0))
    bindings = [
        BufferRange(Resource(one.buffer, one.offset + start), one.buffer.size)
        for one, start in zip([*resources, *new], starts, strict=False)
    ]
    pushed = [one for one in given if isinstance(one, Tensor)]
    _module(frame).dispatch(entry_points[0], workload, pushed, bindings)
    return results


@operator("stream.async.execute", "stream.async.concurrent")
def execute(frame: Frame, op: Op, resources: Resources, *_: Values, tied_operands: Any = ()) -> Any:
    yielded = frame.run(op.regions[0], resources)
    return [*yielded[: len(yielded) // 2], NOW][: len(op.results)]


@operator("stream.resource.pack")
def pack(frame: Frame, op: Op, start: Values, sizes: Values, *, lifetime_intervals: Any) -> Any:
    """No two slices share memory here. The pass that lays them out makes them do so."""
    aligned = (-(-int(size) // _ALIGNMENT) * _ALIGNMENT for size in sizes)
    *offsets, total = itertools.accumulate(aligned, initial=sum(map(int, start)))
    return [*map(Tensor, (total, *offsets))]
