"""A base and a head for each selected job, compared on this machine or on a cluster."""

import contextlib
from collections.abc import Callable, Sequence

import attrs

from halo_core import _machine, _runner, _shards
from halo_core._attempt import Attempt
from halo_core._compare.comparing import Referee, Settings, Side
from halo_core._errors import HaloError, UsageError
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._registry import Registry
from halo_core._session import Session
from halo_core._toolchain import Toolchain
from halo_core._values import clean_flags
from halo_core._workshop import Workshop

Emit = Callable[[Record], None]


def compare(session: Session, settings: Settings, emit: Emit) -> None:
    Comparer(session, settings).run(emit)


class Comparer:
    def __init__(self, session: Session, settings: Settings) -> None:
        self._session = session
        self._settings = settings
        sides, shard = (settings.base, settings.head), session.options.shard
        found = [session.find_toolchain(s.iree) if s.iree else session.toolchain for s in sides]
        bases, heads = map(self._jobs, sides, found)
        every = list(zip(bases, heads, strict=True))
        base = (bases[0].toolchain.version, bases[0].flags, settings.base.variant)
        chosen, self._stamp = _shards.split(heads, shard, "compare", settings.goal, base)
        self.pairs = [every[number] for number in chosen]
        self._referee = Referee(settings, session.options.iree, len(every))

    def _jobs(self, side: Side, toolchain: Toolchain) -> list[Job]:
        session = self._session
        if side.variant and session.options.variants:
            raise UsageError("give --variant for both sides, or each side its own, but not both.")
        jobs = session.plan(
            runs=not self._settings.compile_only,
            toolchain=toolchain,
            variants=[side.variant] if side.variant else None,
        )
        # Goldens have no say here: the base is the measure.
        flags = clean_flags(side.flags)
        return [attrs.evolve(job, flags=(*job.flags, *flags), goldens=()) for job in jobs]

    def run(self, emit: Emit) -> None:
        session, goal, referee = self._session, self._settings.goal, self._referee

        def stamped(record: Record) -> None:
            emit(record | self._stamp)

        if not session.cluster:
            threads = session.options.jobs or _machine.cores()
            run_here(self.pairs, referee, session.shop, session.registry, threads, stamped)
            return

        def take(pair: Sequence[Job], result: Record | HaloError | None) -> None:
            if not isinstance(result, dict):
                base, head = (Attempt(job, goal, session.shop, session.registry) for job in pair)
                base.abandon(result)
                head.abandon(result)
                with _runner.pool(session.shop, 1) as pool:
                    result = referee.compare(base, head, pool)
            stamped(result)

        folder = self._settings.evidence_folder.absolute()
        session.cluster.dispatch(
            "compare", self.pairs, goal, take, [folder], referee=referee, evidence=folder
        )


def run_here(
    pairs: Sequence[Sequence[Job]],
    referee: Referee,
    shop: Workshop,
    registry: Registry,
    threads: int,
    emit: Emit,
) -> None:
    with _runner.pool(shop, threads) as pool:
        for start in range(0, len(pairs), 4 * threads):
            jobs = [job for pair in pairs[start : start + 4 * threads] for job in pair]
            attempts = [Attempt(job, referee.settings.goal, shop, registry) for job in jobs]
            with contextlib.ExitStack() as desks:
                for attempt in attempts:
                    desks.enter_context(attempt.desk)
                list(pool.map(Attempt.prepare, attempts))
                for base, head in zip(attempts[::2], attempts[1::2], strict=True):
                    emit(referee.compare(base, head, pool))
