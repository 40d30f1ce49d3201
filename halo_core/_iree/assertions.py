"""Running `check.expect_*` operations with `iree-run-module`, which by itself skips them.

They are optional imports from a module named `check`, and the wheels have no such module. The
recorder here takes its place: it copies each assertion's operands to a log, on the device. A driver
calls the function, and returns that log as one more result. The tested module is unchanged.
"""

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from halo_core._iree import flags as iree_flags
from halo_core._iree.modules import Function
from halo_core._iree.wrappers import typed
from halo_core._values.errors import UsageError

# Each assertion, by its number in the log, with how many tensors it takes.
_KINDS = {
    "expect_true": 0,
    "expect_false": 0,
    "expect_all_true": 1,
    "expect_eq": 2,
    "expect_almost_eq": 2,
}
# By the HAL's numerical type.
_PREFIXES = {0x10: "i", 0x11: "si", 0x12: "ui", 0x21: "f", 0x22: "bf", 0x23: "cf"}
_NAMES = {0x13: "i1", 0x24: "f8E5M2", 0x25: "f8E4M3FN", 0x26: "f8E5M2FNUZ", 0x27: "f8E4M3FNUZ"}
_NAMES[0x28] = "f8E8M0FNU"

_RECORDER = """\
module @check {
  util.global private mutable @log : tensor<?xi8>
  util.initializer {
    util.call @clear() : () -> ()
    util.return
  }
  // The log starts with a word of zeros, since not every device has empty buffers.
  util.func private @clear() {
    %zero = arith.constant 0 : i8
    %four = arith.constant 4 : index
    %size = util.optimization_barrier %four : index
    %start = flow.tensor.splat %zero : tensor<?xi8>{%size}
    util.global.store %start, @log : tensor<?xi8>
    util.return
  }
  util.func private @append(%buffer: !hal.buffer, %size: index) NEVER_INLINED {
    %c0 = arith.constant 0 : index
    %bytes = hal.tensor.import %buffer : !hal.buffer -> tensor<?xi8>{%size}
    %old = util.global.load @log : tensor<?xi8>
    %end = tensor.dim %old, %c0 : tensor<?xi8>
    %total = arith.addi %end, %size : index
    %empty = flow.tensor.empty : tensor<?xi8>{%total}
    %kept = flow.tensor.update %old, %empty[%c0]
        : tensor<?xi8>{%end} -> %empty as tensor<?xi8>{%total}
    %new = flow.tensor.update %bytes, %kept[%end]
        : tensor<?xi8>{%size} -> %kept as tensor<?xi8>{%total}
    util.global.store %new, @log : tensor<?xi8>
    util.return
  }
  util.func private @word(%value: i32) NEVER_INLINED {
    %c4 = arith.constant 4 : index
    %word = flow.tensor.splat %value : tensor<1xi32>
    %buffer = hal.tensor.export %word : tensor<1xi32> -> !hal.buffer
    util.call @append(%buffer, %c4) : (!hal.buffer, index) -> ()
    util.return
  }
  util.func private @size(%value: index) {
    %word = arith.index_cast %value : index to i32
    util.call @word(%word) : (i32) -> ()
    util.return
  }
  util.func private @tensor(%view: !hal.buffer_view) NEVER_INLINED {
    %c0 = arith.constant 0 : index
    %type = hal.buffer_view.element_type<%view : !hal.buffer_view> : i32
    util.call @word(%type) : (i32) -> ()
    %rank = hal.buffer_view.rank<%view : !hal.buffer_view> : index
    util.call @size(%rank) : (index) -> ()
DIMENSIONS
    %buffer = hal.buffer_view.buffer<%view : !hal.buffer_view> : !hal.buffer
    %size = hal.buffer.length<%buffer : !hal.buffer> : index
    util.call @size(%size) : (index) -> ()
    %has_bytes = arith.cmpi ne, %size, %c0 : index
    scf.if %has_bytes {
      util.call @append(%buffer, %size) : (!hal.buffer, index) -> ()
    }
    util.return
  }
  util.func public @take() -> tensor<?xi8> {
    %log = util.global.load @log : tensor<?xi8>
    util.call @clear() : () -> ()
    util.return %log : tensor<?xi8>
  }
ASSERTIONS
}
""".replace("NEVER_INLINED", "attributes {inlining_policy = #util.inline.never}")
_RANK = 12  # The highest: a view's dimension is asked for by a constant.
_DIMENSION = """\
    %axisN = arith.constant N : index
    %hasN = arith.cmpi ult, %axisN, %rank : index
    scf.if %hasN {
      %dim = hal.buffer_view.dim<%view : !hal.buffer_view>[N] : index
      util.call @size(%dim) : (index) -> ()
    }"""


class Operand(NamedTuple):
    element: str  # `*4` for four bits of a type that the HAL has no name for.
    bits: int
    shape: tuple[int, ...]
    data: memoryview


class Assertion(NamedTuple):
    """One that a call reached."""

    name: str
    tensors: Sequence[Operand]
    numbers: Sequence[float]  # The scalar operand, or the tolerances.


def target_flags(flags: Sequence[str]) -> list[str]:
    """Return those of a module's flags that the recorder needs, to run on the same device."""
    kinds = r"--iree-(hal-(local-|default-device)|\w+-target)"
    return [flag for flag in flags if re.match(kinds, iree_flags.option(flag))]


def recorder(imports: Mapping[str, Function]) -> str:
    """Return the MLIR of a `check` module. Releases differ in how many tolerances they pass."""
    for name in imports:
        if name.startswith("check.") and name.removeprefix("check.") not in _KINDS:
            raise UsageError(f"the module has the assertion {name}, which halo cannot evaluate.")
    almost = imports.get("check.expect_almost_eq")
    tolerances = almost.arguments.count("f32") if almost else 2
    functions = [
        _recording(number, name, ["f32"] * tolerances * ("almost" in name))
        for number, name in enumerate(_KINDS)
    ]
    dimensions = (_DIMENSION.replace("N", str(axis)) for axis in range(_RANK))
    text = _RECORDER.replace("DIMENSIONS", "\n".join(dimensions))
    return text.replace("ASSERTIONS", "\n".join(functions))


def _recording(number: int, name: str, scalars: Sequence[str]) -> str:
    """Return a function that logs a word of its kind and its count of scalars, then operands."""
    tensors, scalars = _KINDS[name], scalars if _KINDS[name] else ["i32"]
    types = [*["!hal.device"] * bool(tensors), *["!hal.buffer_view"] * tensors, *scalars]
    lines = [f"%kind = arith.constant {number | len(scalars) << 16} : i32"]
    lines.append("util.call @word(%kind) : (i32) -> ()")
    for position, type in enumerate(types):
        if type == "!hal.buffer_view":
            lines.append(f"util.call @tensor(%a{position}) : ({type}) -> ()")
        elif type != "!hal.device":
            lines.append(f"%w{position} = arith.bitcast %a{position} : {type} to i32")
            lines.append(f"util.call @word(%w{position}) : (i32) -> ()")
    body = "".join(f"    {line}\n" for line in [*lines, "util.return"])
    return f"  util.func public @{name}({typed(types)}) {{\n{body}  }}"


def read(log: memoryview) -> Iterator[Assertion]:
    """Yield the assertions in a log. One that is damaged raises `struct.error` or `IndexError`."""
    position = 4

    def take(layout: str) -> tuple[int, ...]:
        nonlocal position
        start, position = position, position + struct.calcsize(f"<{layout}")
        return struct.unpack_from(f"<{layout}", log, start)

    def operand() -> Operand:
        bits, numerical, rank = take("HxBI")
        if rank > _RANK:
            raise UsageError(f"an assertion's tensor has rank {rank}, over the limit of {_RANK}.")
        *shape, size = take(f"{rank + 1}I")
        take(f"{size}x")
        element = _NAMES.get(numerical) or f"{_PREFIXES.get(numerical, '*')}{bits}"
        return Operand(element, bits, tuple(shape), log[position - size : position])

    while position < len(log):
        number, scalars = take("HH")
        name = list(_KINDS)[number]
        tensors = [operand() for _ in range(_KINDS[name])]
        yield Assertion(name, tensors, take(f"{scalars}{'f' if tensors else 'i'}"))
