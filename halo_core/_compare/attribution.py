"""Which dispatches account for a slowdown: each is compiled alone, and timed on both sides."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path

import attrs

from halo_core import _build
from halo_core._artifacts import File
from halo_core._attempt import Attempt
from halo_core._compare.matching import match
from halo_core._errors import Failure, UsageError
from halo_core._iree import dispatches, runtime
from halo_core._iree.dispatches import Dispatch
from halo_core._materialise import materialise

_ROUNDS = 4
_BATCH_MS = 2.0
_LARGEST_BATCH = 64


@attrs.define
class Timed:
    """One side's dispatch, and its best time alone."""

    attempt: Attempt
    dispatch: Dispatch
    flags: Sequence[str]
    binary: Path | None = None
    batch: int = 1
    each_ms: float | None = None

    @property
    def total_ms(self) -> float | None:
        return None if self.each_ms is None else self.each_ms * self.dispatch.calls

    def compile(self) -> None:
        desk, workload = self.attempt.desk, self.attempt.workload
        if workload is None or self.dispatch.benchmark is None:
            return
        source = materialise(desk, File(self.dispatch.benchmark))
        try:
            with self.attempt.sharing():
                self.binary = workload.builder.compile(
                    _build.recipe(desk, source, self.flags)
                ).binary.path
        except (Failure, UsageError) as error:
            self._give_up(error)

    def measure(self) -> None:
        job = self.attempt.job
        if self.binary is None or job.place.card is None:
            return
        argv = dispatches.benchmark_command(
            job.toolchain, job.place.card.uri, self.binary, self.batch
        )
        try:
            times = runtime.named_times(self.attempt.desk.shop.supervisor.run(argv))
        except (Failure, UsageError) as error:
            self._give_up(error)
            return
        if time := dispatches.time_of(self.dispatch.name, times):
            self.each_ms = min(time, self.each_ms or time)
            self.batch = min(_LARGEST_BATCH, math.ceil(_BATCH_MS / self.each_ms))

    def _give_up(self, error: Exception) -> None:
        self.binary = self.each_ms = None
        cause = str(error).partition("\n")[0]
        self.attempt.desk.warn(f"{self.dispatch.name} cannot be timed alone: {cause}")


@attrs.frozen
class Row:
    base: Timed | None
    head: Timed | None

    @property
    def loss_ms(self) -> float:
        """Nothing, if a side has the dispatch but no time for it."""
        base, head = (side.total_ms if side else 0.0 for side in (self.base, self.head))
        return 0.0 if base is None or head is None else head - base


def attribute(base: Attempt, head: Attempt, pool: Executor) -> list[Row]:
    """Largest loss first."""
    ours, theirs = pool.map(lambda attempt: list(_split(attempt)), (base, head))
    by_identity = {id(timed.dispatch): timed for timed in (*ours, *theirs)}
    pairs = match([timed.dispatch for timed in ours], [timed.dispatch for timed in theirs])
    rows = [Row(*(by_identity.get(id(dispatch)) for dispatch in pair)) for pair in pairs]
    list(pool.map(Timed.compile, by_identity.values()))
    with head.alone():
        head.desk.say("timing each dispatch")
        for _ in range(_ROUNDS):
            for timed in (side for row in rows for side in (row.base, row.head) if side):
                timed.measure()
    return sorted(rows, key=lambda row: -row.loss_ms)


def _split(attempt: Attempt) -> Iterator[Timed]:
    workload = attempt.workload
    assert workload
    for number, recipe in enumerate(workload.recipes, 1):
        with attempt.sharing():
            entry = workload.builder.split(recipe)
        function = workload.function()[0] if number == len(workload.recipes) else None
        flags = dispatches.codegen_flags(workload.builder.spelled(recipe.flags))
        for dispatch in dispatches.used_by(entry.facts, function, entry.folder):
            # Places in two modules must not be taken for one.
            places = frozenset(f"{number}:{place}" for place in dispatch.places)
            yield Timed(attempt, attrs.evolve(dispatch, places=places), flags)
