"""Operations that make views of memory, and those that load and store through them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.simulator.access import Access, MemRef
from halo_core._interpreter.simulator.memory import Buffer, Watcher
from halo_core._interpreter.simulator.threads import Spread, Tainted, Threads, instruction
from halo_core._ir import DYNAMIC, Op, Symbol, Type

OWN = Spread.OWN
Static = Sequence[int]


def _dtype(type: Type) -> np.dtype[Any]:
    if 1 < elements.bits(type.element) < 8:
        raise Unsupported(f"the simulator does not know memory of {type.element}.")
    return elements.dtype(type.element)


def _whole(buffer: Buffer, type: Type, sizes: Static, base: Any = 0, offset: int = 0) -> MemRef:
    given = type.strides or [DYNAMIC] * len(sizes)
    strides = [math.prod(sizes[n + 1 :]) if s == DYNAMIC else s for n, s in enumerate(given)]
    reach = 1 + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    high = offset + reach * all(sizes)
    return MemRef(buffer, _dtype(type), base, offset, offset, high, None, sizes, strides)


@instruction(OWN, "hal.interface.binding.subspan")
def subspan(threads: Threads, op: Op, *operands: Array, binding: int) -> MemRef:
    launch, numbers = threads.launch, iter([threads.uniform(one) for one in operands])
    (buffer, start, _), length = launch.bindings[binding]
    offset, type = next(numbers) if op.segments[0] else 0, op.types[0]
    size = _dtype(type).itemsize
    view = _whole(buffer, type, type.sizes(numbers), start // size, offset // size)
    view = view._replace(high=min(view.high, length // size, (buffer.size - start) // size))
    if op not in threads.stored:
        return view
    first, count = view.base + view.low, max(view.high - view.low, 0)
    span = slice(first * size, (first + count) * size)
    watcher = Watcher(count, launch.rows, forgives_equal=False)
    _, watcher = launch.outputs.setdefault((binding, offset), (span, watcher))
    return view._replace(watcher=watcher, watched_from=first)


@instruction(OWN, "memref.alloc", "memref.alloca")
def allocate(threads: Threads, op: Op, *dynamic: Array) -> MemRef:
    """Each workgroup has its own part of the buffer or, in private memory, each thread."""
    if op not in threads.allocations:
        type, is_shared = op.types[0], "workgroup" in op.types[0].text
        owners = (threads.slot if is_shared else threads.numbers).astype(np.int64)
        view = _whole(Buffer(0), type, type.sizes(map(threads.uniform, dynamic)))
        count = view.high * (int(owners[-1]) + 1)
        buffer = Buffer(count * view.dtype.itemsize, "shared" if is_shared else "private")
        view = view._replace(buffer=buffer, base=owners * view.high)
        if is_shared:
            threads.shared.append(Watcher(count, threads.launch.wave, forgives_equal=True))
            view = view._replace(watcher=threads.shared[-1])
        threads.allocations[op] = view
    found: MemRef = threads.allocations[op]
    return found


@instruction(OWN, "memref.get_global")
def get_global(threads: Threads, op: Op, *, name: Symbol) -> MemRef:
    if name[0] not in threads.symbols:
        raise Unsupported(f"the simulator does not know a {op.name} that has no value.")
    return _whole(threads.symbols[name[0]], op.types[0], op.types[0].shape)


@instruction(OWN, "memref.cast", "memref.assume_alignment", "memref.memory_space_cast")
def same(threads: Threads, op: Op, view: MemRef) -> MemRef:
    return view


@instruction(OWN, "memref.dim")
def dim(threads: Threads, op: Op, view: MemRef, axis: Array) -> Array:
    return np.atleast_1d(view.sizes[threads.uniform(axis)])


@instruction(OWN, "memref.reinterpret_cast")
def reinterpret(
    threads: Threads,
    op: Op,
    view: MemRef,
    *dynamic: Array,
    static_offsets: Static,
    static_sizes: Static,
    static_strides: Static,
) -> MemRef:
    rest = iter(dynamic)
    (offset,), sizes, strides = (
        [next(rest) if number == DYNAMIC else number for number in numbers]
        for numbers in (static_offsets, static_sizes, static_strides)
    )
    return view._replace(offset=offset, sizes=sizes, strides=strides)


@instruction(OWN, "amdgpu.fat_raw_buffer_cast")
def to_descriptor(
    threads: Threads,
    op: Op,
    view: MemRef,
    *rest: Array,
    boundsCheck: bool = True,
    resetOffset: bool = False,
) -> MemRef:
    if resetOffset:
        by = view.offset
        view = view._replace(base=view.base + by, offset=0, low=view.low - by, high=view.high - by)
    if op.segments[1]:
        records = rest[0].view(f"u{rest[0].itemsize}").astype(np.int64) // view.dtype.itemsize
    else:
        spans = np.broadcast_arrays(1, *map(np.multiply, view.sizes, view.strides))
        records = np.max(spans, axis=0)
    return view._replace(records=records if boundsCheck else None)


def _loaded(
    threads: Threads, op: Op, access: Access, other: Any = None, mask: Any = None
) -> Tainted:
    """Return what a load gives. Where `mask` is false, that is its last operand, `other`."""
    (value, taint), shape = access.load(), (threads.count, *op.types[0].shape)
    for operand in (one for one in op.operands[1:] if one in threads.taints):
        own = threads.each(threads.taints[operand]).reshape(threads.count, -1)
        if mask is not None and operand.type.element != "i1":
            own = own * (~mask if operand is op.operands[-1] else mask)
        taint = np.maximum(np.zeros(value.shape, np.uint8) if taint is None else taint, own)
    value = value if mask is None else np.where(mask, value, other)
    return Tainted(value.reshape(shape), None if taint is None else taint.reshape(shape))


def _lanes(type: Type) -> int:
    if math.prod(type.shape[:-1]) != 1:
        raise Unsupported(f"the simulator does not know loads and stores of {type}.")
    return math.prod(type.shape)


@instruction(OWN, "memref.load", "vector.load")
def load(threads: Threads, op: Op, view: MemRef, *indices: Array) -> Tainted:
    return _loaded(threads, op, Access(threads, op, view, indices, _lanes(op.types[0])))


@instruction(OWN, "vector.maskedload", "vector.gather")
def masked_load(threads: Threads, op: Op, view: MemRef, *operands: Array) -> Tainted:
    *indices, mask, other = operands
    lanes = indices.pop().astype(np.int64) if op.name.endswith("gather") else _lanes(op.types[0])
    return _loaded(threads, op, Access(threads, op, view, indices, lanes, mask), other, mask)


def _store(threads: Threads, op: Op, access: Access, position: int) -> None:
    stored = op.operands[position]
    for operand in op.operands:
        if operand is not stored and operand.type.kind != "vector":
            threads.require_defined(operand, f"the address of a {op.name}")
    access.store(threads.values[stored], threads.taints.get(stored))


@instruction(OWN, "memref.store", "vector.store")
def store(threads: Threads, op: Op, value: Array, view: MemRef, *indices: Array) -> None:
    _store(threads, op, Access(threads, op, view, indices, _lanes(op.operands[0].type)), 0)


@instruction(OWN, "vector.maskedstore", "vector.scatter")
def masked_store(threads: Threads, op: Op, view: MemRef, *operands: Array) -> None:
    *indices, mask, value = operands
    lanes = indices.pop().astype(np.int64) if op.name.endswith("scatter") else value.shape[1]
    threads.require_defined(op.operands[-2], f"the mask of a {op.name}")
    _store(threads, op, Access(threads, op, view, indices, lanes, mask), -1)


@instruction(OWN, "amdgpu.gather_to_lds")
def gather_to_shared(threads: Threads, op: Op, *operands: Any, transferType: Type) -> None:
    """Each lane reads where it likes. The wave writes all in a row, from its first lane's place."""
    (source, *read), (target, *written) = (
        operands[: len(op.segments[1]) + 1],
        operands[len(op.segments[1]) + 1 :],
    )
    count, wave = _lanes(transferType), threads.launch.wave
    firsts = [np.repeat(threads.waves(index)[:, 0], wave) for index in written]
    target = target._replace(offset=target.offset + threads.lane * count)
    Access(threads, op, target, firsts, count).store(
        *Access(threads, op, source, read, count).load()
    )


@instruction(OWN, "amdgpu.transpose_load")
def transpose_load(threads: Threads, op: Op, view: MemRef, *indices: Array) -> Tainted:
    """Sixteen lanes read the rows of a tile of 16 columns, and each gets a column."""
    count = _lanes(op.types[0])

    def transposed(rows: Array) -> Array:
        return rows.reshape(-1, count, 16).transpose(0, 2, 1).reshape(-1, count)

    value, taint = _loaded(threads, op, Access(threads, op, view, indices, count))
    return Tainted(transposed(value), None if taint is None else transposed(taint))
