"""Running many jobs: everything up to the check in parallel, then measurements one at a time."""

import contextlib
import resource
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

from halo_core._attempt import Attempt
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._registry import Registry
from halo_core._workshop import Workshop

# Jobs go in waves, so that a long sweep leaves records as it goes, and holds little at a time.
_WAVE_PER_THREAD = 16
_OPEN_FILES = 1 << 16


def run(
    jobs: Sequence[Job],
    goal: str,
    shop: Workshop,
    registry: Registry,
    emit: Callable[[Record], None],
    *,
    threads: int,
    launches: int,
) -> None:
    """Take each job as far as the stage `goal`. `emit` gets each record, one at a time."""
    emitting = threading.Lock()

    def finish(attempt: Attempt) -> None:
        with attempt.desk, emitting:
            if not attempt.was_interrupted:
                emit(attempt.record())

    def prepare(job: Job, waiting: contextlib.ExitStack) -> Attempt | None:
        attempt = Attempt(job, goal, shop, registry)
        attempt.prepare()
        if attempt.is_ready_to_measure:
            waiting.enter_context(attempt.desk)
            return attempt
        finish(attempt)
        return None

    wave = _WAVE_PER_THREAD * threads * (1 if goal == "measure" else 4)
    for start in range(0, len(jobs), wave):
        with contextlib.ExitStack() as waiting, pool(shop, threads) as executor:
            prepared = executor.map(lambda job: prepare(job, waiting), jobs[start : start + wave])
            for attempt in [attempt for attempt in prepared if attempt]:
                attempt.measure(launches)
                finish(attempt)


@contextlib.contextmanager
def pool(shop: Workshop, threads: int) -> Iterator[Executor]:
    """Threads whose processes all end, and whose queue is dropped, if the block is interrupted."""
    _allow_open_files()
    with ThreadPoolExecutor(threads) as executor:
        try:
            yield executor
        except BaseException:
            shop.supervisor.stop()
            executor.shutdown(cancel_futures=True)
            raise


def _allow_open_files() -> None:
    """Each lease on a cache entry is an open file."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
