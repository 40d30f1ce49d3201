"""Submitting jobs to Dask a few at a time, until each has exactly one result."""

import collections
import queue
import time
import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import distributed

from halo_core._cluster import packing, worker
from halo_core._cluster.protocol import CORES, Offer, RemoteCall, RunConfig
from halo_core._cluster.roster import Roster
from halo_core._iree import flags as iree_flags
from halo_core._run.tasks import Task
from halo_core._system.process import POLL, Supervisor
from halo_core._values.cases import ANY_DEVICE, Module
from halo_core._values.errors import HaloError, Unavailable
from halo_core._values.jobs import Job
from halo_core._values.records import Record

_PATIENCE = 30.0  # Seconds to wait for a lost worker's successor.
_RETRIES = 2  # Of a task whose process or tool was killed while its worker lived.
_FETCH_TIME = 10.0

Pool = tuple[str, ...]  # A device and a SKU, or nothing for work that needs no card.
Take = Callable[[Sequence[Job], Record | HaloError], None]


@attrs.define(eq=False)
class Submission:
    """The jobs that make one record, and the futures that are kept alive for them."""

    jobs: Sequence[Job]
    pool: Pool
    futures: list[Any] = attrs.field(factory=list)  # Its compiles, then itself.


@attrs.define
class Dispatcher:
    client: Any
    terms: RunConfig
    roster: Roster
    packer: packing.Packer
    supervisor: Supervisor
    task: Task
    take: Take
    _compiles: weakref.WeakValueDictionary[str, Any] = attrs.field(
        init=False, factory=weakref.WeakValueDictionary
    )
    _last_seen: dict[Pool, float] = attrs.field(init=False, factory=dict)

    def run(self, submissions: Sequence[Submission]) -> None:
        """Run every submission.

        Dask blames all that a dying worker held, so each of those gets a try alone.
        """
        for suspect in self._submit_all(submissions):
            self._compiles.clear()
            if len(submissions) == 1 or self._submit_all([suspect]):
                self.take(suspect.jobs, Unavailable("every worker that took this job died."))

    def _submit_all(self, submissions: Sequence[Submission]) -> list[Submission]:
        """Give each submission to `take`, and return those under which a worker died."""
        waiting: dict[Pool, collections.deque[Submission]] = {}
        for submission in submissions:
            waiting.setdefault(submission.pool, collections.deque()).append(submission)
        active: dict[Pool, list[Submission]] = {pool: [] for pool in waiting}
        finished: queue.SimpleQueue[Submission] = queue.SimpleQueue()
        suspects = []
        folders = [self.terms.data_folder, *filter(None, [self.task.folder])]

        def expect(submission: Submission) -> None:
            submission.futures[-1].add_done_callback(lambda _: finished.put(submission))

        def end(submission: Submission, result: Record | HaloError | None) -> None:
            active[submission.pool].remove(submission)
            for future in submission.futures[-1:]:
                future.release()
            submission.futures.clear()
            if result is None:
                suspects.append(submission)
            else:
                self.take(submission.jobs, result)

        while any(waiting.values()) or any(active.values()):
            for pool, queued in waiting.items():
                while queued and len(active[pool]) < self._window(pool):
                    active[pool].append(submission := queued.popleft())
                    try:
                        self._check(pool)
                        self._submit(submission)
                        expect(submission)
                    except Exception as error:
                        end(submission, self._as_halos(error))
            try:
                submission = finished.get(timeout=POLL)
            except queue.Empty:
                for pool, submission in [(p, f) for p, fs in active.items() for f in fs]:
                    try:
                        self._check(pool)
                    except HaloError as error:
                        end(submission, error)
                continue
            if not submission.futures:  # It was given up.
                continue
            try:
                result = packing.unpack(submission.futures[-1].result(_FETCH_TIME), folders)
            except distributed.KilledWorker:
                result = None
            except TimeoutError:  # Its worker died holding the result, so it runs again.
                expect(submission)
                continue
            except Exception as error:
                result = self._as_halos(error)
            end(submission, result)
        return suspects

    def _offers(self, pool: Pool) -> list[Offer]:
        return [offer for offer in self.roster.offers.values() if not pool or offer.slots(*pool)]

    def _window(self, pool: Pool) -> int:
        """Return how many jobs keep every slot busy.

        Dask hands them out at once, free slot or not.
        """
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

    def _submit(self, submission: Submission) -> None:
        pool, resource = submission.pool, self.terms.resource
        jobs = [self.packer.portable(job) for job in submission.jobs]
        paths = [path for job in jobs for path in self.packer.needs(job, self.task.goal)]
        call = self.packer.call("run", paths, jobs=jobs, task=self.task, pool=pool)
        needs = {pool[0]: 1, resource(*pool): 1} if pool else {CORES: 1, resource(): 1}
        running = [job for job in jobs if pool and not job.skip]
        compiles = [self._compile(job, module, pool) for job in running for module in job.modules]
        submission.futures = [*compiles, self._task(call, needs, compiles)]

    def _compile(self, job: Job, module: Module, pool: Pool) -> Any:
        """Submit one module's compile.

        A wrong guess at the CPU is harmless, since its key then differs.
        """
        is_native = any(map(iree_flags.targets_host, module.flags[ANY_DEVICE]))
        cpu = [offer.cpu for offer in self._offers(pool)[:1] if is_native]
        name = repr((module, job.toolchain, cpu))
        if (future := self._compiles.get(name)) is None:
            part = attrs.evolve(job, variant=attrs.evolve(job.variant, modules=[module]))
            call = self.packer.call("compile", self.packer.needs(part, "compile"), job=part)
            future = self._task(call, {CORES: 1, self.terms.resource(*cpu): 1}, ())
            self._compiles[name] = future
        return future

    def _task(self, call: RemoteCall, needs: Mapping[str, int], after: Sequence[Any]) -> Any:
        key = f"{call.method}-{uuid.uuid4().hex}"
        return self.client.submit(
            worker.carry_out, self.terms, call, *after, key=key, resources=needs, retries=_RETRIES
        )
