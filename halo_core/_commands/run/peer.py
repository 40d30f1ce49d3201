"""Timing another runtime in turn with IREE, on the same cores."""

import math
import statistics
import time
from collections.abc import Sequence

import attrs

from halo_core._judge import references
from halo_core._plan.registry import Registry
from halo_core._run import recording, trials
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._run.timing import LAUNCHES, Sampler, calibrated
from halo_core._run.trials import Trial
from halo_core._search import sampling
from halo_core._system.faults import describe
from halo_core._values.errors import HaloError, Unavailable, UsageError, nearest
from halo_core._values.jobs import Job
from halo_core._values.records import PeerRow, Record
from halo_core._values.references import Reference

_FEWEST_PAIRS = 10  # At the error rate, fewer than eight give no interval.


def plan(session: Session, name: str, jobs: Sequence[Job]) -> Task:
    """Return the task that benchmarks each job, and then times the peer beside it."""
    known = [reference.name for reference in session.registry.references.values() if reference.load]
    if name not in known:
        hint = nearest(name, known) or " A plugin for a model format brings one."
        raise UsageError(f"there is no peer {name!r}.{hint}")
    for job in jobs:
        place = job.place
        is_here = place.device.driver.startswith("local-") and not (place.host or place.is_emulated)
        if not is_here and not job.skip:
            raise UsageError(f"a peer runs on this machine's CPU, and {job.label} does not.")
    return Benchmark(goal="measure", launches=session.options.launches, peer=name)


@attrs.frozen(kw_only=True)
class Benchmark(Task):
    peer: str

    def traits(self, unit: Unit, baseline: str | None) -> Sequence[object]:
        return [*super().traits(unit, baseline), self.peer]

    @property
    def settings(self) -> object:
        return self.peer

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        (trial,), row = prepared, None
        if self.measures(prepared):
            trial = trials.measure(trial, self.launches or LAUNCHES, registry)
        if trial.launches:
            pairs = max(self.launches or 0, _FEWEST_PAIRS)
            try:
                with trial.runner.alone():
                    row = _in_turn(trial, registry.references[self.peer], pairs)
            except Exception as error:
                trial = trial if trial.error else trial.failed(error)
            finally:
                trial.leases.log.idle()
        record = recording.record(trial, registry)
        if row:
            record.peer = row
        return record


def _in_turn(trial: Trial, peer: Reference, pairs: int) -> PeerRow:
    """Launch both in shuffled pairs, and return IREE's time over the peer's."""
    program, supervisor = trial.build.runnable(), trial.leases.cache.supervisor
    trial.leases.log.say(f"measuring beside {peer.name}")
    threads = trial.runner.threads(program)
    call = references.call(trial.job, trial.build)

    def peer_sample(like: Sampler) -> float:
        """Load the peer anew, as a launch does, so that none of its threads outlives its turn."""
        assert peer.load
        try:
            run, times = peer.load(call, threads), []
            for _ in range(like.repetitions):
                supervisor.check()
                start = time.perf_counter()
                for _ in range(like.calls):
                    run()
                times.append(1000 * (time.perf_counter() - start) / like.calls)
        except UsageError as error:
            raise UsageError(f"the peer {peer.name} cannot be timed: {error}") from None
        except HaloError:
            raise
        except Exception as error:
            raise Unavailable(f"the peer {peer.name} raised {describe(error)}") from None
        return min(times)

    start, first = time.monotonic(), Sampler(trial.runner, program)
    ours, theirs = calibrated([first, first], [min(map(min, trial.launches)), peer_sample(first)])
    rounds = [
        sampling.shuffled_round([ours.sample, lambda: peer_sample(theirs)]) for _ in range(pairs)
    ]
    trial.leases.log.step("measure peer", time.monotonic() - start, argv=ours.argv)
    logs = [math.log(own / other) for own, other in rounds]
    ratio, *interval = map(math.exp, sampling.estimate(logs, sampling.ERROR_RATE))
    return PeerRow(
        name=peer.name,
        version=peer.version,
        threads=threads,
        latency_ms=statistics.median(other for _, other in rounds),
        ratio=ratio,
        interval=[*interval],
        pairs_ms=[[*pair] for pair in rounds],
    )
