"""The host program's `stream` and `hal` operations. Commands run in the order of the text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import constants, elements
from halo_core._interpreter.errors import OverBudget, Undefined
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.shapes import Values
from halo_core._interpreter.simulator.host import BufferView, HostModule, SimulatedCard
from halo_core._interpreter.simulator.memory import Buffer, Resource
from halo_core._interpreter.simulator.threads import BufferRange
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Op, Symbol, Type
from halo_core._values.errors import UsageError

Resources = Sequence[Resource]
NOW = Tensor(0)  # Every timepoint.


def _module(frame: Frame) -> HostModule:
    assert isinstance(frame.module, HostModule)
    return frame.module


def _machine(frame: Frame) -> SimulatedCard:
    return _module(frame).machine


@operator("stream.timepoint.immediate", "stream.timepoint.join", "stream.timepoint.import")
@operator("stream.timepoint.export", "stream.timepoint.chain_external", "hal.encoding_type")
@operator("stream.resource.dealloca", "stream.resource.retain", "stream.resource.release")
@operator("stream.cmd.flush", "stream.cmd.invalidate", "stream.cmd.discard", "hal.buffer.assert")
@operator("hal.device.allocator", "hal.device.resolve")
def nothing(
    frame: Frame,
    op: Op,
    *_: Any,
    prefer_origin: bool = False,
    source_affinity: Any = None,
    message: str = "",
    memory_types: Any = None,
    buffer_usage: Any = None,
) -> list[Tensor]:
    return [NOW] * len(op.results)


@operator("hal.return", "stream.yield")
def return_(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values)


@operator("util.status.check_ok")
def check_ok(frame: Frame, op: Op, status: Tensor, *, message: str = "") -> None:
    if int(status):
        raise Undefined(f"the program fails on these inputs: {message}")


@operator("util.align")
def align(frame: Frame, op: Op, value: Tensor, alignment: Tensor) -> Tensor:
    return Tensor(-(-int(value) // int(alignment)) * int(alignment))


@operator("stream.timepoint.await")
def await_(frame: Frame, op: Op, resources: Resources, *_: Values, sync: bool = False) -> Any:
    return list(resources)


@operator("stream.timepoint.barrier")
def barrier(frame: Frame, op: Op, resource: Resource, _: Tensor) -> list[Any]:
    return [resource, NOW]


@operator("stream.resource.alloc", "stream.resource.alloca")
def allocate(
    frame: Frame,
    op: Op,
    size: Tensor,
    *_: Any,
    uninitialized: bool = False,
    indeterminate_lifetime: bool = False,
) -> list[Any]:
    if int(size) > _machine(frame).most_bytes:
        raise OverBudget("the program is too large to simulate.")
    is_zeroed = op.name.endswith("alloc") and not uninitialized
    return [Resource(Buffer(int(size), content=b"" if is_zeroed else None)), NOW][: len(op.results)]


@operator("stream.resource.subview")
def subview(frame: Frame, op: Op, whole: Resource, _: Tensor, offset: Tensor, size: Tensor) -> Any:
    return Resource(whole.buffer, whole.offset + int(offset), int(size))


@operator("stream.resource.size")
def size_of(frame: Frame, op: Op, resource: Resource) -> Tensor:
    buffer, offset, length = resource
    return Tensor(buffer.size - offset if length is None else length)


@operator("util.buffer.constant")
def constant(frame: Frame, op: Op, *, value: Any, alignment: int = 0, name: str = "") -> Any:
    if isinstance(value, str):  # A parameter's scope or key.
        return value
    parts, resources = value if type(value) is tuple else [value], _module(frame).ir.resources
    return b"".join(elements.to_bytes(constants.array(p, resources), p.type.element) for p in parts)


@operator("stream.resource.try_map")
def try_map(frame: Frame, op: Op, content: bytes, offset: Tensor, size: Tensor) -> list[Any]:
    return [Tensor(True), Resource(Buffer(int(size), content=content[int(offset) :]))]


def _weight(frame: Frame, scope: str, key: str, offset: Tensor, size: Tensor) -> Buffer:
    if (content := _machine(frame).parameters.get((scope, key))) is None:
        raise UsageError(f"no file gives the weight {key} of scope {scope!r}.")
    return Buffer(int(size), content=content[int(offset) :])


def _named(groups: Sequence[Any], scope: str, keys: Sequence[str] | None) -> tuple[Any, ...]:
    """Return a scope, keys and the other operands. Older releases have the first as attributes."""
    return (scope, keys, *groups) if keys is not None else ("".join(groups[0]), *groups[1:])


@operator("stream.cmd.parameter.load", "stream.parameter.load")
def load_parameters(
    frame: Frame, op: Op, *groups: Any, source_scope: str = "", source_keys: Any = None
) -> list[Any]:
    scope, keys, offsets, sizes, _ = _named(groups, source_scope, source_keys)
    pieces = zip(keys, offsets, sizes, strict=True)
    return [*(Resource(_weight(frame, scope, *piece)) for piece in pieces), NOW]


@operator("stream.cmd.parameter.gather", "stream.parameter.gather")
def gather_parameters(
    frame: Frame, op: Op, *groups: Any, source_scope: str = "", source_keys: Any = None
) -> Tensor:
    scope, keys, offsets, (target,), _, places, sizes, _ = _named(groups, source_scope, source_keys)
    for key, offset, place, size in zip(keys, offsets, places, sizes, strict=True):
        source = Resource(_weight(frame, scope, key, offset, size))
        copy(frame, op, source, size, Tensor(0), target, size, place, size)
    return NOW


@operator("stream.cmd.execute", "stream.cmd.concurrent", "stream.cmd.serial")
def execute(frame: Frame, op: Op, resources: Resources = (), *_: Values, once: bool = False) -> Any:
    frame.run(op.regions[0], resources)
    return NOW


@operator("stream.cmd.fill")
def fill(
    frame: Frame, op: Op, target: Resource, _: Tensor, offset: Tensor, length: Tensor, value: Tensor
) -> None:
    if not _machine(frame).is_dry:
        pattern = np.frombuffer(
            elements.to_bytes(value.data, op.operand_types[4].element), np.uint8
        )
        span = target.span(int(offset), int(length))
        target.buffer.data[span].reshape(-1, pattern.size)[:] = pattern
        if target.buffer.taints is not None:
            target.buffer.taints[span] = 0


@operator("stream.cmd.copy")
def copy(frame: Frame, op: Op, *operands: Any) -> None:
    source, _, start, target, _, place, length = operands
    if not _machine(frame).is_dry:
        read, written = source.span(int(start), int(length)), target.span(int(place), int(length))
        target.buffer.data[written] = source.buffer.data[read]
        if (taints := source.buffer.taints) is not None or target.buffer.taints is not None:
            target.buffer.tainted()[written] = 0 if taints is None else taints[read]


@operator("stream.cmd.dispatch")
def dispatch(
    frame: Frame,
    op: Op,
    workload: Values,
    pushed: Values,
    resources: Resources,
    _: Values,
    offsets: Values,
    lengths: Values,
    *,
    entry_points: Sequence[Symbol],
    resource_accesses: Any,
) -> None:
    bindings = [
        BufferRange(Resource(buffer, start + int(offset)), int(length))
        for (buffer, start, _), offset, length in zip(resources, offsets, lengths, strict=True)
    ]
    _module(frame).dispatch(entry_points[0], workload, pushed, bindings)


@operator("stream.resource.load")
def load(frame: Frame, op: Op, resource: Resource, _: Tensor, offset: Tensor) -> Tensor:
    dtype, place = (
        elements.dtype(op.element),
        Resource(resource.buffer, resource.offset + int(offset)),
    )
    if _machine(frame).is_dry:
        return Tensor(np.zeros((), dtype))
    view = BufferView(place, (), op.element, dtype.itemsize)
    _machine(frame).require_defined(view, "a value that the host reads")
    return Tensor(elements.from_bytes(view.to_bytes(), (), op.element))


@operator("stream.resource.store")
def store(
    frame: Frame, op: Op, target: Resource, size: Tensor, offset: Tensor, value: Tensor
) -> None:
    content = elements.to_bytes(value.data, op.operand_types[3].element)
    source = Resource(Buffer(len(content), content=content))
    copy(frame, op, source, size, Tensor(0), target, size, offset, Tensor(len(content)))


@operator("hal.element_type")
def element_type(frame: Frame, op: Op, *, type: Type) -> str:
    return type.element


@operator("hal.buffer_view.assert")
def assert_view(
    frame: Frame, op: Op, view: BufferView, element: str, _: Any, *sizes: Tensor, message: str
) -> None:
    shape = tuple(map(int, sizes))
    if (view.shape, view.element.lstrip("su")) != (shape, element.lstrip("su")):
        given, wanted = ("x".join([*map(str, s), e]) for s, e in (view[1:3], (shape, element)))
        raise UsageError(f"the inputs do not fit the function: {message} is {given}, not {wanted}.")


@operator("hal.buffer_view.buffer")
def buffer(frame: Frame, op: Op, view: BufferView) -> BufferView:
    return view


@operator("stream.tensor.import")
def import_(
    frame: Frame, op: Op, view: BufferView, *_: Tensor, result_encoding: Type, consume: bool = False
) -> Resource:
    return view.resource._replace(length=view.length)


@operator("stream.tensor.export")
def export(frame: Frame, op: Op, resource: Resource, *sizes: Tensor, source_encoding: Type) -> Any:
    shape = source_encoding.sizes(iter(sizes))
    return BufferView(resource, shape, source_encoding.element, int(sizes[-1]))


@operator("stream.tensor.trace")
def trace(
    frame: Frame,
    op: Op,
    resources: Resources,
    lengths: Values,
    sizes: Values,
    *,
    key: str,
    resource_encodings: Sequence[Type],
) -> None:
    rest = iter(sizes)
    views = [
        BufferView(resource, type.sizes(rest), type.element, int(length))
        for resource, length, type in zip(resources, lengths, resource_encodings, strict=True)
    ]
    _machine(frame).on_trace(key, views)
