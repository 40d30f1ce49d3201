"""Series: one workload on one SKU, run after run. A corpus is one series, its geometric mean."""

import hashlib
import statistics
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import attrs

from halo_core._history import record_files
from halo_core._values.records import SOUND, JobRecord, Record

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
    outcome: str
    stage: str
    labels: tuple[str, ...]
    iree: str
    compiler: str
    workload: str
    host: str
    cpu_features: str

    @property
    def passed(self) -> bool:
        return self.outcome in SOUND


def point(record: JobRecord, value: float = 0.0) -> Point:
    """Return what a history keeps of a record. Texts that many runs share are held once."""
    machine, tools = record.machine, record.toolchain
    facts = (tools.version, tools.compiler, record.workload, machine.host, machine.cpu_features)
    return Point(
        record.time,
        record.run,
        value,
        record.outcome,
        record.stage,
        tuple(record.labels),
        *(sys.intern(fact or "") for fact in facts),
    )


@attrs.frozen
class Series:
    key: Key
    metric: str
    unit: str
    better: str
    members: int  # How many cases a corpus's mean is over; 0 for a single case.
    points: list[Point] = attrs.field(factory=list)  # Oldest first.
    previous: "Series | None" = attrs.field(default=None, repr=False)  # Of the job's last workload.
    has_several_hosts: bool = False  # Whether its SKU has.


def key(record: JobRecord) -> Key:
    sku, workload = record.machine.sku or "", record.workload or ""
    return Key(record.case, record.device, record.variant, sku, workload)


def joint_workload(workloads: Iterable[str]) -> str:
    """Return the workload of a mean: one over other members belongs to another series."""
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
        self._hosts: dict[str, set[str]] = {}  # By SKU.

    def read(
        self,
        paths: Iterable[Path],
        warn: record_files.Warn,
        also: Callable[[Record], None] = lambda _: None,
    ) -> "Collector":
        """Add the records of some files, and give each to `also` too."""

        def take(record: Record) -> None:
            self.add(record)
            also(record)

        for path in paths:
            record_files.scan(path, take, warn)
            self._close_corpora()  # A run is one file, so its members need not be held longer.
        return self

    def add(self, record: Record) -> None:
        if not isinstance(record, JobRecord):
            return
        if not (name := next((name for name in self._metrics if name in record.metrics), None)):
            self.metrics_seen.update(record.metrics)
            return
        metric, found = record.metrics[name], key(record)
        if metric.value is None or not found.workload or not record.time:
            return
        made = point(record, float(metric.value))
        self._hosts.setdefault(found.sku, set()).add(made.host)
        self._kinds.setdefault(name, (metric.unit, metric.better))
        if corpus := record.corpus:
            group = (Key(corpus, *found[1:4], ""), name, made.run)
            self._corpora.setdefault(group, {})[found.name] = found.workload, made
            return
        if members := record.members or 0:
            self._judged.add((found, made.run))
        self._find(found, name, members).points.append(made)

    def _find(self, found: Key, name: str, members: int) -> Series:
        if (series := self._series.get((found, name))) is None:
            series = self._series[found, name] = Series(found, name, *self._kinds[name], members)
        return series

    def _close_corpora(self) -> None:
        for (found, name, run), members in self._corpora.items():
            points = sorted(point for _, point in members.values())
            if all(point.value > 0 for point in points):
                joint = joint_workload(workload for workload, _ in members.values())
                mean = points[-1]._replace(
                    value=statistics.geometric_mean([point.value for point in points]),
                    outcome=next((one.outcome for one in points if not one.passed), "pass"),
                    workload=joint,
                )
                series = self._find(found._replace(workload=joint), name, len(points))
                if (series.key, run) not in self._judged:
                    series.points.append(mean)
        self._corpora.clear()

    def series(self) -> list[Series]:
        """Return each job's series, oldest first. A record that was given twice counts once."""
        self._close_corpora()
        for series in self._series.values():
            series.points[:] = sorted(dict.fromkeys(series.points), key=lambda point: point.time)
        first = self._metrics[0]
        kept = [
            series
            for (found, name), series in self._series.items()
            if name == first or (found, first) not in self._series
        ]
        linked: list[Series] = []
        for series in sorted(kept, key=lambda series: (series.key[:4], series.points[0].time)):
            previous = next((last for last in linked[-1:] if _replaces(series, last)), None)
            several = len(self._hosts[series.key.sku] - {""}) > 1
            linked.append(attrs.evolve(series, previous=previous, has_several_hosts=several))
        return linked


def _replaces(series: Series, last: Series) -> bool:
    """Tell whether a series takes over from another, as when a model is edited."""
    ours, theirs = [(one.key[:4], one.metric, one.members) for one in (series, last)]
    return ours == theirs and last.points[-1].time < series.points[0].time
