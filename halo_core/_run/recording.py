"""From a trial to its record."""

import contextlib
from collections.abc import Mapping

from msgspec import UNSET, structs

from halo_core._cache.urls import redact
from halo_core._iree import cpus
from halo_core._plan.registry import Registry
from halo_core._plan.selection import unmet
from halo_core._run import outcomes, trials
from halo_core._run.trials import Trial
from halo_core._values.errors import Exhausted, HaloError, UsageError
from halo_core._values.records import UNFIT, JobRecord, MetricRow, Record, ToolchainRow, plain
from halo_core._values.results import Metric

_MESSAGE_LIMIT = 2000


def record(trial: Trial, registry: Registry) -> JobRecord:
    job, build, log = trial.job, trial.build, trial.leases.log
    device, card = job.place.device, job.place.card
    metrics: Mapping[str, Metric] = {}
    with contextlib.suppress(UsageError):  # The trial has failed on it already.
        metrics = trials.metrics(trial, registry)
    host = ""
    if build.compiler and build.workload and job.reach(trial.goal) != "fetch":
        with contextlib.suppress(HaloError):  # The compile has failed on it already.
            host = build.compiler.host(build.workload.recipes)
    # A figure past its golden is not the crash or the wrong number that an xfail expects.
    stage = "measure" if trial.gates else trial.stage
    outcome, text = outcomes.outcome(job, trial.goal, stage, trial.error, trial.findings)
    made = JobRecord(
        case=job.case.name,
        device=device.name,
        variant=job.variant.name,
        outcome=outcome,
        cause=UNFIT if job.skip and not job.case.skip and unmet(job.case, device) else UNSET,
        stage=trial.stage,
        goal=trial.goal,
        metrics={name: metric_row(metric) for name, metric in metrics.items()},
        checks=list(trial.findings.rows),
        reference=trial.findings.reference or UNSET,
        gates=list(trial.gates),
        warnings=list(log.warnings),
        steps=list(log.steps),
        time=trial.runner.now(),
        workload=build.workload.fingerprint if build.workload else None,
        flags=list(job.flags),
        tags=sorted(job.case.tags),
        info=plain(dict(job.case.info)),
        toolchain=ToolchainRow(
            version=job.toolchain.version,
            compiler=build.compiler.digest[:32] if build.compiler else None,
        ),
        machine=structs.replace(
            trial.runner.describe(),
            sku=card and card.sku,
            gpu=card.name if card and not device.is_cpu else None,
            driver=device.driver,
            driver_version=card and card.driver_version,
            host_cpu=cpus.name(host) or UNSET,
            cpu_features=",".join(f"+{name}" for name in sorted(cpus.features(host))) or UNSET,
        ),
        plugins=registry.versions,
        fault=trial.fault or UNSET,
        pictures=list(trial.findings.pictures) or UNSET,
    )
    if outcome == "error" and trial.error:
        set_error(made, trial.error)
    else:
        set_message(made, text)
    return made


def metric_row(metric: Metric) -> MetricRow:
    samples = plain(metric.samples) or UNSET
    return MetricRow(
        value=plain(metric.value), unit=metric.unit, better=metric.better, samples=samples
    )


def set_message(record: Record, text: str) -> None:
    """Give a record its message. A long one is cut there, and whole in `log`."""
    text = redact(text).rstrip()
    record.message = text[:_MESSAGE_LIMIT]
    record.log = text if len(text) > _MESSAGE_LIMIT else UNSET


def set_error(record: Record, error: HaloError, prefix: str = "") -> None:
    """Make a record say that something other than IREE kept the job from a verdict."""
    record.outcome = "error"
    record.cause = "usage" if isinstance(error, UsageError) else "environment"
    record.exhausted = isinstance(error, Exhausted) or UNSET
    set_message(record, f"{prefix}{error}")
