"""One job through its stages. Each function takes a trial further, and returns the new one."""

import shutil
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET, Struct, field, structs

from halo_core._build.programs import Build
from halo_core._cache.leases import Leases
from halo_core._iree import diagnostics, runtime
from halo_core._judge import overwrites, policy
from halo_core._judge.findings import Findings
from halo_core._plan.registry import Registry
from halo_core._run import gates, hazards, judging, outcomes, verdict_cache
from halo_core._run.runner import NOT_TIMED, Runner, runner_for
from halo_core._run.timing import Sampler, calibrated
from halo_core._system.faults import as_halo_error
from halo_core._system.progress import shown
from halo_core._values.cases import reaches
from halo_core._values.errors import Failure, HaloError, Unavailable, UsageError
from halo_core._values.jobs import Job
from halo_core._values.programs import Program, RawValue
from halo_core._values.records import CheckRow, Fault, GateRow
from halo_core._values.results import Metric, Result, validate_checks

if TYPE_CHECKING:
    from halo_core._judge.checks import Array


class Trial(Struct, frozen=True, eq=False):
    """The state of a running job. Its files last as long as its leases."""

    job: Job
    goal: str  # The last stage that it is to reach.
    build: Build
    stage: str = "fetch"
    error: HaloError | None = None
    ran: runtime.Ran | None = None
    results: Sequence["Array"] | None = None
    findings: Findings = field(default_factory=Findings)
    overwritten: Sequence[int] = ()  # Inputs that the call had no right to change.
    launches: Sequence[Sequence[float]] = ()  # Each one's repetitions, in ms per call.
    call_samples: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # By timed call.
    gates: Sequence[GateRow] = ()

    @property
    def leases(self) -> Leases:
        return self.build.leases

    @property
    def runner(self) -> Runner:
        return runner_for(self.job.place, self.leases)

    @property
    def is_sound(self) -> bool:
        """Whether it was neither skipped nor stopped by an error."""
        return not self.error and not self.job.skip

    @property
    def fault(self) -> Fault | None:
        """What is wrong with IREE, if anything. A figure past its golden is no fault."""
        if not isinstance(self.error, Failure) or self.gates:
            return None
        fault = diagnostics.fault_of(self.error, self.stage)
        named = (hazard.dispatch for hazard in (self.ran.hazards if self.ran else ()))
        return diagnostics.in_dispatch(fault, next(filter(None, named), fault.dispatch))

    def failed(self, error: Exception) -> "Trial":
        return structs.replace(self, error=as_halo_error(error))


def unstarted(job: Job, goal: str, leases: Leases, registry: Registry) -> Trial:
    """Return a job's trial before any work, with the error of a missing device."""
    trial = Trial(job, job.reach(goal), Build(leases))
    if job.place.problem and not job.skip:
        advice = "" if job.place.host else outcomes.other_ways(job, registry.devices.values())
        return trial.failed(Unavailable(job.place.problem + advice))
    return trial


def check(
    job: Job,
    goal: str,
    leases: Leases,
    registry: Registry,
    *,
    budget: float = policy.THOROUGH,
    keep_results: bool = False,
    traces: bool = True,
    inputs: Sequence[RawValue] | None = None,
) -> Trial:
    """Take a job as far as `goal`, short of timing it. All of this may run beside other jobs.

    `budget` is the interpreter's. Without `traces`, the caller judges the dispatches. `inputs`
    stand in for the job's own random ones.
    """
    trial = unstarted(job, goal, leases, registry)
    if not trial.is_sound:
        return trial
    for text in job.case.warnings:
        leases.log.warn(text)
    if goal == "measure" and job.place.is_emulated and not job.place.is_simulated:
        leases.log.warn(NOT_TIMED)
    try:
        leases.cache.supervisor.check()
        if runs := reaches(trial.goal, "run"):
            validate_checks(job.case, registry.checks, has_reference=bool(policy.reference(job)))
        with trial.runner.sharing():
            built = judging.build_with_inputs(job, goal, budget, leases)
            built = built.with_inputs(inputs) if inputs and built.program else built
            trial = structs.replace(trial, build=built, stage=built.stage, error=built.error)
            if runs and trial.is_sound:
                trial = structs.replace(trial, ran=_run(trial), stage="check")
                trial = _judged(trial, budget, registry, keep_results=keep_results, traces=traces)
        if trial.is_sound and not reaches(trial.goal, "measure"):
            trial = _gated(
                trial, gates.apply(job, _workload(trial), metrics(trial, registry), None)
            )
    except Exception as error:
        return trial.failed(error)
    finally:
        leases.log.idle()
    return trial


def _run(trial: Trial) -> runtime.Ran:
    compiler, workload = trial.build.whole()
    for recipe in workload.recipes if trial.job.place.device.is_cpu else ():
        trial.runner.check_cpu(compiler, recipe.flags)
    is_timed = reaches(trial.goal, "measure")
    try:
        ran = trial.runner.run(
            trial.build.echoing(), trial.leases.scratch(), measure_memory=is_timed
        )
    except UsageError as error:
        if runtime.refuses_a_size(error) and trial.build.source_admits_inputs():
            raise Failure(f"the module refuses a shape that its source allows: {error}") from None
        raise
    trial.leases.log.step("run", ran.seconds, argv=shown(ran.argv) if ran.argv else UNSET)
    return ran


def _judged(
    trial: Trial, budget: float, registry: Registry, *, keep_results: bool, traces: bool
) -> Trial:
    job, built, leases, ran = trial.job, trial.build, trial.leases, trial.ran
    assert ran
    if not ran.is_whole:
        if job.outputs:
            raise Unavailable("it is too large to simulate whole, so there is no result to save.")
        ran, sampled = hazards.sampled(built, trial.runner, ran)
        return with_findings(structs.replace(trial, ran=ran), sampled)
    store = leases.cache.store
    key = None if keep_results or ran.hazards else verdict_cache.key(job, budget, built, ran, store)
    try:
        if not (found := verdict_cache.recall(store, key) if key else None):
            from halo_core._run import outputs

            results = outputs.read(ran, built)
            own = results[:-1] if built.runnable().logs_assertions else results
            trial = structs.replace(trial, results=own if keep_results else None)
            outputs.save(results, job.outputs)
            found = judging.findings(
                job, built, results, budget, registry, traces=traces and not ran.hazards
            )
            if key:
                verdict_cache.remember(store, key, found)
        overwritten = [*overwrites.overwritten(built, ran.inputs)]
    except HaloError as error:
        return trial.failed(error)
    finally:
        files = [*(file.path for file in ran.results), *ran.inputs.values()]
        for folder in () if keep_results else {path.parent for path in files}:
            shutil.rmtree(folder)
    for position in overwritten:
        text = (
            f"the call overwrites input {position}, which its function does not declare an output."
        )
        if job.case.misfit_fails:  # A suite's own harness does not look.
            found.warnings.append(text)
        else:
            found.rows.append(
                CheckRow(output=position, name="input", error=1, limit=0, passed=False)
            )
            found.failures.append(text)
    return with_findings(
        structs.replace(trial, overwritten=overwritten), hazards.with_hazards(found, ran)
    )


def with_findings(trial: Trial, found: Findings) -> Trial:
    """Return the trial with the judge's findings, and failed if they say so."""
    for text in found.warnings:
        trial.leases.log.warn(text)
    error = Failure("\n".join(found.failures)) if found.failures else None
    return structs.replace(trial, findings=found, error=error)


def measure(trial: Trial, launches: int, registry: Registry) -> Trial:
    """Time a sound trial with the machine alone, and hold its figures against their goldens."""
    trial, log = structs.replace(trial, stage="measure"), trial.leases.log

    def calibrate(program: Program) -> Sampler:
        first = Sampler(trial.runner, program)
        return calibrated([first], [first.sample()])[0]

    def launch(count: int) -> Mapping[str, Metric]:
        nonlocal trial
        start = time.monotonic()
        taken: list[list[float]] = []
        try:
            taken.extend(sampler.launch() for _ in range(count))
        finally:
            log.step("measure", time.monotonic() - start, argv=sampler.argv, launches=taken)
        samples = {
            name: (*trial.call_samples.get(name, ()), *(call.sample() for _ in range(count)))
            for name, call in calls.items()
        }
        trial = structs.replace(trial, launches=[*trial.launches, *taken], call_samples=samples)
        return metrics(trial, registry)

    try:
        with trial.runner.alone():
            log.say("measuring")
            sampler = calibrate(trial.build.runnable())
            calls = {name: calibrate(call) for name, call in trial.build.timed_calls().items()}
            verdict = gates.apply(trial.job, _workload(trial), launch(launches), launch)
    except Exception as error:
        return trial.failed(error)
    finally:
        log.idle()
    return _gated(trial, verdict)


def _workload(trial: Trial) -> str:
    return trial.build.whole()[1].fingerprint


def _gated(trial: Trial, verdict: gates.Verdict) -> Trial:
    for text in (*verdict.warnings, *trial.job.golden_warnings):
        trial.leases.log.warn(text)
    return structs.replace(trial, gates=verdict.rows, error=verdict.problem)


def metrics(trial: Trial, registry: Registry) -> Mapping[str, Metric]:
    """Return the plugins' figures for a trial. One that did not compile has none."""
    if not (modules := trial.build.modules):
        return {}

    def total(counts: Sequence[int | None]) -> int | None:
        return sum(filter(None, counts)) if any(count is not None for count in counts) else None

    if samples := tuple(map(min, trial.launches)):
        from statistics import median  # Late, since it is slow to import.
    result = Result(
        case=trial.job.case,
        device=trial.job.place.device,
        dispatches=total([module.dispatches for module in modules]),
        binary_size=sum(module.size for module in modules),
        transient_memory=total([module.transient_memory for module in modules]),
        compile_seconds=sum(module.seconds for module in modules),
        peak_memory=trial.ran.peak_memory if trial.ran else None,
        latency_ms=median(samples) if samples else None,
        latency_samples_ms=samples,
        call_samples_ms=trial.call_samples,
        simulated=trial.ran.simulated.counts if trial.ran and trial.ran.simulated else {},
    )
    return registry.metrics(result)
