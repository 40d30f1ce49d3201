"""`--baseline history`: a series' own recent level and noise, standing in for a golden time."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs
from msgspec import UNSET, structs

from halo_core._history import changes
from halo_core._history.series import Series, joint_workload, key
from halo_core._run import gates, recording
from halo_core._values.devices import Host
from halo_core._values.errors import Failure, Unavailable
from halo_core._values.expectations import TIME_TOLERANCE, Golden
from halo_core._values.jobs import Job
from halo_core._values.records import JobRecord, Record
from halo_core._values.results import Metric

FEWEST_RUNS = 3
_LEVEL_RUNS = 5
_NOISE_RUNS = 20
_SETTLED_RUNS = 10  # With fewer, the limit is no tighter than a golden's.
_LEAST_TOLERANCE = 0.05
_SIGMAS = 4
_LOOSE = 0.5

# Measures the jobs of these records once more, and gives the new records.
Rerun = Callable[[Sequence[JobRecord]], Sequence[JobRecord]]


class Baselines:
    """The recent level of each series, as goldens."""

    def __init__(self, series: Iterable[Series]) -> None:
        self._goldens: dict[tuple[str, ...], list[Golden]] = {}
        self._corpora: dict[tuple[str, ...], list[JobRecord]] = {}
        for one in series:
            if golden := _golden(one):
                self._goldens.setdefault(one.key[:4], []).append(golden)

    def equip(self, job: Job) -> Job:
        """Add a golden for each workload that the job has had: only running it tells which fits."""
        sku = job.place.card.sku if job.place.card else ""
        found = self._goldens.get((job.case.name, job.place.device.name, job.variant.name, sku), ())
        return attrs.evolve(job, goldens=(*job.goldens, *found))

    def remarks(self, record: Record) -> Iterator[str]:
        """Yield what to tell someone who asked for this gate and got none, or a weak one."""
        if (rows := record.timed_gates) is None:
            return
        if record.corpus:
            yield "no baseline: only halo bench holds a corpus's mean against the history."
            return
        if not (row := next((row for row in rows if row.source == "history"), None)):
            yield (
                f"no baseline: the history needs {FEWEST_RUNS} earlier runs of this workload that "
                f"passed on {record.machine.sku}."
            )
        elif (row.tolerance or 0) > _LOOSE:
            yield f"its history is so noisy that only a slowdown over {row.tolerance:.0%} can fail."

    def note(self, record: JobRecord) -> None:
        """Keep a timed member of a corpus for `corpus_records`."""
        if record.corpus and "latency" in record.metrics:
            members = self._corpora.setdefault((record.corpus, *key(record)[1:4]), [])
            members.append(structs.replace(record, steps=[]))

    def corpus_records(self, rerun: Rerun, host: Host | None) -> Iterator[JobRecord]:
        """Yield a record for each corpus, which holds its geometric mean against its own series."""
        while self._corpora:
            name = next(iter(self._corpora))
            yield self._corpus_record(name, self._corpora.pop(name), rerun, host)

    def _corpus_record(
        self, name: tuple[str, ...], members: Sequence[JobRecord], rerun: Rerun, host: Host | None
    ) -> JobRecord:
        workload = joint_workload(member.workload or "" for member in members)
        samples = {member.case: member.metrics["latency"].finite_samples for member in members}

        def remeasure(launches: int) -> dict[str, Metric]:
            wanted = launches + min(map(len, samples.values()))
            while min(map(len, samples.values())) < wanted:
                for record in rerun(members):
                    if "latency" not in record.metrics:
                        kind = Failure if record.outcome == "fail" else Unavailable
                        raise kind(f"{record.case}, measured again: {record.message}")
                    samples[record.case] += record.metrics["latency"].finite_samples
            return {"latency": _mean(samples)}

        goldens = [golden for golden in self._goldens.get(name, ()) if golden.workload == workload]
        on_cpu = members[0].machine.gpu is None
        try:
            mean = {"latency": _mean(samples)}
            verdict = gates.judge(goldens, mean, remeasure, on_cpu=on_cpu, host=host)
        except (Failure, Unavailable) as error:
            verdict = gates.Verdict(problem=error)
        record = structs.replace(
            members[-1],
            case=name[0],
            members=len(members),
            outcome="fail" if verdict.problem else "pass",
            metrics={"latency": recording.metric_row(_mean(samples))},
            gates=verdict.rows,
            warnings=verdict.warnings,
            workload=workload,
            info={},
            job=None,
            checks=[],
            tags=[],
            **dict.fromkeys(("cause", "exhausted", "command", "selection", "shard"), UNSET),
        )
        recording.set_message(record, str(verdict.problem or ""))
        if isinstance(verdict.problem, Unavailable):
            recording.set_error(record, verdict.problem)
        return record


def _mean(samples: Mapping[str, Sequence[float]]) -> Metric:
    """Return the geometric mean, whose nth sample is that of every member's nth launch."""
    value = statistics.geometric_mean(map(statistics.median, samples.values()))
    launches = zip(*samples.values(), strict=False)
    return Metric("latency", value, "ms", samples=map(statistics.geometric_mean, launches))


def _golden(series: Series) -> Golden | None:
    """Return the level of the runs that passed, so that a slowdown cannot become the level."""
    values = [point.value for point in series.points if point.passed and point.value > 0]
    if len(values) < FEWEST_RUNS:
        return None
    least = _LEAST_TOLERANCE if len(values) >= _SETTLED_RUNS else TIME_TOLERANCE
    return Golden(
        case=series.key.name,
        variant=series.key.variant,
        on=series.key.sku,
        metric=series.metric,
        value=statistics.median(values[-_LEVEL_RUNS:]),
        tolerance=max(least, _SIGMAS * changes.noise(values[-_NOISE_RUNS:])),
        workload=series.key.workload,
    )
