"""Holding metrics against their goldens."""

import math
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct, field

from halo_core._system import contention
from halo_core._values.devices import Host
from halo_core._values.errors import (
    Failure,
    HaloError,
    Unavailable,
    UsageError,
    is_misspelling,
    nearest,
)
from halo_core._values.expectations import TIME_TOLERANCE, Golden
from halo_core._values.jobs import Job
from halo_core._values.records import GateRow
from halo_core._values.results import Metric, is_time
from halo_core._values.simulations import COUNTS

MORE_LAUNCHES = 15
_FALSE_ALARM = 0.001
_LARGE_IMPROVEMENT = 0.20
_BUSY = 0.10  # The share of the cores that other programs may take unremarked.
_MOST_STRETCH = 10.0  # No load excuses a greater slowdown.
_MEASURED_ONLY = ("latency", "peak_memory")
_NOT_FROM_LAUNCHES = ("compile_time",)

# Takes more launches, and gives all the metrics anew.
Remeasure = Callable[[int], Mapping[str, Metric]]


class Verdict(Struct):
    rows: list[GateRow] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problem: HaloError | None = None


def apply(
    job: Job, workload: str | None, metrics: Mapping[str, Metric], remeasure: Remeasure | None
) -> Verdict:
    """Judge a job by those of its goldens that fit its SKU, its `workload` and its metrics."""
    sku = job.place.card and job.place.card.sku
    goldens = {g.metric: g for g in job.goldens if g.workload in (None, workload)}
    known = [*metrics, *_MEASURED_ONLY]
    for name, golden in goldens.items():
        # A job that is not timed lacks many a metric rightly, so only a near miss is refused.
        if name not in (*metrics, *COUNTS) and (remeasure or is_misspelling(name, known)):
            hint = nearest(name, known)
            raise UsageError(f"{golden.place}: this job has no metric {name}.{hint}")
        if name in metrics and is_time(metrics[name].unit) and sku and golden.on != sku:
            raise UsageError(
                f"{golden.place}: a time is compared only with one from the same SKU: write the "
                f"golden {golden.on}.{name} as {sku}.{name}."
            )
    usable = [
        golden
        for name, golden in goldens.items()
        if name in metrics and (sku or not is_time(metrics[name].unit))
    ]
    verdict = judge(usable, metrics, remeasure, on_cpu=job.place.device.is_cpu, host=job.place.host)
    for row in (row for row in verdict.rows if row.on == job.place.device.sku and not sku):
        row.on_sku = True  # With no card, the record's machine does not say so.
    return verdict


def judge(
    goldens: Sequence[Golden],
    metrics: Mapping[str, Metric],
    remeasure: Remeasure | None,
    *,
    on_cpu: bool,
    host: Host | None = None,
) -> Verdict:
    verdict, busy = Verdict(), 0.0
    if remeasure and any(
        _samples(metrics[g.metric], metrics) and _is_over(metrics[g.metric], g) for g in goldens
    ):
        watch = contention.Watch(host.load if host else None)
        metrics = remeasure(MORE_LAUNCHES)
        busy = watch.share() if on_cpu else 0.0
    problems: dict[str, list[str]] = {}
    for golden in goldens:
        metric = metrics[golden.metric]
        limit, status = _limit(metric, golden), _status(metric, golden, metrics, busy)
        verdict.rows.append(
            GateRow(
                metric=golden.metric,
                golden=golden.value,
                limit=limit,
                status=status,
                on=golden.on,
                tolerance=golden.tolerance,
                source="history" if golden.workload else "golden",
            )
        )
        digits = ".4g" if is_time(metric.unit) else ".15g"
        unit = "" if metric.unit == "count" else f" {metric.unit}"
        figures = (
            f"{golden.metric} is {metric.value:{digits}}{unit}, against "
            f"{'a recent level' if golden.workload else 'a golden'} of {golden.value:{digits}}"
        )
        if status == "improved":
            advice = "" if golden.workload else " `halo accept` keeps it."
            verdict.warnings.append(f"{figures}: a large improvement.{advice}")
        elif status != "pass":
            problems.setdefault(status, []).append(f"{figures} (limit {limit:{digits}}).")
    if "fail" in problems:
        verdict.problem = Failure("\n".join(problems["fail"]))
    elif "noisy" in problems:
        cause = "Too many launches were within the limit for that to be sure."
        if busy > _BUSY:
            cause = f"Other programs took {busy:.0%} of the processor meanwhile."
        text = "\n".join([*problems["noisy"], f"{cause} Measure again on an idle machine."])
        verdict.problem = Unavailable(f"this machine is too noisy to tell: {text}")
    return verdict


def _samples(metric: Metric, metrics: Mapping[str, Metric]) -> Sequence[float]:
    """Return a metric's samples. A time or a rate with none is as noisy as the latency."""
    latency = metrics.get("latency")
    is_derived = is_time(metric.unit) and metric.name not in _NOT_FROM_LAUNCHES
    if metric.samples or not latency or not is_derived:
        return metric.samples
    power = 1 if metric.better == "lower" else -1
    return [metric.value * (sample / latency.value) ** power for sample in latency.samples]


def _limit(metric: Metric, golden: Golden, stretch: float = 1) -> float:
    default = TIME_TOLERANCE if is_time(metric.unit) else 0
    factor = (1 + (default if golden.tolerance is None else golden.tolerance)) * stretch
    return golden.value * factor if metric.better == "lower" else golden.value / factor


def _is_past(value: float, limit: float, metric: Metric) -> bool:
    """Tell whether a value is on the wrong side of a limit, as NaN always is."""
    return not (value <= limit if metric.better == "lower" else value >= limit)


def _is_over(metric: Metric, golden: Golden) -> bool:
    return _is_past(metric.value, _limit(metric, golden), metric)


def _stretch(busy: float) -> float:
    """Return the most that such a load could slow a launch.

    Fair sharing gives 1 / (1 - busy); threads that wait for each other can lose that twice over.
    """
    return 1 / max((1 - busy) ** 2, 1 / _MOST_STRETCH) if busy > _BUSY else 1


def _status(metric: Metric, golden: Golden, metrics: Mapping[str, Metric], busy: float) -> str:
    if not _is_over(metric, golden):
        change = abs(metric.value - golden.value)
        better = (metric.value < golden.value) == (metric.better == "lower")
        return "improved" if better and change > _LARGE_IMPROVEMENT * golden.value else "pass"
    # A sign test: the chance of so many launches over the limit, were their median on it.
    samples, limit = _samples(metric, metrics), _limit(metric, golden, _stretch(busy))
    count, over = len(samples), sum(_is_past(sample, limit, metric) for sample in samples)
    chance = sum(math.comb(count, k) for k in range(over, count + 1)) / 2**count
    return "fail" if not count or chance <= _FALSE_ALARM else "noisy"
