"""The threads of some workgroups, which run in lock step, and the table of what they can run."""

import enum
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import numpy as np

from halo_core._interpreter.elements import Array
from halo_core._interpreter.operators import Handler, Operators
from halo_core._interpreter.simulator.memory import Origins, Resource, Watcher
from halo_core._ir import Op, Value
from halo_core._values.simulations import Hazard

OPERATORS = Operators(
    "the simulator",
    ("alignment", "nontemporal", "invariant", "upper_bound", "layout", "descriptor_flags"),
)


class Spread(enum.Enum):
    """How taints pass from an operation's operands to its results."""

    EACH = "element by element"
    MOVES = "as the elements of its vectors do"
    FIRST = "as the elements of its first operand do"
    OWN = "as its handler says"


SPREADS: dict[str, Spread] = {}


def instruction(spread: Spread, *names: str) -> Callable[[Handler], Handler]:
    """Register some operations. The handler takes the threads, the operation and its operands."""
    SPREADS.update(dict.fromkeys(names, spread))
    return OPERATORS.register(*names)


class Tainted(NamedTuple):
    """A result, with a taint for each of its elements."""

    value: Array
    taint: Array | None


@attrs.define
class Log:
    """What all the launches of a run note."""

    origins: Origins = attrs.field(factory=Origins)
    counts: Counter[str] = attrs.field(factory=Counter)
    hazards: dict[str | None, Hazard] = attrs.field(factory=dict)

    def report(self, hazard: Hazard) -> None:
        self.hazards.setdefault(hazard.dispatch, hazard)


class BufferRange(NamedTuple):
    resource: Resource
    length: int


@attrs.frozen(eq=False)
class Launch:
    """One call of a kernel."""

    name: str
    grid: Sequence[int]
    workgroup: Sequence[int]
    wave: int
    bindings: Sequence[BufferRange]
    constants: Sequence[Array]
    log: Log
    # Each tensor that it writes, by binding and offset: its bytes in the buffer, and its writers.
    outputs: dict[tuple[int, int], tuple[slice, Watcher]] = attrs.field(factory=dict)

    @property
    def workgroups(self) -> int:
        return math.prod(self.grid)

    @property
    def rows(self) -> int:
        """The threads of a workgroup, with the idle ones that fill its last wave."""
        return -(-math.prod(self.workgroup) // self.wave) * self.wave


class Threads:
    """Some workgroups of a launch. `active` tells which threads are running, and None is all."""

    def __init__(self, launch: Launch, groups: Array, symbols: Mapping[str, Any]) -> None:
        self.launch, self.log, self.groups, self.symbols = launch, launch.log, groups, symbols
        self.count = len(groups) * launch.rows
        self.numbers = np.arange(self.count, dtype=np.int32)
        self.slot, self.local = np.divmod(self.numbers, launch.rows)
        self.lane = self.local % launch.wave
        # Each thread's number in the whole launch.
        self.ids = (groups[self.slot] * launch.rows + self.local).astype(np.int32)
        self.active: Array | None = None
        self.values: dict[Value, Any] = {}
        self.taints: dict[Value, Array] = {}
        self.allocations: dict[object, Any] = {}
        self.shared: list[Watcher] = []
        self.stored: frozenset[Op] = frozenset()  # The subspans that the kernel writes to.

    def each(self, value: Array) -> Array:
        """Return a value with a row for each thread."""
        if len(value) == self.count:
            return value
        return np.broadcast_to(value, (self.count, *value.shape[1:]))

    def waves(self, value: Array) -> Array:
        return self.each(value).reshape(-1, self.launch.wave, *value.shape[1:])

    def running(self) -> Array:
        return np.ones(self.count, bool) if self.active is None else self.active

    def uniform(self, value: Array) -> int:
        """Return a number that all the running threads have."""
        return int(value[0 if len(value) == 1 else self.running().argmax()])

    def named(self, thread: int) -> str:
        """Return the name of a thread, given its number in the launch."""
        group, local = divmod(int(thread), self.launch.rows)
        return f"thread {local} of workgroup {group}"

    def report(self, text: str) -> None:
        self.log.report(Hazard(self.launch.name, text))

    def require_defined(self, value: Value, place: str) -> None:
        """Report a value that steers the running threads, if it is undefined in one."""
        if (taint := self.taints.get(value)) is not None:
            taint = self.each(taint).reshape(self.count, -1).max(1) * self.running()
            if taint.any():
                where = f"{place} in {self.named(self.ids[taint.argmax()])} of {self.launch.name}"
                self.log.report(self.log.origins.reaching(int(taint.max()), where))


def by_row(mask: Array, like: Array) -> Array:
    """Return a value for each thread, shaped to broadcast over the elements of another."""
    return mask.reshape(*mask.shape, *[1] * (like.ndim - mask.ndim))
