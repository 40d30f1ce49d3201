"""The figures that every case has."""

from collections.abc import Iterator

from halo_core._values.hooks import hookimpl
from halo_core._values.results import Metric, Result
from halo_core._values.simulations import COUNTS


@hookimpl
def halo_metrics(result: Result) -> Iterator[Metric]:
    if result.latency_ms is not None:
        yield Metric("latency", result.latency_ms, "ms", samples=result.latency_samples_ms)
    for name, value, unit in (
        ("dispatches", result.dispatches, "count"),
        ("binary_size", result.binary_size, "B"),
        ("transient_memory", result.transient_memory, "B"),
        ("compile_time", result.compile_seconds, "s"),
        ("peak_memory", result.peak_memory, "B"),
    ):
        if value is not None:
            yield Metric(name, value, unit)
    for name, count in result.simulated.items():
        yield Metric(name, count, COUNTS.get(name, "%"), "lower" if name in COUNTS else "higher")
