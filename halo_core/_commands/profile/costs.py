"""A dispatch's operands, arithmetic and memory traffic, read from its IR."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

from halo_core._interpreter import Unsupported, named
from halo_core._ir import DYNAMIC, Dim, Op, Type
from halo_core._ir.affine import dims_of

_ARITHMETIC = re.compile(r"math\.|arith\.(add|sub|mul|div|rem|neg|max|min)")
_MOVES_DATA = ("pack", "unpack", "im2col")
_PARTIAL = ("tensor.extract", "iree_linalg_ext.gather", "iree_linalg_ext.scatter")


class Cost(NamedTuple):
    """One execution of a dispatch. A figure is None where its IR does not settle it."""

    operands: str = ""
    flops: float | None = None
    bytes: float | None = None  # Each operand and result counts once.
    bits: int = 32  # Of an element of its largest operand.


def cost(function: Op | None) -> Cost:
    if function is None:
        return Cost()
    ops = list(function.walk())
    loads = [op.types[0] for op in ops if op.name.endswith(".dispatch.tensor.load")]
    stores = [op.operand_types[0] for op in ops if op.name.endswith(".dispatch.tensor.store")]
    sides = (", ".join(str(type.plain)[7:-1] for type in side) for side in (loads, stores))
    operands = " -> ".join(sides).strip() if loads or stores else ""
    if any(op.name.startswith("scf.") or any(DYNAMIC in t.shape for t in op.types) for op in ops):
        return Cost(operands)
    counts = [_flops(op) for op in function.body.ops if "linalg" in op.name.partition(".")[0]]
    is_whole = operands and not any(op.name in _PARTIAL for op in ops)
    return Cost(
        operands,
        None if None in counts else sum(filter(None, counts)),
        sum(map(_bytes, (*loads, *stores))) if is_whole else None,
        _bits(max(loads, key=_bytes)) if loads else 32,
    )


def _bits(type: Type) -> int:
    bits = int(next(iter(re.findall(r"\d+", type.element)), 64))  # An index has no number.
    return 8 if bits == 1 else bits


def _bytes(type: Type) -> float:
    return math.prod(type.shape) * _bits(type) / 8


def loop_sizes(op: Op) -> dict[int, int]:
    """Return the trip count of each loop of a structured operation."""
    return {
        expr.position: size
        for map, type in zip(named.maps_of(op), op.operand_types, strict=False)
        for expr, size in zip(map, type.shape, strict=False)
        if isinstance(expr, Dim)
    }


def _flops(op: Op) -> float | None:
    """Return the count of arithmetic operations, with a multiply and an add as two."""
    if op.name.endswith(_MOVES_DATA):
        return 0
    is_attention = op.name.endswith("attention")
    if not is_attention and not (op.name.startswith("linalg.") and op.blocks):
        return None
    try:
        maps, sizes = named.maps_of(op), loop_sizes(op)
    except Unsupported:
        return None

    def points(operands: Iterable[int]) -> int:
        return math.prod(sizes[dim] for dim in dims_of(*(e for n in operands for e in maps[n])))

    if is_attention:  # Its two matmuls.
        return 2 * (points((0, 1)) + points((2, -len(op.results))))
    steps = [one for one in op.body.ops if _ARITHMETIC.match(one.name) and one.element != "index"]
    return len(steps) * math.prod(sizes.values())
