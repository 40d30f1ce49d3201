"""Series, outcomes and the steps in them, as text and as JSON."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from halo_core._history.changes import ChangePoint, at_start
from halo_core._history.outcomes import FAILING, Outcomes, Turn
from halo_core._history.series import Key, Point, Series
from halo_core._reports import figures, table
from halo_core._values.records import FORMAT, label

_BARS = "▁▂▃▄▅▆▇█"
_SPARK_RUNS = 24
_FLAT = 0.10  # A sparkline spans at least this share of its top, so that noise looks like noise.
_MOST_CHANGES = 5
_LETTERS = {"pass": ".", "fail": "F", "xfail": "x", "xpass": "X", "error": "E", "unchecked": "?"}


class Trend(NamedTuple):
    series: Series
    changes: Sequence[ChangePoint] | None  # None if they could not be looked for.

    @property
    def title(self) -> str:
        return _title(self.series.key)

    @property
    def measure(self) -> str:
        members = self.series.members
        return self.series.metric + (f", geometric mean of {members}" if members else "")

    @property
    def latest(self) -> str:
        return figures.quantity(self.series.points[-1].value, self.series.unit)

    def is_worse(self, change: ChangePoint) -> bool:
        return (change.after > change.before) == (self.series.better == "lower")

    @property
    def steps(self) -> list[ChangePoint]:
        """The changes, after any that came with the series' own workload."""
        return [*filter(None, [at_start(self.series)]), *(self.changes or ())]

    def sides(self, change: ChangePoint) -> tuple[Point, Point]:
        series = self.series
        earlier = series.previous if series.previous and not change.first else series
        return earlier.points[change.first - 1], series.points[change.first]

    def describe(self, change: ChangePoint) -> str:
        """`worse +50.0%, 2 ms to 3 ms, at 2026-01-05 03:00 UTC (abc123), after ...`."""
        unit, (last, first) = self.series.unit, self.sides(change)
        levels = " to ".join(figures.quantity(level, unit) for level in change[1:])
        word = "worse" if self.is_worse(change) else "better"
        gap = f"{word} {figures.change(change.after, change.before, unit)}".rstrip()
        return f"{gap}, {levels}, {_between(last, first, self.series.has_several_hosts)}"


def _title(key: Key) -> str:
    return label(key.name, key.sku or key.device, key.variant)


def causes(last: Point, first: Point) -> list[str]:
    """Return which of "toolchain" and "workload" differ, as far as both records tell."""
    pairs = {
        "toolchain": [(last.iree, first.iree), (last.compiler, first.compiler)],
        "workload": [(last.workload, first.workload)],
    }
    return [name for name, own in pairs.items() if any(a and b and a != b for a, b in own)]


def _between(last: Point, first: Point, names_host: bool) -> str:
    """Return when a step came, and what else differs between the runs on either side."""
    found = causes(last, first)
    text = f"the {' and the '.join(found)}" if found else "neither the toolchain nor the workload"
    text += " changed"
    if last.iree != first.iree:
        text += f" (IREE {last.iree or 'a local build'} to {first.iree or 'a local build'})"
    if names_host:
        hosts = dict.fromkeys(point.host or "unknown" for point in (last, first))
        text += f"; host {' to '.join(hosts)}"
    features = {last.cpu_features, first.cpu_features}
    if len(features) > 1 and all(features) and "toolchain" not in found:  # It names the features.
        text += "; the CPU's features changed"
    return f"at {when(first)}, after {when(last)}; {text}"


def _turn(turn: Turn, names_host: bool) -> str:
    last, first = turn
    expected = ", as expected" * (first.outcome == "xfail")
    if last is None:
        host = f"; host {first.host}" * names_host
        return f"fails in {first.stage}{expected}, from its first run, at {when(first)}{host}"
    fails = first.outcome in FAILING
    what = f"began to fail in {first.stage}{expected}," if fails else "began to pass"
    return f"{what} {_between(last, first, names_host)}"


def when(point: Point) -> str:
    labels = f" ({', '.join(point.labels)})" if point.labels else ""
    return figures.moment(point.time) + labels


def _shown_with(
    trends: Sequence[Trend], jobs: Sequence[Outcomes]
) -> dict[Key | None, list[Outcomes]]:
    """Return the outcomes that go with each series: a job's, or its corpus's, latest."""
    in_turn = sorted((trend.series for trend in trends), key=lambda one: one.points[-1].time)
    latest = {series.key[:4]: series.key for series in in_turn}
    found: dict[Key | None, list[Outcomes]] = {}
    for job in jobs:
        home = latest.get(job.key[:4]) or latest.get((job.corpus or "", *job.key[1:4]))
        found.setdefault(home, []).append(job)
    return found


def text(
    trends: Sequence[Trend],
    jobs: Sequence[Outcomes],
    shared_skus: Collection[str],
    width: int | None = None,
) -> str:
    """`jobs` are those that did not always pass, and `shared_skus` have several hosts."""
    with_series = _shown_with(trends, jobs)

    def outcome(series: Series) -> str:
        latest = [job.points[-1].outcome for job in with_series.get(series.key, ())]
        return min(latest or [series.points[-1].outcome], key=figures.OUTCOMES.index)

    heading = [
        "series",
        "workload",
        "metric",
        "runs",
        "latest",
        "recent runs",
        "changes",
        "outcome",
    ]
    rows = [
        [
            trend.title,
            trend.series.key.workload[:8],
            trend.measure,
            str(len(trend.series.points)),
            trend.latest,
            _sparkline([point.value for point in trend.series.points[-_SPARK_RUNS:]]),
            "?" if trend.changes is None else str(len(trend.steps)),
            outcome(trend.series),
        ]
        for trend in trends
    ]
    parts = [table.columns([heading, *rows], width=width)] if rows else []
    if jobs:
        parts.append(_outcomes(jobs, width))
    for trend in trends:
        title = f"{trend.title} ({trend.series.key.workload[:8]}), {trend.measure}"
        parts += _steps(title, list(map(trend.describe, trend.steps)))
    for job in jobs:
        turns = [turn for turn in job.turns if turn.last or turn.first.outcome == "fail"]
        parts += _steps(_title(job.key), [_turn(one, job.key.sku in shared_skus) for one in turns])
    return figures.printable("\n\n".join(parts))


def _outcomes(jobs: Sequence[Outcomes], width: int | None) -> str:
    rows = [
        [
            _title(job.key),
            str(len(job.points)),
            job.points[-1].outcome,
            "".join(_LETTERS[point.outcome] for point in job.points[-_SPARK_RUNS:]),
        ]
        for job in jobs
    ]
    legend = ", ".join(f"{letter} {word}" for word, letter in _LETTERS.items())
    listing = table.columns([["job", "runs", "outcome", "recent outcomes"], *rows], width=width)
    return f"{listing}\n({legend})"


def _steps(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        earlier = len(lines) - _MOST_CHANGES
        more = [f"({earlier} earlier: add --json to see them.)"] * (earlier > 0)
        yield "\n  ".join([f"{title}:", *more, *lines[-_MOST_CHANGES:]])


def _sparkline(values: Sequence[float]) -> str:
    low, high = min(values), max(values)
    span = max(high - low, _FLAT * abs(high)) or 1
    return "".join(_BARS[round((value - low) / span * (len(_BARS) - 1))] for value in values)


def as_json(trends: Sequence[Trend], jobs: Sequence[Outcomes]) -> Iterator[dict[str, object]]:
    """Yield each series with its jobs' outcomes, then the outcomes of jobs that have none."""
    with_series = _shown_with(trends, jobs)
    for trend in trends:
        own = with_series.get(trend.series.key, ())
        yield _series_json(trend) | {"outcomes": list(map(_outcomes_json, own))}
    for job in with_series.get(None, ()):
        yield {"format": FORMAT, "kind": "outcomes"} | _outcomes_json(job)


def _point_json(point: Point) -> dict[str, object]:
    return {
        "time": point.time,
        "run": point.run,
        "labels": point.labels,
        "iree": point.iree or None,
        "host": point.host or None,
        "outcome": point.outcome,
        "stage": point.stage,
    }


def _step_json(last: Point | None, first: Point) -> dict[str, object]:
    changed = last and causes(last, first)
    return {"last": last and _point_json(last), "first": _point_json(first), "changed": changed}


def _outcomes_json(job: Outcomes) -> dict[str, object]:
    name, device, variant, sku, _ = job.key
    return {
        "case": name,
        "device": device,
        "variant": variant,
        "sku": sku or None,
        "points": list(map(_point_json, job.points)),
        "steps": [_step_json(*turn) for turn in job.turns],
    }


def _series_json(trend: Trend) -> dict[str, object]:
    series, changes = trend
    name, device, variant, sku, workload = series.key
    return {
        "format": FORMAT,
        "kind": "series",
        "case": name,
        "device": device,
        "variant": variant,
        "sku": sku or None,
        "workload": workload,
        "members": series.members or None,
        "metric": series.metric,
        "unit": series.unit,
        "points": [_point_json(point) | {"value": point.value} for point in series.points],
        "steps": [
            _step_json(*trend.sides(step)) | {"before": step.before, "after": step.after}
            for step in trend.steps
        ],
        "changes": changes
        and [
            {"index": c.first, "before": c.before, "after": c.after, "worse": trend.is_worse(c)}
            for c in changes
        ],
    }
