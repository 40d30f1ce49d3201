"""How a record's figures read, in every kind of report."""

import datetime
import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Protocol

from halo_core._values.records import SOUND, CheckRow, GateRow, JobRecord, MetricRow, Record

OUTCOMES = ("fail", "xpass", "error", "unchecked", "xfail", "pass", "skip")  # Worst first.
UNEXPECTED = ("fail", "xpass", "error")
GATED = {"latency": "time", "dispatches": "dispatches", "binary_size": "size"}
# The metrics that have a column in a report, with its heading.
SHOWN = {name: word.capitalize() for name, word in GATED.items()}
SHOWN |= {"compile_time": "Compile time", "peak_memory": "Peak memory"}
NO_GOLDEN = "no golden"
FINITE_ONLY = "finite only"

_STATUS = {"fail": "over", "noisy": "too noisy to tell", "improved": "improved", "pass": "ok"}


class HasMetrics(Protocol):
    metrics: dict[str, MetricRow]


def number(value: float) -> str:
    """Three significant digits, without an exponent for large values."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{number(count)} {unit}"


def quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    if unit == "count":
        return f"{value:.0f}"
    return size(value) if unit == "B" else f"{number(value)} {unit}"


def metric(record: HasMetrics, name: str) -> str:
    """The value and, with samples, half their range as a share of it."""
    if not (found := record.metrics.get(name)):
        return ""
    text, samples = quantity(found.value, found.unit), found.finite_samples
    if len(samples) > 1 and found.value:
        text += f" ±{(max(samples) - min(samples)) / 2 / found.value:.1%}"
    return text


def share_of_limit(record: JobRecord) -> float | None:
    """Return the largest error as a share of its limit, which is infinite if it has no measure."""
    shares = [
        row.error / row.limit
        if row.error is not None and row.limit
        else 0
        if row.passed
        else math.inf
        for row in record.checks
    ]
    return max(shares, default=None)


def error(record: JobRecord) -> str:
    """The check that came nearest to its limit, or went furthest past it."""

    def nearness(row: CheckRow) -> tuple[bool, bool, float]:
        share = (row.error or 0) / row.limit if row.limit else 0
        return not row.passed, row.name != "finite", share

    if not (rows := record.checks):
        return ""
    row = max(rows, key=nearness)
    if row.name == "finite":
        return FINITE_ONLY if row.passed else "not finite"
    measured, limit = (math.inf if one is None else one for one in (row.error, row.limit))
    text = f"{row.name} {measured:.3g} {'<=' if row.passed else '>'} {limit:.3g}"
    is_finite_only = {other.name for other in rows} == {"finite", "dispatches"}
    return f"{text}; {FINITE_ONLY}" if is_finite_only and row.passed else text


def shortfall(record: JobRecord) -> str:
    """What a pass does not mean, for a job that was never run."""
    words = {"fetch": "fetched only", "compile": "compiled only"}
    return words.get(record.stage, "") if record.outcome == "pass" else ""


def gate(record: JobRecord, name: str) -> GateRow | None:
    return next((row for row in record.gates if row.metric == name), None)


def gated(record: JobRecord) -> list[str]:
    """The metrics that have a golden or could have one. None, if the job ended before its gates."""
    if record.outcome not in (*SOUND, "xpass") and not record.gates:
        return []
    names = dict.fromkeys([*GATED, *(row.metric for row in record.gates)])
    return [name for name in names if name in record.metrics]


def change(value: float | None, base: float | None, unit: str) -> str:
    """A percentage, except for a count and where that would read as nothing."""
    if value is None or base is None or value == base:
        return ""
    if unit == "count" or not base or abs(value / base - 1) < 0.0005:
        return ("+" if value > base else "-") + quantity(abs(value - base), unit)
    return f"{value / base - 1:+.1%}"


def against(record: JobRecord, name: str) -> str:
    """How one metric stands: `over: +25.0% on golden 8 ms`, or that it has no golden."""
    if name not in gated(record):
        return ""
    if not (row := gate(record, name)):
        return NO_GOLDEN
    found = record.metrics[name]
    base = f"{row.source} {quantity(row.golden, found.unit)}"
    gap = change(found.value, row.golden, found.unit)
    return f"{_STATUS.get(row.status, row.status)}: {gap + ' on ' if gap else ''}{base}"


def standing(record: JobRecord) -> str:
    """All of a job's gates in a few words: `time ok +1.2%; size ok`."""
    parts = []
    for name in gated(record):
        if row := gate(record, name):
            found = record.metrics[name]
            gap = change(found.value, row.golden, found.unit)
            status = _STATUS.get(row.status, row.status)
            source = " on history" if row.source == "history" else ""
            parts.append(f"{GATED.get(name, name)} {status} {gap}".rstrip() + source)
    return "; ".join(parts)


def argv(record: JobRecord) -> list[str]:
    """The command that repeats a job: the one in its record, or else what the record implies."""
    if record.command:
        return list(record.command)
    goal: str = record.goal or record.stage
    verb = {"measure": "bench", "run": "check"}.get(goal, goal)
    job = [record.case, f"--device={record.device}", f"--variant={record.variant}"]
    job += [f"--on={record.runner}"] if record.runner else []
    return ["halo", verb, *job, *(f"--flag={flag}" for flag in record.flags)]


def command(record: JobRecord) -> str:
    return shell_line(record, argv(record))


def shell_line(record: Record, words: Sequence[str]) -> str:
    """Return a command on a record's job, led by `cd` if the job has a relative path."""
    start = f"cd {shlex.quote(record.directory)} && " if record.directory else ""
    return start + shlex.join(words)


def moment(time: str) -> str:
    """Return a record's time as `2026-01-05 03:00 UTC`. One that names no zone is in UTC."""
    try:
        parsed = datetime.datetime.fromisoformat(time)
        parsed = parsed.astimezone(datetime.UTC) if parsed.tzinfo else parsed
    except (ValueError, OverflowError):
        return time
    return f"{parsed:%Y-%m-%d %H:%M} UTC"


def tally(records: Iterable[JobRecord]) -> str:
    counts: Counter[str] = Counter(record.outcome for record in records)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])


def printable(text: str) -> str:
    """Text with no control character left to move a terminal's cursor or break a file."""
    if text.isprintable():
        return text
    unfit = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(unfit, "\ufffd", text.replace("\r\n", "\n"))
