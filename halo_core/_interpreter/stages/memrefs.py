"""A dispatch's bindings, `memref`, and the operations between tensors and buffers."""

import math
from collections.abc import Sequence
from typing import Any

import attrs

from halo_core._interpreter import constants, shapes
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.shapes import Static, Values, mixed
from halo_core._interpreter.stages.machine import call_of
from halo_core._interpreter.stages.memory import Memory, dense_strides
from halo_core._interpreter.tensor import Tensor, undefined
from halo_core._ir import DYNAMIC, Op, Symbol

Views = Sequence[Memory]


@operator("hal.interface.binding.subspan")
def subspan(
    frame: Frame,
    op: Op,
    offset: Values,
    sizes: Values,
    *,
    binding: int,
    layout: Any = None,
    descriptor_flags: Any = None,
) -> Memory:
    type = op.types[0]
    memory = (
        call_of(frame).bindings[binding].view(type, sum(map(int, offset)), type.sizes(iter(sizes)))
    )
    pairs = zip(type.strides or memory.strides, memory.strides, strict=True)
    return attrs.evolve(memory, strides=tuple(b if a == DYNAMIC else a for a, b in pairs))


@operator("hal.interface.constant.load")
def push_constant(frame: Frame, op: Op, *, ordinal: int, layout: Any, values: Any = ()) -> Tensor:
    return Tensor(call_of(frame).launch.constants[ordinal])


@operator("hal.interface.workgroup.id", "hal.interface.workgroup.count")
def workgroup(frame: Frame, op: Op, *, dimension: int, upper_bound: int = 0) -> Tensor:
    call = call_of(frame)
    return Tensor((call.workgroup if op.name.endswith("id") else call.launch.grid)[dimension])


@operator("iree_codegen.workgroup_count_hint", "memref.dealloc")
def nothing(frame: Frame, op: Op, *_: Any, static_sizes: Any = ()) -> None:
    """A barrier is not among these: the threads of a loop run here one after another."""


@operator("memref.cast", "memref.assume_alignment", "memref.memory_space_cast")
@operator("amdgpu.fat_raw_buffer_cast", "iree_gpu.buffer_resource_cast")
@operator("iree_codegen.fusion_barrier", "iree_vector_ext.to_layout", "iree_codegen.index_hint")
def same(
    frame: Frame,
    op: Op,
    *_: Any,
    boundsCheck: bool = True,
    resetOffset: bool = False,
    layout: Any = None,
    mma_kind: Any = None,
    hint: Any = None,
    shared_memory_conversion: Any = None,
) -> Any:
    value = frame.values[op.operands[0]]
    if resetOffset:
        start = value.offset
        return attrs.evolve(value, data=value.data[start:], taints=value.taints[start:], offset=0)
    return value


@operator("memref.alloc", "memref.alloca")
def allocate(frame: Frame, op: Op, sizes: Values, _: Values) -> Memory:
    if op.types[0].strides:
        raise Unsupported(f"the interpreter does not know a {op.name} with a layout.")
    return Memory.new(op.element, op.types[0].sizes(iter(sizes)))


@operator("memref.get_global")
def get_global(frame: Frame, op: Op, *, name: Symbol) -> Memory:
    if not (value := call_of(frame).constant(name[0])):
        raise Unsupported(f"the interpreter lacks the value of the global {name[0]}.")
    return Memory.holding(Tensor(constants.array(value, frame.module.resources)), op.element)


@operator("bufferization.alloc_tensor")
def allocate_tensor(
    frame: Frame, op: Op, sizes: Values, copy: Values, _: Values, *, memory_space: Any = None
) -> Tensor:
    return copy[0] if copy else undefined(op.types[0].sizes(iter(sizes)), op.element)


@operator("iree_codegen.load_from_buffer", "bufferization.to_tensor")
def to_tensor(
    frame: Frame, op: Op, memory: Memory, *, restrict: bool = False, writable: bool = False
) -> Tensor:
    return memory.value


@operator("bufferization.to_buffer", "bufferization.to_memref")
def to_buffer(frame: Frame, op: Op, value: Tensor, *, read_only: bool = False) -> Memory:
    return Memory.holding(value, op.element)


@operator("iree_codegen.store_to_buffer", "memref.copy")
def store_whole(frame: Frame, op: Op, value: Tensor | Memory, memory: Memory) -> None:
    memory.value = value.value if isinstance(value, Memory) else value


@operator("memref.dim")
def dim(frame: Frame, op: Op, memory: Memory, axis: Tensor) -> Tensor:
    return Tensor(memory.shape[int(axis)])


@operator("memref.load")
def load(frame: Frame, op: Op, memory: Memory, *indices: Tensor, invariant: bool = False) -> Tensor:
    return memory.read(memory.positions([index.wide().data for index in indices]))


@operator("memref.store")
def store(frame: Frame, op: Op, value: Tensor, memory: Memory, *indices: Tensor) -> None:
    memory.write(memory.positions([*map(int, indices)]), value)


@operator("memref.subview", "memref.reinterpret_cast")
def subview(
    frame: Frame,
    op: Op,
    source: Views,
    *dynamic: Values,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> Memory:
    whole, static = source[0], (static_offsets, static_sizes, static_strides)
    offsets, sizes, steps = map(mixed, static, dynamic)
    if op.name.endswith("cast"):
        return attrs.evolve(whole, offset=offsets[0], shape=sizes, strides=steps)
    kept = shapes.kept_axes(static_sizes, op.types[0])
    return attrs.evolve(
        whole,
        offset=int(whole.positions(offsets)),
        shape=tuple(sizes[axis] for axis in kept),
        strides=tuple(steps[axis] * whole.strides[axis] for axis in kept),
    )


@operator("memref.collapse_shape")
def collapse(frame: Frame, op: Op, memory: Memory, *, reassociation: Sequence[Static]) -> Memory:
    def stride(group: Static) -> int:
        return next((memory.strides[a] for a in reversed(group) if memory.shape[a] != 1), 1)

    shape = tuple(math.prod(memory.shape[axis] for axis in group) for group in reassociation)
    return attrs.evolve(memory, shape=shape, strides=tuple(map(stride, reassociation)))


@operator("memref.expand_shape")
def expand(
    frame: Frame,
    op: Op,
    memory: Memory,
    *sizes: Tensor,
    reassociation: Sequence[Static],
    static_output_shape: Static,
) -> Memory:
    shape = mixed(static_output_shape, sizes)
    strides = [
        outer * inner
        for outer, group in zip(memory.strides, reassociation, strict=True)
        for inner in dense_strides([shape[axis] for axis in group])
    ]
    return attrs.evolve(memory, shape=shape, strides=tuple(strides or [1] * len(shape)))


@operator("memref.extract_strided_metadata", "iree_codegen.extract_strided_metadata")
def metadata(frame: Frame, op: Op, memory: Memory) -> list[Any]:
    base = attrs.evolve(memory, offset=0, shape=(), strides=())
    return [base, *map(Tensor, (memory.offset, *memory.shape, *memory.strides))]
