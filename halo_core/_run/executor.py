"""Running units on this machine: all up to the check in parallel, then measurements in turn."""

import contextlib
import resource
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Protocol

from msgspec import Struct

from halo_core._cache.leases import Cache, Leases
from halo_core._plan.registry import Registry
from halo_core._run.tasks import Task, Unit
from halo_core._run.trials import Trial
from halo_core._system.process import Supervisor
from halo_core._values.records import Record

Take = Callable[[Unit, Record], None]

_OPEN_FILES = 1 << 16


class Executor(Protocol):
    def run(self, units: Sequence[Unit], task: Task, take: Take) -> None:
        """Give `take` each unit with its record, one at a time and in any order."""


class LocalExecutor(Struct, frozen=True):
    _cache: Cache
    _registry: Registry
    _threads: int

    def run(self, units: Sequence[Unit], task: Task, take: Take) -> None:
        size = task.wave * self._threads
        for start in range(0, len(units), size):
            self._wave(units[start : start + size], task, take)

    def _wave(self, units: Sequence[Unit], task: Task, take: Take) -> None:
        def conclude(prepared: Sequence[Trial]) -> None:
            record = task.conclude(prepared, self._registry)
            for trial in prepared:
                trial.leases.close()
            take([trial.job for trial in prepared], record)

        with contextlib.ExitStack() as held, pool(self._cache.supervisor, self._threads) as threads:
            futures = [
                [
                    threads.submit(task.prepare, job, held.enter_context(leases), self._registry)
                    for job, leases in ((job, Leases(self._cache, job.label)) for job in unit)
                ]
                for unit in units
            ]
            owner = {future: number for number, own in enumerate(futures) for future in own}
            left, waiting = [len(unit) for unit in units], {}
            for number in (owner[future] for future in as_completed(owner)):
                left[number] -= 1
                if not left[number]:
                    prepared = [future.result() for future in futures[number]]
                    if task.measures(prepared):
                        waiting[number] = prepared
                    else:
                        conclude(prepared)
            for number in sorted(waiting):
                conclude(waiting[number])


@contextlib.contextmanager
def pool(supervisor: Supervisor, threads: int) -> Iterator[ThreadPoolExecutor]:
    """Start threads whose tools all end, and whose queue is dropped, on an interrupt."""
    _allow_open_files()
    with ThreadPoolExecutor(threads) as executor:
        try:
            yield executor
        except BaseException:
            supervisor.stop()
            executor.shutdown(cancel_futures=True)
            raise


def _allow_open_files() -> None:
    """Raise the limit on open files, since each lease on a cache entry is one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
