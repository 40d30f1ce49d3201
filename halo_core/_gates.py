"""Holding metrics against their goldens."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from halo_core._errors import Failure, HaloError, Unavailable, UsageError, nearest
from halo_core._expectations import Golden
from halo_core._plan import Job
from halo_core._results import Metric

TIME_TOLERANCE = 0.10
_MORE_LAUNCHES = 15
_FALSE_ALARM = 0.001
_LARGE_IMPROVEMENT = 0.20

# Takes more launches, and gives all the metrics anew.
Remeasure = Callable[[int], Mapping[str, Metric]]


@attrs.define
class Verdict:
    rows: list[dict[str, Any]] = attrs.field(factory=list)  # For the record.
    warnings: list[str] = attrs.field(factory=list)
    problem: HaloError | None = None


def is_time(unit: str) -> bool:
    """A duration or a rate: what only one SKU can be compared on."""
    return re.fullmatch(r"[nuµm]?s|.*/s", unit) is not None


def apply(job: Job, metrics: Mapping[str, Metric], remeasure: Remeasure | None) -> Verdict:
    verdict = Verdict()
    sku = job.place.card and job.place.card.sku
    # A SKU's golden beats a device's; among equals, a later file's beats an earlier one's.
    goldens = {g.metric: g for g in sorted(job.goldens, key=lambda golden: golden.on == sku)}
    for name, golden in goldens.items():
        if name not in metrics and remeasure:
            hint = nearest(name, metrics)
            raise UsageError(f"a golden names the metric {name}, which this job lacks.{hint}")
        if name in metrics and is_time(metrics[name].unit) and sku and golden.on != sku:
            raise UsageError(
                f"a time is compared only with one from the same SKU: write the golden "
                f"{golden.on}.{name} as {sku}.{name}."
            )
    goldens = {
        name: golden
        for name, golden in goldens.items()
        if name in metrics and (sku or not is_time(metrics[name].unit))
    }
    if remeasure and any(
        metrics[name].samples and _is_over(metrics[name].value, metrics[name], golden)
        for name, golden in goldens.items()
    ):
        metrics = remeasure(_MORE_LAUNCHES)
    problems: dict[str, list[str]] = {}
    for name, golden in goldens.items():
        metric = metrics[name]
        status, limit = _status(metric, golden), _limit(metric, golden)
        verdict.rows.append(
            {"metric": name, "golden": golden.value, "limit": limit, "status": status}
        )
        figures = (
            f"{name} is {metric.value:.10g} {metric.unit}, against a golden of {golden.value:.10g}"
        )
        if status == "improved":
            verdict.warnings.append(f"{figures}: a large improvement.")
        elif status != "pass":
            problems.setdefault(status, []).append(f"{figures} (limit {limit:.10g}).")
    if "fail" in problems:
        verdict.problem = Failure("\n".join(problems["fail"]))
    elif "noisy" in problems:
        text = "\n".join(problems["noisy"])
        verdict.problem = Unavailable(f"this machine is too noisy to tell: {text}")
    return verdict


def _limit(metric: Metric, golden: Golden) -> float:
    default = TIME_TOLERANCE if is_time(metric.unit) else 0
    factor = 1 + (default if golden.tolerance is None else golden.tolerance)
    return golden.value * factor if metric.better == "lower" else golden.value / factor


def _is_over(value: float, metric: Metric, golden: Golden) -> bool:
    limit = _limit(metric, golden)
    return not (value <= limit if metric.better == "lower" else value >= limit)


def _status(metric: Metric, golden: Golden) -> str:
    if not _is_over(metric.value, metric, golden):
        change = abs(metric.value - golden.value)
        better = (metric.value < golden.value) == (metric.better == "lower")
        return "improved" if better and change > _LARGE_IMPROVEMENT * golden.value else "pass"
    # A sign test: the chance of so many launches over the limit, were their median on it.
    count = len(metric.samples)
    over = sum(_is_over(sample, metric, golden) for sample in metric.samples)
    chance = sum(math.comb(count, k) for k in range(over, count + 1)) / 2**count
    return "fail" if not count or chance <= _FALSE_ALARM else "noisy"
