"""Comparing a base with a head: check both, time them in pairs, and explain a change."""

import datetime
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from halo_core._cache.leases import Leases
from halo_core._commands.compare import attribution, compile_time, slowdown_folder
from halo_core._commands.compare.kernel_resources import kernels
from halo_core._commands.compare.record import Comparison, OneThread, Side
from halo_core._iree import backends, diagnostics, toolchains
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import agreement, recording, trials
from halo_core._run.runner import Runner
from halo_core._run.session import Session
from halo_core._run.tasks import Launches, Task, Unit
from halo_core._run.timing import LAUNCHES, Sampler, for_pairs, paired_launch_ms
from halo_core._run.trials import Trial
from halo_core._search import sampling
from halo_core._system.faults import as_halo_error
from halo_core._system.folders import data_folder
from halo_core._values.cases import clean_flags
from halo_core._values.devices import Place
from halo_core._values.errors import Failure, Stopped, UsageError
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions, SideOptions
from halo_core._values.records import SOUND, JobRecord, Record
from halo_core._values.results import FINITE

_ENOUGH_PAIRS = 20  # With fewer, a comparison lacked time, and not quiet.


def plan(
    session: Session,
    base: SideOptions,
    head: SideOptions,
    deciding: CompareOptions,
    *,
    timed_calls: bool = False,
) -> tuple[list[Unit], "Comparator"]:
    """Return a base and a head for each selected job, and the task that compares them."""
    options, sides = session.options, []
    if (base.variant or head.variant) and options.variants:
        raise UsageError("give --variant for both sides, or each side its own, but not both.")
    found = [session.find_toolchain(s.iree) if s.iree else session.toolchain for s in (base, head)]
    for setup, toolchain in zip((base, head), found, strict=True):
        variants = [setup.variant] if setup.variant else None
        jobs = session.plan(runs=not deciding.compile_only, toolchain=toolchain, variants=variants)
        if timed_calls and not deciding.compile_only:
            jobs = [each for job in jobs for each in _with_timed_calls(job)]
        flags = clean_flags(setup.flags)
        # Goldens have no say here: the base is the measure.
        sides.append([attrs.evolve(j.without_goldens(), flags=(*j.flags, *flags)) for j in jobs])
    pairs: list[Unit] = list(zip(*sides, strict=True))
    old, new = base.iree or options.iree, head.iree or options.iree
    return pairs, Comparator(
        goal="compile" if deciding.compile_only else "check",
        launches=options.launches,
        folder=(deciding.evidence or data_folder() / "slowdowns").absolute(),
        deciding=deciding,
        names=(old and session.named(old), new and session.named(new)),
        comparisons=len(pairs),
    )


def _with_timed_calls(job: Job) -> Iterator[Job]:
    """Yield a job, then one for each of its timed calls, whose results need only be finite."""
    yield job
    stem, at, edition = job.case.name.partition("@")
    for name, inputs in job.case.timed_calls.items():
        case = attrs.evolve(
            job.case,
            name=f"{stem}.{name}{at}{edition}",
            inputs=inputs,
            expected=[None] * len(job.case.expected),
            checks={FINITE: {}},
            timed_calls={},
        )
        yield attrs.evolve(job, case=case)


@attrs.frozen(kw_only=True)
class Comparator(Task):
    record: ClassVar[type[Record]] = Comparison

    deciding: CompareOptions
    names: tuple[str | None, str | None]  # The toolchains, as the user named them.
    comparisons: int  # In the whole selection, which shares one error rate.
    times: bool = True
    explains: bool = True

    def traits(self, unit: Unit, baseline: str | None) -> Sequence[object]:
        base = unit[0]
        return ["compare", self.goal, base.toolchain.version, base.flags, base.variant.name]

    @property
    def settings(self) -> object:
        own = self.deciding
        sampling = self.times and [own.threshold, own.budget]
        return [sampling, own.always_measure, self.explains, self.names]

    @property
    def wave(self) -> int:
        return 4  # Each trial keeps its results.

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        return trials.check(
            job, self.goal, leases, registry, budget=policy.QUICK, keep_results=True
        )

    def measures(self, prepared: Sequence[Trial]) -> bool:
        return all(trial.is_sound for trial in prepared)

    def to_launch(self, prepared: Sequence[Trial]) -> Launches:
        is_timed = self.deciding.always_measure or not are_identical(*prepared)
        return Launches([t.build.runnable() for t in prepared if is_timed], self.deciding.budget)

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        base, head = prepared
        if is_mended := head.is_sound and _is_wrong_by_default(base):
            base.leases.log.warn(f"it is wrong, and is timed all the same: {base.error}")
        try:
            if head.is_sound and (base.is_sound or is_mended):
                head = agreement.against(base, head, registry)
        except Exception as error:
            head = head.failed(error)
        old, new = (recording.record(trial, registry) for trial in (base, head))
        record = Comparison(
            case=new.case,
            device=new.device,
            variant=new.variant,
            time=new.time,
            info=new.info,
            machine=new.machine,
            verdict="inconclusive",
            threshold=self.deciding.threshold,
            base=_side(old, self.names[0]),
            head=_side(new, self.names[1]),
        )
        try:
            if not _is_stopped(record, old, new, is_mended=is_mended):
                self._decide(record, base, head)
                _withhold(record, new)
            if record.outcome == "pass" and head.job.goldens and self._can_time(head):
                _gate(record, trials.measure(head, self.launches or LAUNCHES, registry))
        except Exception as error:
            recording.set_error(record, as_halo_error(error))
        try:
            if record.verdict in ("slower", "faster") and self.explains and self.folder:
                _explain(record, base, head, self.deciding.budget, self.folder)
        except Stopped:
            pass
        except Exception as error:
            head.leases.log.warn(f"the change cannot be traced to dispatches: {error}")
        sides = (("base", base), ("head", head))
        record.warnings = [f"{n}: {text}" for n, t in sides for text in t.leases.log.warnings]
        return record

    def _can_time(self, head: Trial) -> bool:
        return self.goal == "check" and head.job.case.last_stage == "measure"

    def _decide(self, record: Comparison, base: Trial, head: Trial) -> None:
        if not self.deciding.always_measure and are_identical(base, head):
            record.verdict, record.ratio, record.interval = "same", 1.0, [1.0, 1.0]
            record.message = "the binaries and the runtime are identical."
            self._time_compiles(record, base, head)
        elif not self.times:
            record.message = "checked, and not timed."
        elif not self._can_time(head):
            record.kernels, record.message = kernels(base, head), "not timed."
            self._time_compiles(record, base, head)
        else:
            with head.runner.alone():
                head.leases.log.say("measuring both sides")
                try:
                    self._time(record, base, head)
                except _HeadFailed as error:
                    _break(record, error.args[0])

    def _time_compiles(self, record: Comparison, base: Trial, head: Trial) -> None:
        if self.goal == "compile" and (growth := compile_time.growth(base, head)):
            record.compile_growth = growth
            record.message += f" {growth}"

    def _sample(
        self, runners: Sequence[Runner], base: Trial, head: Trial, budget: float
    ) -> tuple[sampling.Decision, list[Sampler]]:
        def sample(side: int) -> float:
            try:
                return samplers[side].sample()
            except Failure as error:
                raise _HeadFailed(error) if side else Failure(f"base: {error}") from None

        start = head.runner.clock()
        samplers = [*map(Sampler, runners, (trial.build.runnable() for trial in (base, head)))]
        samplers = for_pairs(samplers, [sample(0), sample(1)], paired_launch_ms(budget))
        return sampling.decide(
            lambda: sample(0),
            lambda: sample(1),
            threshold=self.deciding.threshold,
            error_rate=sampling.ERROR_RATE / self.comparisons,
            spent=lambda: (head.runner.clock() - start) / budget,
            chance=random.Random(),
        ), samplers

    def _time(self, record: Comparison, base: Trial, head: Trial) -> None:
        sides, budget = (record.base, record.head), self.deciding.budget
        decision, samplers = self._sample([base.runner, head.runner], base, head, budget)
        taken = (decision.base, decision.head)
        for side, sampler, samples in zip(sides, samplers, taken, strict=True):
            side.latency_ms, side.samples_ms = statistics.median(samples), list(samples)
            side.commands.append(sampler.argv)
        record.verdict, record.ratio = decision.verdict, decision.ratio
        record.interval = list(decision.interval) if decision.interval else None
        record.outcome = "fail" if decision.verdict == "slower" else "pass"
        if decision.verdict == "inconclusive":
            pairs = len(decision.base)
            record.message = f"no clear answer from {pairs} pairs of launches; raise --budget."
            if self.explains and pairs >= _ENOUGH_PAIRS:
                self._time_on_one_thread(record, base, head)

    def _time_on_one_thread(self, record: Comparison, base: Trial, head: Trial) -> None:
        """Add a second opinion, which neither the placement of threads nor their waking moves."""
        place, program = head.job.place, head.build.runnable()
        if place.host or not place.device.is_cpu or head.runner.threads(program) == 1:
            return
        device = attrs.evolve(place.device, driver=backends.of(place.device.driver).other_driver)
        runners = [Runner(Place(device), trial.leases) for trial in (base, head)]
        found, _ = self._sample(runners, base, head, self.deciding.budget / 3)
        record.one_thread = OneThread(found.verdict, found.ratio, [*(found.interval or ())])
        record.message += f" On one thread: {record.one_thread}."


class _HeadFailed(Failure):
    """The head passed its check, and then failed while it was being timed."""


def _side(record: JobRecord, toolchain: str | None) -> Side:
    variant = [] if record.variant == "default" else [record.variant]
    name = toolchain or record.toolchain.version or "installed"
    return Side(
        label=" ".join([name, *variant, *record.flags]),
        outcome=record.outcome,
        stage=record.stage,
        variant=record.variant,
        toolchain=record.toolchain,
        workload=record.workload,
        metrics=record.metrics,
        checks=record.checks,
        fault=record.fault,
        commands=[step.argv for step in record.steps if step.name == "compile" and step.argv],
    )


def _break(record: Comparison, error: Failure) -> None:
    record.verdict, record.outcome = "broken", "fail"
    record.head.outcome, record.head.stage = "fail", "measure"
    record.fault = record.head.fault = diagnostics.fault_of(error, "measure")
    recording.set_message(record, str(error))


def _is_wrong_by_default(trial: Trial) -> bool:
    """Tell whether a trial fails only against the reference that halo chose for it."""
    is_default = trial.findings.reference and not trial.job.reference
    return bool(is_default and trial.findings.failures and not trial.overwritten)


def _withhold(record: Comparison, head: JobRecord) -> None:
    """Keep a head that could not be checked from passing, and from being called faster."""
    if head.outcome == "unchecked" and record.outcome == "pass":
        record.outcome = "unchecked"
        record.verdict = "inconclusive" if record.verdict == "faster" else record.verdict
        recording.set_message(record, f"head: {head.full_message}")


def _is_stopped(record: Comparison, base: JobRecord, head: JobRecord, *, is_mended: bool) -> bool:
    """Note in the record why the sides cannot be compared, if so. An xpass is right, and can be."""
    is_base_right = base.outcome in (*SOUND, "xpass")
    if head.outcome == "fail" or (head.outcome == "xfail" and is_base_right):
        also = "the base fails too. " if base.outcome in ("fail", "xfail") else ""
        record.verdict, record.outcome = "broken", "fail"
        record.fault = head.fault
        recording.set_message(record, also + head.full_message)
        return True
    sides = (("head", head), ("base", base))
    for name, side in sides:
        if side.outcome == "error":
            record.outcome, record.cause, record.exhausted = "error", side.cause, side.exhausted
            record.message = f"{name}: {side.message}"
            return True
    for name, side in sides:
        if side.outcome in ("skip", "xfail", "fail") and not (is_mended and side is base):
            why = "is skipped" if side.outcome == "skip" else f"fails at {side.stage}"
            record.outcome, record.message = "skip", f"the {name} {why}: {side.message}"
            return True
    return False


def are_identical(base: Trial, head: Trial) -> bool:
    """Tell whether both sides have the same modules and the same runtime."""
    return _binaries(base) == _binaries(head)


def _binaries(trial: Trial) -> list[str]:
    runtime = map(trial.leases.cache.store.digest, toolchains.runtime_files(trial.job.toolchain))
    return [*(module.binary.digest for module in trial.build.modules), *runtime]


def _gate(record: Comparison, head: Trial) -> None:
    """Add what the history makes of the head's time."""
    record.head.gates = list(head.gates)
    if isinstance(head.error, Failure):
        record.outcome, record.message = "fail", f"head: {head.error}"
    elif head.error:
        recording.set_error(record, head.error, "head: ")


def _explain(record: Comparison, base: Trial, head: Trial, budget: float, home: Path) -> None:
    rows = attribution.attribute(record, base, head, budget)
    if record.verdict == "slower":
        stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%f")
        folder = home / f"{head.job.file_name}-{stamp}"
        slowdown_folder.write(folder, record, rows, base, head)
        record.folder = str(folder)
