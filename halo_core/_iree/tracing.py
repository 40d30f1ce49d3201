"""Making a program report the operands and results of each dispatch, from its generic `flow` IR.

The compiler's own `--iree-flow-trace-dispatch-tensors` leaves out scalars, rounds what it prints,
reports an encoded tensor in the device's layout, and gives one name to every call of a dispatch.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import attrs
import numpy as np

from halo_core._ir import DYNAMIC, IrModule, Op, Type, Value
from halo_core._ir.editing import make, outlined, rewritten, segmented
from halo_core._ir.tree import Block
from halo_core._values.errors import Unavailable

# The plain compile has verified each pass, which is a good part of its time. Each trace ends a
# command buffer, and keeping thousands of those for reuse takes the compiler quadratic time.
FLAGS = ("--compile-from=flow", "--verify=false", "--iree-hal-indirect-command-buffers=false")
# So do several passes over a long function, which is cut into parts of so many dispatches.
_PART = 64
# A device fills a buffer with at most 32 bits, so each of these is reported as two halves.
WIDE = ("index", "i64", "f64")
_NO_BRACKETS = bytes.maketrans(b"[]", b"  ")


# A traced tensor: its bytes and its shape.
Buffer = tuple[bytes, Sequence[int]]


class TraceKey(NamedTuple):
    """What a trace is of. A module's sites are its `flow.dispatch` operations, in order."""

    module: int
    site: int
    side: str  # "operands" or "results".

    @classmethod
    def parse(cls, text: str) -> "TraceKey | None":
        found = re.fullmatch(r"halo (\d+) (\d+) (operands|results)", text)
        return cls(int(found[1]), int(found[2]), found[3]) if found else None

    def __str__(self) -> str:
        return f"halo {self.module} {self.site} {self.side}"


def sites(flow: IrModule) -> list[Op]:
    return [op for op in flow.op.walk() if op.name == "flow.dispatch"]


def dispatch_name(site: Op) -> str:
    return str(site.attributes["entry_points"][0][-1])


def with_sizes(values: Sequence[Value], sizes: Sequence[Value]) -> list[tuple[Value, list[Value]]]:
    """Pair each value with its own share of an operation's dynamic sizes."""
    rest = iter(sizes)
    return [(v, list(itertools.islice(rest, v.type.shape.count(DYNAMIC)))) for v in values]


def encoded(source: Value, type: Type, sizes: Sequence[Value]) -> Op:
    """Return the operation that gives a tensor another encoding, or none."""
    return segmented("flow.tensor.encode", [[source], sizes, sizes], type)


def instrumented(flow: IrModule, module: int) -> IrModule:
    """Return the IR with a trace of all operands before each dispatch, and of its results after."""
    lowered = ("stream.executable", "hal.executable")
    if not sites(flow) and any(op.name in lowered for op in flow.op.walk()):
        raise Unavailable("the module is lowered past the flow phase, and so cannot be traced.")
    numbers = itertools.count()

    def traced(site: Op) -> list[Op] | None:
        if site.name != "flow.dispatch":
            return None
        number, (_, _, operand_sizes, result_sizes) = next(numbers), site.segments
        before = _trace(
            TraceKey(module, number, "operands"), with_sizes(site.operands, operand_sizes)
        )
        after = _trace(TraceKey(module, number, "results"), with_sizes(site.results, result_sizes))
        return [*before, site, *after]

    return IrModule(_in_parts(rewritten(flow.op, traced)), flow.trailer)


def _in_parts(module: Op) -> Op:
    """Return the module with each long function as a series of calls."""
    parts: list[Op] = []

    def shortened(block: Block) -> Block:
        sites = [n for n, op in enumerate(block.ops) if op.name == "flow.dispatch"]
        if len(sites) < 2 * _PART:
            return block
        edges = sites[::_PART]
        ops = list(block.ops[: edges[0]])
        for start, end in itertools.pairwise(edges):
            name, own = f"halo_part_{len(parts)}", set(block.ops[start:end])
            read = {v for b in blocks for op in b.ops if op not in own for v in op.uses}
            function, call = outlined(name, block.ops[start:end], read)
            parts.append(function)
            ops.append(call)
        return Block(block.arguments, [*ops, *block.ops[edges[-1] :]])

    functions = []
    for op in module.body.ops:
        blocks = op.blocks if op.name == "util.func" else []
        functions.append(attrs.evolve(op, regions=[[*map(shortened, blocks)]]) if blocks else op)
    return attrs.evolve(module, regions=[[Block(ops=[*functions, *parts])]])


def _trace(key: TraceKey, values: Sequence[tuple[Value, Sequence[Value]]]) -> list[Op]:
    """Return the operations that report some values, each with its dynamic sizes."""
    ops: list[Op] = []

    def add(op: Op) -> Value:
        ops.append(op)
        return op.results[0]

    def halves(value: Value) -> list[Value]:
        if (element := value.type.element) != "i64":
            cast = "arith.bitcast" if element == "f64" else "arith.index_cast"
            value = add(make(cast, [value], "i64"))
        shift = add(make("arith.constant", [], "i64", value="32 : i64"))
        high = add(make("arith.shrui", [value, shift], "i64"))
        return [add(make("arith.trunci", [half], "i32")) for half in (value, high)]

    def integers(tensor: Value, sizes: Sequence[Value]) -> Value:
        """Return a tensor's bits as integers, which the tools print exactly."""
        if not (found := re.fullmatch(r"b?f(\d+)\w*|cf(64)", tensor.type.element)):
            return tensor
        type = Type.tensor(tensor.type.shape, f"i{found[1] or found[2]}")
        return add(segmented("flow.tensor.bitcast", [[tensor], sizes, sizes], type))

    # A trace of nothing would be dropped, so a scalar stands in for no operands.
    values = values or [(add(make("arith.constant", [], "i32", value="0 : i32")), [])]
    tensors: list[Value] = []
    for value, sizes in values:
        if not value.type.is_tensor:
            scalars = halves(value) if value.type.element in WIDE else [value]
            parts = [
                add(make("flow.tensor.splat", [one], f"tensor<{one.type}>")) for one in scalars
            ]
        elif value.type == value.type.plain:
            parts = [value]
        else:
            parts = [add(encoded(value, value.type.plain, sizes))]
        tensors += [integers(part, sizes) for part in parts]
    all_sizes = [size for _, sizes in values for size in sizes]
    return [*ops, segmented("flow.tensor.trace", [tensors, all_sizes], key=f'"{key}"')]


def printed(log: Path) -> Iterator[tuple[TraceKey, list[Buffer]]]:
    """Yield the traces that `iree-run-module` printed. One that a crash cut short is left out."""
    key, buffers = None, list[Buffer]()
    with log.open("rb") as lines:
        for line in lines:
            if line.startswith(b"=== "):
                key, buffers = TraceKey.parse(line[4:].decode(errors="replace").rstrip("= \n")), []
            elif key and line == b"\n":
                yield key, buffers
                key = None
            elif key and line.endswith(b"\n"):
                buffers.append(_buffer(line))


def _buffer(line: bytes) -> Buffer:
    """Return a printed tensor. One that is not of integers has no bytes."""
    if not (found := re.match(rb"((?:\d+x)*)[su]?i(\d+)=", line)):
        return b"", [1]
    numbers = np.array(line[found.end() :].translate(_NO_BRACKETS).split(), np.int64)
    shape = [int(size) for size in found[1].split(b"x")[:-1]]
    return numbers.astype(f"i{max(int(found[2]) // 8, 1)}").tobytes(), shape
