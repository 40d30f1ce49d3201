"""`--baseline history`: a series' own recent level and noise, standing in for a golden time."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from halo_core import _changes, _gates, _records, _series
from halo_core._errors import Failure, Unavailable
from halo_core._expectations import Golden
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._results import Metric

FEWEST_RUNS = 3
_LEVEL_RUNS = 5
_NOISE_RUNS = 20
_SETTLED_RUNS = 10  # With fewer, the limit is no tighter than a golden's.
_LEAST_TOLERANCE = 0.05
_SIGMAS = 4
_LOOSE = 0.5

# Measures the jobs of these records once more, and gives the new records.
Rerun = Callable[[Sequence[Record]], Sequence[Record]]


class Baselines:
    def __init__(self, series: Iterable[_series.Series]) -> None:
        self._goldens: dict[tuple[str, ...], list[Golden]] = {}
        for one in series:
            if golden := _golden(one):
                self._goldens.setdefault(one.key[:4], []).append(golden)

    def equip(self, job: Job) -> Job:
        """Add a golden for each workload that the job has had: only running it tells which fits."""
        sku = job.place.card.sku if job.place.card else ""
        found = self._goldens.get((job.case.name, job.place.device.name, job.variant.name, sku), ())
        return attrs.evolve(job, goldens=(*job.goldens, *found))

    def corpus_records(self, records: Sequence[Record], rerun: Rerun) -> Iterator[Record]:
        """A record for each corpus, which holds its geometric mean against its own series."""
        groups: dict[tuple[str, ...], list[Record]] = {}
        for record in records:
            if (corpus := _series.corpus_of(record)) and "latency" in record["metrics"]:
                groups.setdefault((corpus, *_series.key(record)[1:4]), []).append(record)
        for key, members in groups.items():
            yield self._corpus_record(key, members, rerun)

    def _corpus_record(self, key: tuple[str, ...], members: list[Record], rerun: Rerun) -> Record:
        workload = _series.joint_workload(member["workload"] for member in members)
        samples = {m["case"]: list(m["metrics"]["latency"]["samples"]) for m in members}

        def remeasure(launches: int) -> dict[str, Metric]:
            wanted = launches + min(map(len, samples.values()))
            while min(map(len, samples.values())) < wanted:
                for record in rerun(members):
                    if "latency" not in record["metrics"]:
                        kind = Failure if record["outcome"] == "fail" else Unavailable
                        raise kind(f"{record['case']}, measured again: {record['message']}")
                    samples[record["case"]] += record["metrics"]["latency"]["samples"]
            return {"latency": _mean(samples)}

        goldens = [golden for golden in self._goldens.get(key, ()) if golden.workload == workload]
        on_cpu = members[0]["machine"]["gpu"] is None
        try:
            verdict = _gates.judge(goldens, {"latency": _mean(samples)}, remeasure, on_cpu=on_cpu)
        except (Failure, Unavailable) as error:
            verdict = _gates.Verdict(problem=error)
        problem, mean = verdict.problem, _mean(samples)
        record: Record = {
            **members[-1],
            "case": key[0],
            "members": len(members),
            "outcome": "fail" if isinstance(problem, Failure) else "error" if problem else "pass",
            "message": str(problem or ""),
            "metrics": {"latency": {"value": mean.value, "unit": "ms", "samples": mean.samples}},
            "gates": verdict.rows,
            "warnings": verdict.warnings,
            "workload": workload,
            "info": {},
            **{name: [] for name in ("checks", "steps", "tags")},
        }
        for name in ("cause", "log", "command", "job", "selection", "shard"):
            record.pop(name, None)
        if isinstance(problem, Unavailable):
            record["cause"] = "environment"
        plain: Record = _records.plain(record)
        return plain


def _mean(samples: Mapping[str, Sequence[float]]) -> Metric:
    """The corpus's nth sample is the mean of every member's nth launch."""
    value = statistics.geometric_mean(map(statistics.median, samples.values()))
    launches = zip(*samples.values(), strict=False)
    return Metric("latency", value, "ms", samples=map(statistics.geometric_mean, launches))


def _golden(series: _series.Series) -> Golden | None:
    """Only runs that passed count, so a slowdown does not become the level by failing often."""
    values = [point.value for point in series.points if point.passed and point.value > 0]
    if len(values) < FEWEST_RUNS:
        return None
    least = _LEAST_TOLERANCE if len(values) >= _SETTLED_RUNS else _gates.TIME_TOLERANCE
    return Golden(
        case=series.key.name,
        variant=series.key.variant,
        on=series.key.sku,
        metric=series.metric,
        value=statistics.median(values[-_LEVEL_RUNS:]),
        tolerance=max(least, _SIGMAS * _changes.noise(values[-_NOISE_RUNS:])),
        workload=series.key.workload,
    )


def remarks(record: Record) -> Iterator[str]:
    """What to tell someone who asked for this gate and got none, or a weak one."""
    if "latency" not in record["metrics"] or _series.corpus_of(record):
        return
    row = next((row for row in record["gates"] if row["source"] == "history"), None)
    if row is None:
        yield (
            f"no baseline: the history needs {FEWEST_RUNS} earlier runs of this workload that "
            f"passed on {record['machine']['sku']}."
        )
    elif row["tolerance"] > _LOOSE:
        yield f"its history is so noisy that only a slowdown over {row['tolerance']:.0%} can fail."
