"""Which dispatches account for a change in time: both sides' are timed in shuffled pairs."""

import math
import statistics
import time
from collections.abc import Mapping, Sequence

import attrs
import numpy as np
from msgspec import UNSET

from halo_core._commands.compare.matching import Pair, match
from halo_core._commands.compare.record import Comparison, DispatchChange
from halo_core._iree.dispatches import Dispatch
from halo_core._run.trials import Trial
from halo_core._search import dispatch_times, sampling
from halo_core._search.dispatch_times import Alone, Timer

_ROUGH_PAIRS, _MOST_PAIRS = 2, 30
_MOST_ALONE = 10  # Rows that get an interval, where there is no time for all.
_LEAST_SHARE = 0.05  # Of the model's change, for a dispatch to be blamed.


@attrs.frozen
class Samples:
    """One side's dispatches. One that could be timed has its ms in each launch."""

    calls: Mapping[Dispatch, float]
    ms: Mapping[Dispatch, Sequence[float]]


@attrs.frozen
class Row:
    base: Dispatch | None
    head: Dispatch | None
    change: DispatchChange


def attribute(record: Comparison, base: Trial, head: Trial, budget: float) -> list[Row]:
    """Add the dispatches to a record that is `slower` or `faster`, and return them with their IR.

    Sampling ends after `budget` seconds, once there are enough pairs for an interval.
    """
    timers = dispatch_times.timers([base, head], 1000 * budget / (2 * _MOST_PAIRS))
    with head.runner.alone():
        head.leases.log.say("timing each dispatch")
        end = time.monotonic() + budget
        rough = _narrow(timers, end)
        fine = _sample(timers, end)
    record.method = timers[0].method
    sides = (Samples(new.calls, {**old, **new.ms}) for old, new in zip(rough, fine, strict=True))
    return explain(record, *sides)


def _narrow(timers: Sequence[Timer], end: float) -> list[Mapping[Dispatch, Sequence[float]]]:
    """Keep to the largest changes, if timing every dispatch alone would go on past `end`.

    Return the rough times by which they were chosen.
    """
    alone, start = [timer for timer in timers if isinstance(timer, Alone)], time.monotonic()
    if not alone or max(len(timer.dispatches) for timer in alone) <= _MOST_ALONE:
        return [{}, {}]
    base, head = _sample(timers, math.inf, most=_ROUGH_PAIRS)
    pairs = match(list(base.calls), list(head.calls))
    needed = sampling.fewest_pairs(sampling.ERROR_RATE / len(pairs))
    if (now := time.monotonic()) + needed * (now - start) / _ROUGH_PAIRS > end:

        def size(pair: Pair) -> float:
            losses = _losses(base, pair[0], head, pair[1])
            return 0 if losses is None else float(abs(losses).min())

        largest = sorted(pairs, key=size, reverse=True)[:_MOST_ALONE]
        for timer, own in zip(alone, zip(*largest, strict=True), strict=True):
            timer.keep(own)
    return [base.ms, head.ms]


def _sample(timers: Sequence[Timer], end: float, most: int = _MOST_PAIRS) -> list[Samples]:
    """Return both sides' samples. Only the clock ends them, so the intervals keep their level."""
    pairs, fewest = 0, 1
    calls: list[dict[Dispatch, float]] = [{}, {}]
    times: list[dict[Dispatch, list[float]]] = [{}, {}]
    while pairs < most and (pairs < fewest or time.monotonic() < end):
        for side, repetitions in enumerate(sampling.shuffled_round([t.launch for t in timers])):
            calls[side] |= repetitions[0].calls
            for dispatch in repetitions[0].ms:
                best = min(one.ms[dispatch] for one in repetitions)
                times[side].setdefault(dispatch, []).append(best)
        pairs += 1
        fewest = sampling.fewest_pairs(sampling.ERROR_RATE / (sum(map(len, times)) or 1))
    return [
        Samples(counts, {dispatch: ms for dispatch, ms in taken.items() if len(ms) == pairs})
        for counts, taken in zip(calls, times, strict=True)
    ]


def explain(record: Comparison, base: Samples, head: Samples) -> list[Row]:
    """Add the dispatches to the record: the blamed first, then by their part in its verdict.

    The rows share one error rate, so that the chance of even one false interval stays under it.
    """
    pairs = match(list(base.calls), list(head.calls))
    every = [_losses(base, old, head, new) for old, new in pairs]
    tested = sum(losses is not None and len(losses) > _ROUGH_PAIRS for losses in every)
    rate = sampling.ERROR_RATE / (tested or 1)
    sign = -1 if record.verdict == "faster" else 1
    rows = [Row(old, new, _change(base, old, head, new, rate)) for old, new in pairs]
    # Where dispatches were split, fused or shared otherwise, time may only have changed its name.
    regrouped = [row for row in rows if row.change.base_calls != row.change.head_calls]

    def is_clear(group: Sequence[Row]) -> bool:
        """Tell whether the rows together moved as the model did, and by enough to matter."""
        found = (_losses(base, row.base, head, row.head) for row in group)
        losses = [each for each in found if each is not None]
        if len(losses) < len(group):
            return False
        # A row that has only rough times counts by their mean.
        total = sum(each if len(each) == len(losses[0]) else each.mean() for each in losses)
        shift, low, _ = sampling.estimate(sign * np.asarray(total), rate)
        before = sum(row.change.base_ms or 0 for row in group)
        least = max(_LEAST_SHARE * abs(record.loss_ms), (record.threshold or 0) * before)
        return low > 0 and shift >= least

    for row in rows:
        kin = [other for other in regrouped if other is not row and _are_kin(row, other)]
        row.change.blamed = is_clear([row]) and is_clear([row, *kin])

    def rank(row: Row) -> tuple[bool, bool, float]:
        loss, known = row.change.loss_ms, row.change.base_ms or row.change.head_ms or 0
        return not row.change.blamed, loss is not None, -(known if loss is None else sign * loss)

    rows.sort(key=rank)
    record.dispatches = [row.change for row in rows]
    losses = [change.loss_ms for change in record.dispatches]
    record.unexplained_ms = record.loss_ms - math.fsum(filter(None, losses))
    if rows and (first := rows[0].change).blamed:
        # What could not be timed may hold all that is unexplained.
        is_sure = None not in losses or sign * (losses[0] or 0) > sign * record.unexplained_ms
        record.dispatch = (is_sure and (first.head or first.base)) or UNSET
    return rows


def _are_kin(one: Row, other: Row) -> bool:
    """Tell whether work may have gone from one row to the other."""
    ours, theirs = ([d for d in (row.base, row.head) if d] for row in (one, other))
    is_regrouped = one.change.base_calls != one.change.head_calls
    return any(
        a.places & b.places or (is_regrouped and a.operation == b.operation)
        for a in ours
        for b in theirs
    )


def _losses(
    base: Samples, old: Dispatch | None, head: Samples, new: Dispatch | None
) -> np.ndarray | None:
    """Return head minus base in each pair of launches, if each side that has it was timed."""
    if (old and old not in base.ms) or (new and new not in head.ms):
        return None
    sides = [side.ms[dispatch] for side, dispatch in ((base, old), (head, new)) if dispatch]
    count = min(map(len, sides))
    before, after = (s.ms[d][:count] if d else 0 for s, d in ((base, old), (head, new)))
    return np.asarray(np.subtract(after, before))


def _change(
    base: Samples, old: Dispatch | None, head: Samples, new: Dispatch | None, error_rate: float
) -> DispatchChange:
    def median(side: Samples, dispatch: Dispatch | None) -> float | None:
        if dispatch is None:
            return 0.0
        return statistics.median(side.ms[dispatch]) if dispatch in side.ms else None

    change = DispatchChange(
        base=old.name if old else None,
        head=new.name if new else None,
        base_ms=median(base, old),
        head_ms=median(head, new),
        base_calls=base.calls[old] if old else 0,
        head_calls=head.calls[new] if new else 0,
    )
    if (losses := _losses(base, old, head, new)) is None:
        return change
    shift, low, high = sampling.estimate(losses, error_rate)
    change.interval = [low, high] if math.isfinite(low) else UNSET
    # The slower side's time follows from the pairs, which cancel the machine's drift.
    if shift >= 0:
        change.head_ms = (change.base_ms or 0) + shift
    else:
        change.base_ms = (change.head_ms or 0) - shift
    return change
