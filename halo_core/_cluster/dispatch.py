"""Submitting jobs to Dask a few at a time, until each has exactly one result."""

import collections
import queue
import time
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import distributed

from halo_core._cluster import packing, worker
from halo_core._cluster.roster import Roster
from halo_core._cluster.terms import CORES, Errand, Offer, Terms
from halo_core._errors import HaloError, Unavailable
from halo_core._iree import flags as iree_flags
from halo_core._plan import Job
from halo_core._process import POLL, Supervisor
from halo_core._records import Record
from halo_core._values import ANY_DEVICE, Module

_PATIENCE = 30.0  # Seconds to wait for a lost worker's successor.
_RETRIES = 2  # Of a task whose process or tool was killed while its worker lived.
_FETCH_TIME = 10.0

Pool = tuple[str, ...]  # A device and a SKU, or nothing for work that needs no card.
Take = Callable[[Sequence[Job], Record | HaloError], None]


@attrs.define(eq=False)
class Flight:
    """The jobs that make one record, and the futures that are kept alive for them."""

    jobs: Sequence[Job]
    pool: Pool
    futures: list[Any] = attrs.field(factory=list)  # Its compiles, then itself.


@attrs.define
class Dispatcher:
    client: Any
    terms: Terms
    roster: Roster
    packer: packing.Packer
    supervisor: Supervisor
    method: str
    goal: str
    arguments: Mapping[str, object]
    folders: Sequence[Path]  # Where a worker's files may go.
    take: Take
    _compiles: weakref.WeakValueDictionary[str, Any] = attrs.field(
        init=False, factory=weakref.WeakValueDictionary
    )
    _last_seen: dict[Pool, float] = attrs.field(init=False, factory=dict)

    def run(self, flights: Sequence[Flight]) -> None:
        """Dask blames every task that a dying worker held, so each gets one more try alone."""
        for suspect in self._fly(flights):
            self._compiles.clear()
            if len(flights) == 1 or self._fly([suspect]):
                self.take(suspect.jobs, Unavailable("every worker that took this job died."))

    def _fly(self, flights: Sequence[Flight]) -> list[Flight]:
        """Gives each flight to `take`, but for those that it returns: workers died under them."""
        waiting: dict[Pool, collections.deque[Flight]] = {}
        for flight in flights:
            waiting.setdefault(flight.pool, collections.deque()).append(flight)
        flying: dict[Pool, list[Flight]] = {pool: [] for pool in waiting}
        landed: queue.SimpleQueue[Flight] = queue.SimpleQueue()
        suspects = []

        def expect(flight: Flight) -> None:
            flight.futures[-1].add_done_callback(lambda _: landed.put(flight))

        def end(flight: Flight, result: Record | HaloError | None) -> None:
            flying[flight.pool].remove(flight)
            for future in flight.futures[-1:]:
                future.release()
            flight.futures.clear()
            if result is None:
                suspects.append(flight)
            else:
                self.take(flight.jobs, result)

        while any(waiting.values()) or any(flying.values()):
            for pool, queued in waiting.items():
                while queued and len(flying[pool]) < self._window(pool):
                    flying[pool].append(flight := queued.popleft())
                    try:
                        self._check(pool)
                        self._submit(flight)
                        expect(flight)
                    except Exception as error:
                        end(flight, self._as_halos(error))
            try:
                flight = landed.get(timeout=POLL)
            except queue.Empty:
                for pool, flight in [(p, f) for p, fs in flying.items() for f in fs]:
                    try:
                        self._check(pool)
                    except HaloError as error:
                        end(flight, error)
                continue
            if not flight.futures:  # It was given up.
                continue
            try:
                result = packing.unpack(flight.futures[-1].result(_FETCH_TIME), self.folders)
            except distributed.KilledWorker:
                result = None
            except TimeoutError:  # Its worker died holding the result, so it runs again.
                expect(flight)
                continue
            except Exception as error:
                result = self._as_halos(error)
            end(flight, result)
        return suspects

    def _offers(self, pool: Pool) -> list[Offer]:
        return [offer for offer in self.roster.offers.values() if not pool or offer.slots(*pool)]

    def _window(self, pool: Pool) -> int:
        """Enough to keep every slot busy. Dask hands out such tasks at once, free slot or not."""
        cores = sum(offer.cores for offer in self.roster.offers.values())
        slots = sum(offer.slots(*pool) for offer in self._offers(pool)) if pool else 0
        return max(1, 2 * (cores + slots))

    def _check(self, pool: Pool) -> None:
        self.supervisor.check()
        if self.roster.is_cut_off or self.client.status != "running":
            raise Unavailable("the connection to the scheduler is lost.")
        now = time.monotonic()
        if self._offers(pool) or pool not in self._last_seen:
            self._last_seen[pool] = now
        elif now - self._last_seen[pool] > min(_PATIENCE, self.supervisor.timeout):
            raise Unavailable(f"no worker{f' with {pool[0]}' if pool else ''} is left.")

    def _as_halos(self, error: Exception) -> HaloError:
        if isinstance(error, HaloError):
            return error.with_traceback(None)
        if isinstance(error, distributed.client.FutureCancelledError):
            return Unavailable("the scheduler has gone, or has cancelled the job.")
        return Unavailable(f"the cluster failed: {type(error).__name__}: {error}")

    def _submit(self, flight: Flight) -> None:
        pool, resource = flight.pool, self.terms.resource
        jobs = [self.packer.portable(job) for job in flight.jobs]
        paths = [path for job in jobs for path in self.packer.needs(job, self.goal)]
        errand = self.packer.errand(
            self.method, paths, jobs=jobs, goal=self.goal, pool=pool, **self.arguments
        )
        needs = {pool[0]: 1, resource(*pool): 1} if pool else {CORES: 1, resource(): 1}
        running = [job for job in jobs if pool and not job.skip]
        compiles = [self._compile(job, module, pool) for job in running for module in job.modules]
        flight.futures = [*compiles, self._task(errand, needs, compiles)]

    def _compile(self, job: Job, module: Module, pool: Pool) -> Any:
        """A guess at the right CPU does no harm: a module serves only where its key is wanted."""
        is_native = any(map(iree_flags.targets_host, module.flags[ANY_DEVICE]))
        cpu = [offer.cpu for offer in self._offers(pool)[:1] if is_native]
        name = repr((module, job.toolchain, cpu))
        if (future := self._compiles.get(name)) is None:
            part = attrs.evolve(job, variant=attrs.evolve(job.variant, modules=[module]))
            errand = self.packer.errand("compile", self.packer.needs(part, "compile"), job=part)
            future = self._task(errand, {CORES: 1, self.terms.resource(*cpu): 1}, ())
            self._compiles[name] = future
        return future

    def _task(self, errand: Errand, needs: Mapping[str, int], after: Sequence[Any]) -> Any:
        key = f"{errand.method}-{uuid.uuid4().hex}"
        return self.client.submit(
            worker.carry_out, self.terms, errand, *after, key=key, resources=needs, retries=_RETRIES
        )
