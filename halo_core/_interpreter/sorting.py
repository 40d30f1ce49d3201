"""`iree_linalg_ext`'s sort, top-k and arg-compare."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from halo_core._interpreter import sums
from halo_core._interpreter.arith import choose
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.linalg_ext import applied_region, from_last, to_last
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.shapes import Values
from halo_core._interpreter.tensor import Tensor, concatenate, updated
from halo_core._ir import Op


@operator("iree_linalg_ext.arg_compare")
def arg_compare(
    frame: Frame, op: Op, source: Values, given: Values, *rest: Values, dimension: int
) -> list[Tensor]:
    (best,), (index,), base = rest
    values = to_last(source[0], dimension)
    counted = Tensor(np.arange(values.shape[-1]) + sum(map(int, base))).broadcast(values.shape)
    indices = to_last(given[0], dimension) if given else counted
    monitor.charge(8 * values.data.size)

    def merge(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        wins = applied_region(frame, op, later[0], earlier[0])
        return [choose(wins, new, old) for new, old in zip(later, earlier, strict=True)]

    pairs = (best, values), (index, indices)
    items = [concatenate([start[..., None], each], -1) for start, each in pairs]
    if np.isnan(best.reach).any():
        items = [values, indices]
    if not np.isnan(items[0].data).any():
        return [item[..., 0] for item in sums.fold(merge, items)]
    state = [item[..., 0] for item in items]  # NaN has no order, so only the IR's own will do.
    for step in range(1, items[0].shape[-1]):
        state = merge(state, [item[..., step] for item in items])
    return state


def _network(count: int) -> Iterator[tuple[Array, Array]]:
    """Yield the pairs of positions of each step of Batcher's merge exchange."""
    top = p = (1 << (count - 1).bit_length()) // 2 if count else 0
    while p:
        q, r, gap = top, 0, p
        while gap:
            low = np.flatnonzero(np.arange(max(count - gap, 0)) & p == r)
            yield low, low + gap
            q, r, gap = q // 2, p, q - p
        p //= 2


def _order(frame: Frame, op: Op, first: Values, second: Values) -> tuple[Tensor, Tensor]:
    """Return whether the first may come before the second, and the reverse."""
    pairs = list(zip(first, second, strict=True))[: len(op.body.arguments) // 2]
    forward, backward = ([t for pair in pairs for t in pair[::step]] for step in (1, -1))
    return applied_region(frame, op, *forward), applied_region(frame, op, *backward)


def _sorted(frame: Frame, op: Op, items: list[Tensor]) -> list[Tensor]:
    """Sort along the last axis, and keep equal elements in order."""
    origins = np.broadcast_to(np.arange(items[0].shape[-1]), items[0].shape).copy()
    for low, high in _network(origins.shape[-1]):
        monitor.charge(2 * len(items) * origins.size)
        first, second = ([item[..., at] for item in items] for at in (low, high))
        ordered, inverse = _order(frame, op, first, second)
        was, will = origins[..., low], origins[..., high]
        if_tied = Tensor(was > will)
        swap = choose(
            ordered, choose(inverse, if_tied, Tensor(False)), choose(inverse, Tensor(True), if_tied)
        )
        origins[..., low], origins[..., high] = np.where(swap.data, [will, was], [was, will])
        items = [
            updated(updated(item, (..., low), choose(swap, b, a)), (..., high), choose(swap, a, b))
            for item, a, b in zip(items, first, second, strict=True)
        ]
    return items


def _ties(frame: Frame, op: Op, items: list[Tensor]) -> Array:
    """Return whether each sorted element ties with the next."""
    first, second = ([item[..., at] for item in items] for at in (slice(-1), slice(1, None)))
    ordered, inverse = _order(frame, op, first, second)
    tied = np.asarray((ordered.data != 0) == (inverse.data != 0))
    # A comparison under which NaN ties with numbers is no order at all.
    monitor.is_in_doubt |= bool(
        np.any(tied & (np.isnan(first[0].data) != np.isnan(second[0].data)))
    )
    return tied


def _in_any_order(item: Tensor, tied: Array) -> Tensor:
    """Return a sorted tensor, in which each element may be any that it ties with."""
    starts = np.concatenate([np.ones_like(tied[..., :1]), ~tied], -1).ravel()
    groups = (np.cumsum(starts) - 1).reshape(item.shape)
    data, reach, at = item.wide().data.ravel() * 1.0, item.reach.ravel(), np.flatnonzero(starts)
    span = np.fmax.reduceat(data + reach, at) - np.fmin.reduceat(data - reach, at)
    if not (span := np.where(np.bincount(groups.ravel()) > 1, np.nan_to_num(span), 0)).any():
        return item
    result = Tensor(item.data, np.maximum(span[groups], item.reach), item.samples)
    result.ties = groups if item.radius is None else None
    return result


@operator("iree_linalg_ext.sort")
def sort(
    frame: Frame,
    op: Op,
    inputs: Values,
    outputs: Values,
    *,
    dimension: int,
    is_stable: bool = False,
) -> list[Tensor]:
    items = _sorted(frame, op, [to_last(value, dimension) for value in inputs or outputs])
    if (tied := _ties(frame, op, items)).any() and not is_stable:
        items = [_in_any_order(item, tied) for item in items]
    return [from_last(item, dimension) for item in items]


@operator("iree_linalg_ext.topk", "iree_linalg_ext.topk_v2")
def topk(frame: Frame, op: Op, *_: Any, dimension: int, is_sorted: bool = False) -> list[Tensor]:
    if op.name.endswith("v2") and not is_sorted:
        raise Unsupported(f"the order of an unsorted {op.name} is not defined.")
    operands = [to_last(value, dimension) for value in frame.operands(op)]
    items, starts = operands[: -len(op.results)], operands[-len(op.results) :]
    if len(items) < len(starts):
        items.append(Tensor(np.arange(items[0].shape[-1])).broadcast(items[0].shape))
    if op.name.endswith("topk"):
        items = [concatenate(pair, -1) for pair in zip(starts, items, strict=True)]
    items = _sorted(frame, op, items)
    _ties(frame, op, items)
    return [from_last(item[..., : starts[0].shape[-1]], dimension) for item in items]
