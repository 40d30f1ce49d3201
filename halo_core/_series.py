"""Series: one workload on one SKU, run after run. A corpus is one series, its geometric mean."""

import hashlib
import math
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import attrs

from halo_core import _record_files
from halo_core._records import Record

HEADLINES = ("latency", "dispatches")


class Key(NamedTuple):
    name: str  # A case or a corpus.
    device: str
    variant: str
    sku: str  # Empty for a job that was only compiled.
    workload: str


class Point(NamedTuple):
    time: str
    run: str
    value: float
    passed: bool
    labels: tuple[str, ...]
    iree: str


@attrs.frozen
class Series:
    key: Key
    metric: str
    unit: str
    better: str
    members: int  # How many cases a corpus's mean is over; 0 for a single case.
    points: list[Point] = attrs.field(factory=list)  # Oldest first.


def key(record: Record) -> Key:
    sku = record.get("machine", {}).get("sku") or ""
    workload = record.get("workload") or ""
    return Key(record["case"], record["device"], record["variant"], sku, workload)


def corpus_of(record: Record) -> str | None:
    found = record.get("info", {}).get("corpus")
    return found if isinstance(found, str) and found else None


def joint_workload(workloads: Iterable[str]) -> str:
    """A mean over other members, after a filter or a failure, belongs to another series."""
    return hashlib.sha256(" ".join(sorted(workloads)).encode()).hexdigest()[:32]


class Collector:
    """Takes records in any order, and keeps only what a series needs of each."""

    def __init__(self, metric: str | None = None) -> None:
        """With no `metric`, a series is of latency, or of dispatches if it was never timed."""
        self._metrics = (metric,) if metric else HEADLINES
        self._series: dict[tuple[Key, str], Series] = {}
        self._corpora: dict[tuple[Key, str, str], dict[str, tuple[str, Point]]] = {}
        self._judged: set[tuple[Key, str]] = set()  # Runs with a corpus's own record of its mean.
        self._kinds: dict[str, tuple[str, str]] = {}
        self.metrics_seen: set[str] = set()

    def read(self, paths: Iterable[Path], warn: _record_files.Warn) -> "Collector":
        for path in paths:
            _record_files.scan(path, self.add, warn)
            self._close_corpora()  # A run is one file, so its members need not be held longer.
        return self

    def add(self, record: Record) -> None:
        if _record_files.is_comparison(record):
            return
        metrics = record.get("metrics", {})
        for name in self._metrics:
            if name in metrics:
                break
        else:
            self.metrics_seen.update(metrics)
            return
        metric, found = metrics[name], key(record)
        if metric["value"] is None or not found.workload or "time" not in record:
            return
        point = Point(
            record["time"],
            record.get("run", ""),
            float(metric["value"]),
            record["outcome"] == "pass",
            tuple(record.get("labels", ())),
            record.get("toolchain", {}).get("version") or "",
        )
        # Joining refuses anything but text.
        "".join([*found, point.time, point.run, point.iree, *point.labels, metric["unit"]])
        if not math.isfinite(point.value):
            raise ValueError(point.value)
        self._kinds.setdefault(name, (metric["unit"], metric.get("better", "lower")))
        if corpus := corpus_of(record):
            group = (Key(corpus, *found[1:4], ""), name, point.run)
            self._corpora.setdefault(group, {})[found.name] = found.workload, point
            return
        if members := int(record.get("members", 0)):
            self._judged.add((found, point.run))
        self._find(found, name, members).points.append(point)

    def _find(self, found: Key, name: str, members: int) -> Series:
        if (series := self._series.get((found, name))) is None:
            series = self._series[found, name] = Series(found, name, *self._kinds[name], members)
        return series

    def _close_corpora(self) -> None:
        for (found, name, run), members in self._corpora.items():
            points = sorted(point for _, point in members.values())
            if all(point.value > 0 for point in points):
                mean = points[-1]._replace(
                    value=statistics.geometric_mean([point.value for point in points]),
                    passed=all(point.passed for point in points),
                )
                joint = joint_workload(workload for workload, _ in members.values())
                series = self._find(found._replace(workload=joint), name, len(points))
                if (series.key, run) not in self._judged:
                    series.points.append(mean)
        self._corpora.clear()

    def series(self) -> list[Series]:
        """Each job's series, oldest first. A record that was given twice counts once."""
        self._close_corpora()
        for series in self._series.values():
            series.points[:] = sorted(dict.fromkeys(series.points), key=lambda point: point.time)
        first = self._metrics[0]
        kept = [
            series
            for (found, name), series in self._series.items()
            if name == first or (found, first) not in self._series
        ]
        return sorted(kept, key=lambda series: (series.key[:4], series.points[0].time))
