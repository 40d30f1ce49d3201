"""Where a job's time goes: check it, time it as `bench` does, and time its dispatches."""

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from halo_core._cache.leases import Leases
from halo_core._commands.profile.record import DispatchTime, OperationTime, Profile
from halo_core._iree.configs import Configured
from halo_core._iree.dispatches import Dispatch
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import recording, trials
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._run.timing import LAUNCHES, Sampler, calibrated
from halo_core._run.trials import Trial
from halo_core._search import dispatch_times
from halo_core._search.dispatch_times import IN_RUN, Repetition
from halo_core._system.faults import as_halo_error
from halo_core._values.errors import Failure
from halo_core._values.jobs import Job
from halo_core._values.records import Record

_APART = 0.15


def plan(
    session: Session, folder: Path | None, top: int, *, traces: bool = False
) -> tuple[list[Unit], "Profiler"]:
    """Return the selected jobs, and the task that profiles each."""
    jobs = [job.without_goldens() for job in session.plan(runs=True)]
    return [(job,) for job in jobs], Profiler(
        goal="check",
        launches=session.options.launches,
        folder=folder and folder.absolute(),
        top=top,
        iree=session.options.iree,
        is_only_job=len(jobs) == 1,
        traces=traces,
    )


@attrs.frozen(kw_only=True)
class Profiler(Task):
    record: ClassVar[type[Record]] = Profile

    top: int  # How many dispatches go to `folder`.
    iree: str | None  # The toolchain, as the user named it.
    is_only_job: bool
    traces: bool  # Whether the record gets the timeline of one call.

    def traits(self, unit: Unit, baseline: str | None) -> Sequence[object]:
        return ["profile", self.launches]

    @property
    def settings(self) -> object:
        return ["profile", self.traces, self.folder and self.top]

    @property
    def wave(self) -> int:
        return 16

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        if job.case.last_stage != "measure":
            job = attrs.evolve(job, skip=job.skip or "the case is never timed.")
        return trials.check(job, "measure", leases, registry, budget=policy.QUICK)

    def measures(self, prepared: Sequence[Trial]) -> bool:
        return prepared[0].is_sound

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        (trial,) = prepared
        checked = recording.record(trial, registry)
        record = Profile(**checked.shared_fields(), stage=checked.stage, flags=checked.flags)
        record.toolchain, record.metrics = checked.toolchain, checked.metrics
        try:
            if trial.is_sound:
                record.stage = "measure"
                self._profile(record, trial)
        except Failure as error:
            record.outcome = "fail"
            recording.set_message(record, str(error))
        except Exception as error:
            recording.set_error(record, as_halo_error(error))
        record.warnings = list(trial.leases.log.warnings)
        return record

    def _profile(self, record: Profile, trial: Trial) -> None:
        (timer,) = dispatch_times.timers([trial], math.inf)
        plain = Sampler(trial.runner, trial.build.runnable())
        samples, calls = [], []
        with trial.runner.alone():
            trial.leases.log.say("profiling")
            (plain,) = calibrated([plain], [plain.sample()])
            # The profiler slows the work between dispatches, so plain launches give the latency.
            for _ in range(self.launches or LAUNCHES):
                samples.append(plain.sample())
                calls.append(min(timer.launch(), key=lambda one: one.latency_ms))
        rows = summarise(record, timer.method, statistics.median(samples), calls)
        _explain(record, rows, trial)
        total = statistics.median(one.latency_ms for one in calls)
        if timer.method == IN_RUN and abs(gap := total / statistics.median(samples) - 1) > _APART:
            trial.leases.log.warn(
                f"a profiled call took {gap:+.0%} on a plain one, to which its times are scaled: "
                "the machine is busy, or the dispatches are so short that the profiler slows them."
            )
        typical = sorted(calls, key=lambda one: one.latency_ms)[len(calls) // 2]
        if self.traces:
            record.timeline = [(span.name, span.start_ms, span.end_ms) for span in typical.spans]
        if self.folder:
            from halo_core._commands.profile import dispatch_cases  # It loads the interpreter.

            folder = self.folder if self.is_only_job else self.folder / trial.job.file_name
            dispatch_cases.write(folder, record, trial, rows[: self.top], self.iree)


def summarise(
    record: Profile, method: str, latency_ms: float, launches: Sequence[Repetition]
) -> list[tuple[Dispatch, DispatchTime]]:
    """Fill in the record from each launch's best repetition. Return the rows, largest first.

    The times are scaled to add up to the latency.
    """
    counts = {dispatch: count for one in launches for dispatch, count in one.calls.items()}
    # A dispatch that a real run left out took no time; alone, it could not be timed.
    timed = [d for d in counts if method == IN_RUN or all(d in one.ms for one in launches)]
    times = {d: statistics.median(one.ms.get(d, 0) for one in launches) for d in timed}
    inside = math.fsum(times.values())
    outside = latency_ms - inside
    if method == IN_RUN:  # What the profiled runs had between dispatches is the most it can be.
        seen = (one.latency_ms - math.fsum(one.ms.values()) for one in launches)
        outside = min(outside, statistics.median(seen))
    outside = max(outside, 0)
    scale = latency_ms / ((inside + outside) or latency_ms)
    times, outside = {d: ms * scale for d, ms in times.items()}, latency_ms - inside * scale
    rows = [(d, _row(d, count, times.get(d), latency_ms)) for d, count in counts.items()]
    rows.sort(key=lambda row: -(row[1].ms or -1))
    record.method, record.latency_ms = method, latency_ms
    record.dispatches = [row for _, row in rows]
    record.operations = sorted(_sums(record.dispatches), key=lambda row: -row.ms)
    record.outside_ms, record.outside_share = max(outside, 0), max(outside, 0) / latency_ms
    return rows


def _row(dispatch: Dispatch, calls: float, ms: float | None, whole_ms: float) -> DispatchTime:
    from halo_core._commands.profile import costs  # It loads the interpreter.

    cost = costs.cost(dispatch.function)

    def billions_a_second(each: float | None) -> float | None:
        return None if each is None or not ms else each * calls / ms / 1e6

    return DispatchTime(
        name=dispatch.name,
        calls=int(calls) if calls == int(calls) else calls,
        ms=ms,
        share=None if ms is None else ms / whole_ms,
        operation=dispatch.kind,
        operands=cost.operands,
        gflops=billions_a_second(cost.flops),
        gigabytes=billions_a_second(cost.bytes),
        module=dispatch.module,
    )


def _explain(record: Profile, rows: Sequence[tuple[Dispatch, DispatchTime]], trial: Trial) -> None:
    """Give each row its place under the roofline, its lowering config and its source."""
    from halo_core._commands.profile import costs, roofs

    (compiler, workload), found = trial.build.whole(), roofs.of(trial)
    with trial.runner.sharing():
        places = [compiler.places(recipe) for recipe in workload.recipes]
    for dispatch, row in rows:
        row.source = places[dispatch.module - 1].get(dispatch.name)
        if dispatch.ir:
            row.config = Configured(dispatch.name, dispatch.ir.read_text("utf-8", "replace")).config
        if found and row.ms:
            row.limit_share, row.bound = found.place(
                costs.cost(dispatch.function), row.ms / row.calls
            )
    if found:
        record.peak_gflops, record.peak_gigabytes = found.gflops[32], found.gigabytes


def _sums(rows: Sequence[DispatchTime]) -> Iterator[OperationTime]:
    timed = [row for row in rows if row.ms is not None]
    for operation in dict.fromkeys(row.operation for row in timed):
        own = [row for row in timed if row.operation == operation]
        yield OperationTime(
            operation=operation,
            dispatches=len(own),
            calls=sum(row.calls for row in own),
            ms=math.fsum(row.ms or 0 for row in own),
            share=math.fsum(row.share or 0 for row in own),
        )
