"""Running a kernel: which threads take which block when, and how taints pass from value to value.

Threads in the earliest block run first, so those that branched apart meet again where the branches
join. None passes a barrier until all the others are at one.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator.threads import (
    OPERATORS,
    SPREADS,
    Launch,
    Spread,
    Tainted,
    Threads,
    by_row,
)
from halo_core._ir import Op, Value

_BATCH = 1 << 14  # Threads that run together.
_OVERHEAD = 1000  # What an operation costs however few threads run it, in threads.
# The last counts waves wherever they are, and so lets them wait at different ones.
_BARRIERS = ("gpu.barrier", "amdgpu.lds_barrier", "nvvm.barrier0", "rocdl.s.barrier")
_ENDS = ("func.return", "cf.br", "cf.cond_br", *_BARRIERS)

Mask = Array | None  # None is every thread.


class _Step(NamedTuple):
    op: Op
    run: Callable[..., Any]
    dying: list[Value]


class _Segment(NamedTuple):
    """A block, or its part between barriers."""

    steps: list[_Step]
    end: Op


class Kernel:
    def __init__(self, function: Op, symbols: Mapping[str, Any]) -> None:
        """`symbols` has the contents of the module's constant globals."""
        self._blocks, self._symbols = function.regions[0], symbols
        self._segments: list[_Segment] = []
        self._starts: list[int] = []  # Each block's first segment.
        self._constants: dict[Value, Array] = {}
        for block in self._blocks:
            self._starts.append(len(self._segments))
            self._segments += self._split(block.ops)
        self._lasting = self._plan_lifetimes()
        ops = [op for block in self._blocks for op in block.ops]
        self._is_staggered = any(op.name == _BARRIERS[-1] for op in ops)
        self._stored = frozenset(_stored(ops))

    def _split(self, ops: Sequence[Op]) -> Iterator[_Segment]:
        steps: list[_Step] = []
        for op in ops:
            if op.name in _ENDS:
                yield _Segment(steps, op)
                steps = []
                continue
            handler, attributes = OPERATORS.find(op)
            if op.name == "arith.constant":
                self._constants[op.results[0]] = handler(None, op, **attributes)
            else:
                run = functools.partial(handler, **attributes) if attributes else handler
                steps.append(_Step(op, run, []))

    def _plan_lifetimes(self) -> set[Value]:
        """Have each value dropped after its last use, and return those that outlast a segment."""
        homes: Counter[Value] = Counter()
        lasts = []
        for steps, end in self._segments:
            lasts.append({v: step for step in steps for v in (*step.op.operands, *step.op.results)})
            homes.update({*lasts[-1], *end.operands})
        for last, (steps, end) in zip(lasts, self._segments, strict=True):
            own = {value for step in steps for value in step.op.results}.difference(end.operands)
            for value in own:
                if homes[value] == 1:
                    last[value].dying.append(value)
        return {value for value, count in homes.items() if count > 1}

    def run(self, launch: Launch, groups: Array | None = None) -> None:
        """Run a launch's workgroups, or only some."""
        groups = np.arange(launch.workgroups) if groups is None else groups
        step = max(_BATCH // launch.rows, 1)
        for start in range(0, len(groups), step):
            threads, before = (
                Threads(launch, groups[start : start + step], self._symbols),
                monitor.work,
            )
            threads.values |= self._constants
            threads.stored = self._stored
            self._run_batch(threads)
            monitor.expect((monitor.work - before) * (len(groups) - start - step) / step)

    def _run_batch(self, threads: Threads) -> None:
        real = threads.local < math.prod(threads.launch.workgroup)
        ready: dict[int, Mask] = {0: None if real.all() else real}
        waiting: dict[int, Mask] = {}
        while ready:
            threads.active = ready.pop(number := min(ready))
            steps, end = self._segments[number]
            monitor.charge((len(steps) + 1) * (threads.count + _OVERHEAD))
            for step in steps:
                self._step(threads, step)
            if end.name in _BARRIERS:
                _join(waiting, number + 1, threads.active)
            else:
                self._branch(threads, end, ready)
            if waiting and not ready:
                self._release(threads, waiting, real)
                ready, waiting = waiting, {}

    def _step(self, threads: Threads, step: _Step) -> None:
        op, values, taints = step.op, threads.values, threads.taints
        operands = [values[value] for value in op.operands]
        try:
            outcome = step.run(threads, op, *operands)
            tainted = None
            if taints and not taints.keys().isdisjoint(op.operands):
                tainted = _spread(threads, step, operands)
        except (ValueError, IndexError) as error:
            raise Unsupported(f"the simulator cannot evaluate {op.name}: {error}.") from None
        if isinstance(outcome, Tainted):
            outcome, tainted = outcome
        if not isinstance(outcome, list):
            outcome, tainted = [outcome], [tainted]
        for number, result in enumerate(op.results):
            mask = threads.active if result in self._lasting else None
            _define(threads, result, outcome[number], tainted[number] if tainted else None, mask)
        for value in step.dying:
            del values[value]
            taints.pop(value, None)

    def _branch(self, threads: Threads, op: Op, ready: dict[int, Mask]) -> None:
        edges: list[tuple[int, Mask, Sequence[Value]]] = []
        if op.name == "cf.br":
            edges = [(op.successors[0], threads.active, op.operands)]
        elif op.name == "cf.cond_br":
            (condition,), *arguments = op.segments
            threads.require_defined(condition, "a branch")
            taken = threads.values[condition]
            for target, side, given in zip(op.successors, (taken, ~taken), arguments, strict=True):
                mask = side if threads.active is None else side & threads.active
                if mask.any():
                    edges.append((target, None if mask.all() else mask, given))
        passed = [[(threads.values[v], threads.taints.get(v)) for v in edge[2]] for edge in edges]
        for (target, mask, _), pairs in zip(edges, passed, strict=True):
            for argument, pair in zip(self._blocks[target].arguments, pairs, strict=True):
                _define(threads, argument, *pair, mask)
            _join(ready, self._starts[target], mask)

    def _release(self, threads: Threads, waiting: Mapping[int, Mask], real: Array) -> None:
        """Let the threads pass their barriers, and report any that should have been with them."""
        masks = {n: real if mask is None else mask for n, mask in waiting.items()}
        everyone, launch = functools.reduce(np.logical_or, masks.values()), threads.launch
        for number, mask in masks.items():
            together = launch.wave if self._is_staggered else launch.rows
            for there, unit in ((mask, together), (everyone, launch.rows)):
                missing = real & ~there & np.repeat(mask.reshape(-1, unit).any(1), unit)
                if missing.any():
                    absent = missing.argmax()
                    present = absent // unit * unit + mask[absent // unit * unit :].argmax()
                    first, second = map(threads.named, threads.ids[[present, absent]])
                    name = self._segments[number - 1].end.name
                    threads.report(f"{first} waits at a {name} that {second} does not reach")
        threads.log.counts["barriers"] += int(everyone.reshape(-1, launch.rows).any(1).sum())
        for watcher in threads.shared:
            watcher.clear()


def _stored(ops: Sequence[Op]) -> Iterator[Op]:
    """Yield the operations that make the memory which some others write to."""
    makers = {value: op for op in ops for value in op.results}
    for op in (op for op in ops if op.name.endswith(("store", "scatter"))):
        pending = list(op.operands)
        while pending:
            if (value := pending.pop()).type.kind == "memref" and value in makers:
                yield makers[value]
                pending += makers[value].operands


def _join(masks: dict[int, Mask], number: int, mask: Mask) -> None:
    if (other := masks.get(number)) is not None and mask is not None:
        mask = None if (mask := mask | other).all() else mask
    masks[number] = mask


def _define(threads: Threads, name: Value, value: Any, taint: Array | None, mask: Mask) -> None:
    """Set a value. Outside `mask`, threads keep what it was when they last ran its definition."""
    if mask is not None and (old := threads.values.get(name)) is not None and old is not value:
        if not isinstance(value, np.ndarray):
            threads.values[name] = value.merged(old, mask)
            return
        value = np.where(by_row(mask, value), value, old)
        if taint is not None or name in threads.taints:
            clean = np.zeros((1, *value.shape[1:]), np.uint8)
            ours = clean if taint is None else taint
            taint = np.where(by_row(mask, value), ours, threads.taints.get(name, clean))
    threads.values[name] = value
    if taint is not None and taint.any():
        threads.taints[name] = taint
    elif threads.taints:
        threads.taints.pop(name, None)


def _spread(threads: Threads, step: _Step, operands: Sequence[Any]) -> Any:
    """Return the taints of an operation's results, given that an operand has some."""
    op, spread = step.op, SPREADS[step.op.name]
    if spread is Spread.OWN:
        return None
    if spread is Spread.EACH:
        known = (threads.taints[value] for value in op.operands if value in threads.taints)
        taint = functools.reduce(np.maximum, known)
        return taint if len(op.results) == 1 else [taint] * len(op.results)
    moved = list(operands)
    count = len(operands) if spread is Spread.MOVES else 1
    for number, value in enumerate(op.operands[:count]):
        moved[number] = threads.taints.get(value, np.zeros((1, *value.type.shape), np.uint8))
    return step.run(threads, op, *moved)
