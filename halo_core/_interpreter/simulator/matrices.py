"""Matrix instructions. Each layout is the vendor's, from AMD's ISA guides and NVIDIA's PTX manual.

A layout is a pair of functions: from the lanes of each wave to A and B, as rows by K and columns by
K, and from their product back to the lanes.
"""

from collections.abc import Callable, Sequence

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator.scalars import fitted
from halo_core._interpreter.simulator.threads import Spread, Tainted, Threads, instruction
from halo_core._ir import Op, Opaque

_COST = 25  # Of a matrix instruction, in ordinary ones.
# Takes A and B by wave, lane and element, and returns their product in the same way.
Product = Callable[[Array, Array], Array]


def _accumulated(
    threads: Threads, op: Op, product: Product, a: Array, b: Array, c: Array
) -> Tainted:
    if threads.active is not None:
        running = threads.waves(threads.active)
        if (idle := (~running & running.any(1, keepdims=True)).ravel()).any():
            thread = threads.named(threads.ids[idle.argmax()])
            threads.report(f"{op.name} needs its whole wave, and {thread} does not run it")
    count = threads.count if threads.active is None else int(threads.active.sum())
    threads.log.counts["matrix_instructions"] += count // threads.launch.wave
    monitor.charge(_COST * threads.count)
    wide = np.float64 if op.element == "f64" else np.float32  # Exact for sums of 8-bit products.

    def multiply(left: Array, right: Array) -> Array:
        sides = (threads.waves(side.reshape(len(side), -1).astype(wide)) for side in (left, right))
        return product(*sides).reshape(threads.count, *c.shape[1:])

    is_integer = elements.is_integer(op.element)
    added = multiply(a, b).astype(c.dtype) + c if is_integer else multiply(a, b) + c.astype(wide)
    taint = threads.taints.get(op.operands[2])
    for side, other in enumerate((b, a)):
        if (own := threads.taints.get(op.operands[side])) is not None:
            # Anything times an integer zero is zero. A float might be NaN.
            pair = own > 0, other != 0 if is_integer else np.ones(other.shape)
            reached = (multiply(*pair[:: 1 - 2 * side]) > 0) * own.max()
            taint = reached if taint is None else np.maximum(taint, reached)
    return Tainted(fitted(added, op.element), taint)


def _rows_by_k(lanes: Array, rows: int) -> Array:
    """Lane `l` has row `l % rows`, and the next few of K after those of the lane `rows` before."""
    waves, count, each = lanes.shape
    by_row = lanes.reshape(waves, count // rows, rows, each).transpose(0, 2, 1, 3)
    return by_row.reshape(waves, rows, -1)


def _mfma(size: int, run: int) -> Product:
    """In the result, lane `l` has column `l % size`, and the lanes take rows in runs."""

    def product(a: Array, b: Array) -> Array:
        columns = _rows_by_k(b, size) @ _rows_by_k(a, size).transpose(0, 2, 1)
        return columns.reshape(len(a), size, -1, a.shape[1] // size, run).transpose(0, 3, 1, 2, 4)

    return product


def _refuse_unless(holds: object, op: Op) -> None:
    if not holds:
        form = ", ".join(f"{name} = {text}" for name, text in op.properties.items())
        raise Unsupported(f"the simulator does not know the operation {op.name} with {form}.")


@instruction(Spread.OWN, "amdgpu.mfma")
def mfma(
    threads: Threads,
    op: Op,
    *operands: Array,
    m: int,
    n: int,
    k: int,
    blocks: int = 1,
    cbsz: int = 0,
    abid: int = 0,
    blgp: Opaque | None = None,
) -> Tainted:
    _refuse_unless(m == n and blocks == 1 and not cbsz and (not blgp or blgp.case == "none"), op)
    return _accumulated(threads, op, _mfma(m, 1 if op.element == "f64" else 4), *operands)


@instruction(Spread.OWN, "amdgpu.sparse_mfma")
def sparse_mfma(
    threads: Threads,
    op: Op,
    a: Array,
    b: Array,
    c: Array,
    places: Array,
    *,
    m: int,
    n: int,
    k: int,
    cbsz: int = 0,
    abid: int = 0,
) -> Tainted:
    """A has two of each four elements along K, and `places` has two bits for each."""
    _refuse_unless(m == n and a[0].nbytes == 8 and places.ndim == 2, op)
    count = a.shape[1]
    chosen = threads.waves(places[:, 0 if cbsz else abid]).astype(np.int32)[..., None]
    at = (chosen >> 2 * np.arange(count) & 3) + np.arange(count) // 2 * 4

    def product(a: Array, b: Array) -> Array:
        dense = np.zeros(b.shape, b.dtype)
        np.put_along_axis(dense, at, a, -1)
        return _mfma(m, 4)(dense, b)

    return _accumulated(threads, op, product, a, b, c)


def _wmma_rdna3(a: Array, b: Array) -> Array:
    """Each half of the wave has all of A and B, and every other row of the result."""
    a, b = (side.reshape(len(side), 2, 16, -1) for side in (a, b))
    return np.stack([b[:, h] @ a[:, h, h::2].transpose(0, 2, 1) for h in (0, 1)], 1)


@instruction(Spread.OWN, "amdgpu.wmma")
def wmma(
    threads: Threads,
    op: Op,
    a: Array,
    b: Array,
    c: Array,
    *,
    m: int = 16,
    n: int = 16,
    k: int = 16,
    subwordOffset: int = 0,
    unsignedA: bool = False,
    unsignedB: bool = False,
) -> Tainted:
    _refuse_unless((m, n, threads.launch.wave) == (16, 16, 32), op)
    a, b = (x.view(np.uint8) if is_so else x for x, is_so in ((a, unsignedA), (b, unsignedB)))
    layout = _wmma_rdna3 if a.shape[1] == k else _mfma(16, 8)

    def in_half_words(a: Array, b: Array) -> Array:
        """RDNA3 keeps each 16-bit result in one half of a register."""
        spread = np.zeros((threads.count, 16), a.dtype)
        spread[:, subwordOffset::2] = layout(a, b).reshape(-1, 8)
        return spread

    return _accumulated(threads, op, layout if c.shape[1] == 8 else in_half_words, a, b, c)


@instruction(Spread.OWN, "nvgpu.mma.sync")
def mma_sync(
    threads: Threads, op: Op, a: Array, b: Array, c: Array, *, mmaShape: Sequence[int]
) -> Tainted:
    """Lanes come in groups of four, which share a row of A or a column of B, and split its K."""
    _refuse_unless(tuple(mmaShape[:2]) == (16, 8) and a.itemsize < 4, op)
    each = a.shape[-1]  # The elements in a register.

    def product(a: Array, b: Array) -> Array:
        rows = (
            a.reshape(len(a), 8, 4, -1, 2, each).transpose(0, 4, 1, 3, 2, 5).reshape(len(a), 16, -1)
        )
        columns = b.reshape(len(b), 8, 4, -1, each).transpose(0, 3, 2, 4, 1).reshape(len(b), -1, 8)
        return np.asarray(rows @ columns).reshape(-1, 2, 8, 4, 2).transpose(0, 2, 3, 1, 4)

    return _accumulated(threads, op, product, a, b, c)
