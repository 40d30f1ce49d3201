"""Operations by which a thread reads a register of another in its wave."""

from typing import Any

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.simulator.scalars import fitted
from halo_core._interpreter.simulator.threads import Spread, Tainted, Threads, by_row, instruction
from halo_core._ir import Op, Opaque


def _rows(threads: Threads, lanes: Array) -> Array:
    return np.asarray(threads.numbers - threads.lane + lanes % threads.launch.wave)


def _from_lanes(threads: Threads, value: Array, lanes: Array) -> Array:
    """Return each thread's value from a lane of its wave. One that is not running gives zero."""
    rows = _rows(threads, lanes)
    read = threads.each(value)[rows]
    if threads.active is None:
        return np.asarray(read)
    return np.where(by_row(threads.active[rows], read), read, np.zeros((), read.dtype))


@instruction(Spread.FIRST, "gpu.shuffle")
def shuffle(
    threads: Threads, op: Op, value: Array, offset: Array, width: Array, *, mode: Opaque
) -> list[Array]:
    lane = threads.lane
    source = {"xor": lane ^ offset, "idx": threads.each(offset)}
    source |= {"up": lane - offset, "down": lane + offset}
    is_valid = (source[mode.case] >= 0) & (source[mode.case] < width)
    read = _from_lanes(threads, value, np.where(is_valid, source[mode.case], lane))
    # No element is a uint8, so that is a taint, and whether a lane is valid has none.
    return [read, is_valid * np.uint8(0) if value.dtype == np.uint8 else is_valid]


@instruction(Spread.FIRST, "rocdl.readlane")
def read_lane(threads: Threads, op: Op, value: Array, lane: Array) -> Any:
    return threads.each(value)[_rows(threads, lane)]


@instruction(Spread.FIRST, "rocdl.readfirstlane", "gpu.subgroup_broadcast")
def read_first_lane(
    threads: Threads, op: Op, value: Array, *lane: Array, broadcast_type: Any = None
) -> Any:
    first = np.repeat(threads.waves(threads.running()).argmax(1), threads.launch.wave)
    return threads.each(value)[_rows(threads, lane[0] if lane else first)]


@instruction(Spread.FIRST, "amdgpu.swizzle_bitmode")
def swizzle(
    threads: Threads, op: Op, value: Array, *, and_mask: int, or_mask: int, xor_mask: int
) -> Array:
    lane = threads.lane
    return _from_lanes(threads, value, lane & 32 | ((lane & and_mask | or_mask) ^ xor_mask) & 31)


@instruction(Spread.OWN, "rocdl.permlanex16")
def permute_across_rows(
    threads: Threads,
    op: Op,
    old: Array,
    value: Array,
    low: Array,
    high: Array,
    *,
    fi: bool,
    boundControl: bool,
) -> Tainted:
    """Each lane reads from the other row of 16, at the place that its four bits give."""
    lane = threads.lane
    chosen = np.where(lane & 8, high, low) >> 4 * (lane & 7) & 15
    rows = _rows(threads, (lane ^ 16) & ~15 | chosen)
    is_valid = np.logical_or(fi, threads.running()[rows])
    fallback = np.zeros_like(old) if boundControl else old
    read = np.where(by_row(is_valid, value), threads.each(value)[rows], fallback)
    taint = threads.taints.get(op.operands[1])
    return Tainted(read, None if taint is None else threads.each(taint)[rows])


@instruction(Spread.OWN, "gpu.ballot")
def ballot(threads: Threads, op: Op, holds: Array) -> Tainted:
    wave, running = threads.launch.wave, threads.running()
    votes = threads.waves(holds & running).astype(np.uint64) << np.arange(wave, dtype=np.uint64)
    if (taint := threads.taints.get(op.operands[0])) is not None:
        taint = np.repeat(threads.waves(taint * running).max(1), wave)
    return Tainted(fitted(np.repeat(votes.sum(1), wave), op.element), taint)


def _dpp_sources(lane: Array, kind: str, argument: Any) -> tuple[Array, Any]:
    """Return the lane that each one reads, and whether there is one. A row is 16 lanes."""
    match kind:
        case "quad_perm":
            return lane & ~3 | np.array(argument)[lane & 3], True
        case "row_mirror" | "row_half_mirror":
            return lane ^ (15 if kind == "row_mirror" else 7), True
        case "row_shl" | "row_shr":
            source = lane + (argument if kind == "row_shl" else -argument)
            return source, source // 16 == lane // 16
        case "row_ror":
            return lane & ~15 | (lane - argument) & 15, True
        case "row_bcast_15":
            return (lane & ~15) - 1, lane > 15
        case "row_bcast_31":
            return np.full_like(lane, 31), lane > 31
    raise Unsupported(f"the simulator does not know the kind {kind} of amdgpu.dpp.")


@instruction(Spread.MOVES, "amdgpu.dpp")
def dpp(
    threads: Threads,
    op: Op,
    old: Array,
    value: Array,
    *,
    kind: Opaque,
    row_mask: int,
    bank_mask: int,
    bound_ctrl: bool,
    permArgument: Any = None,
) -> Array:
    lane = threads.lane
    source, exists = _dpp_sources(lane, kind.case, permArgument)
    rows = _rows(threads, source)
    is_valid = by_row(exists & threads.running()[rows], value)
    read = np.where(is_valid, threads.each(value)[rows], np.zeros_like(old) if bound_ctrl else old)
    is_written = (row_mask >> lane // 16 & bank_mask >> lane // 4 % 4 & 1) == 1
    return np.where(by_row(is_written, value), read, old)
