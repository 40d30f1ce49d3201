"""Turning a run's records into goldens, and writing those into a file that people also edit."""

import codecs
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import tomlkit
from msgspec import structs
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from halo_core._plan import expectations
from halo_core._system.files import read_text
from halo_core._values.errors import UsageError
from halo_core._values.expectations import TIME_TOLERANCE, Golden
from halo_core._values.records import UNEXPECTED, JobRecord, MetricRow
from halo_core._values.results import is_time
from halo_core._values.simulations import COUNTS

_ALWAYS = ("latency", "dispatches", "binary_size", *COUNTS)

Key = tuple[str, str, str, str]  # Case, variant, device or SKU, and metric.


@attrs.frozen
class Edit:
    golden: Golden
    unit: str
    old: float | None  # What the file had.


def is_obstacle(record: JobRecord) -> bool:
    """Tell whether a job went wrong otherwise than by a figure past its golden."""
    statuses = {row.status for row in record.gates}
    if record.outcome == "fail" and "fail" in statuses:  # Gates come after the checks.
        return "noisy" in statuses
    return record.outcome in UNEXPECTED


def doubts(records: Sequence[JobRecord]) -> Iterator[str]:
    """Yield reasons to look twice at what is being accepted."""
    if flags := dict.fromkeys(flag for record in records for flag in record.flags):
        yield f"this run added {' '.join(flags)}, but goldens hold for runs without that too."
    for record in (record for record in records if "latency" in record.metrics):
        samples = list(filter(None, record.metrics["latency"].finite_samples))
        if samples and (gap := statistics.median(samples) / min(samples) - 1) > TIME_TOLERANCE:
            yield (
                f"{record.case}: the time is {gap:.0%} above its best launch. "
                "A golden from a busy machine lets slowdowns through."
            )


def edits(records: Sequence[JobRecord], path: Path) -> list[Edit]:
    """Return an edit for each golden that the records speak for.

    Of several times the median counts. Of several counts the worst does, so that every machine
    which shares a device's golden meets it.
    """
    known = expectations.load(path).goldens if path.exists() else {}
    old = {_key(golden): golden for goldens in known.values() for golden in goldens}
    found: dict[Key, list[tuple[Golden, MetricRow]]] = {}
    for record in records:
        if record.outcome in ("pass", "unchecked", "fail") and not record.members:
            for golden in _figures(record, known.get(record.case, ())):
                found.setdefault(_key(golden), []).append((golden, record.metrics[golden.metric]))
    result = []
    for key, seen in found.items():
        (golden, metric), values = seen[-1], [golden.value for golden, _ in seen]
        if is_time(metric.unit):
            value = float(f"{statistics.median(values):.4g}")
        else:
            value = min(values) if metric.better == "higher" else max(values)
        before = old.get(key)
        new = structs.replace(golden, value=value, tolerance=(before or golden).tolerance)
        result.append(Edit(new, metric.unit, before.value if before else None))
    return result


def _key(golden: Golden) -> Key:
    return golden.case, golden.variant, golden.on, golden.metric


def _figures(record: JobRecord, in_file: Sequence[Golden]) -> Iterator[Golden]:
    """Yield the usual metrics as goldens, and any other that already has one."""
    gated = {row.metric: row for row in record.gates if row.source != "history"}
    own = {(golden.on, golden.metric) for golden in in_file if golden.variant == record.variant}
    for name, metric in record.metrics.items():
        row = gated.get(name)
        sku = row.on if row and row.on_sku else record.machine.sku
        # A SKU's golden beats a device's, so where there is one, it is the one to change.
        is_finer = sku and ((row and row.on == sku) or (sku, name) in own)
        on = sku if is_time(metric.unit) or is_finer or name in COUNTS else record.device
        if on and metric.value is not None and (name in _ALWAYS or row or (on, name) in own):
            yield Golden(
                case=record.case,
                variant=record.variant,
                on=on,
                metric=name,
                value=metric.value,
                tolerance=row.tolerance if row else None,
            )


def rewritten(path: Path, goldens: Sequence[Golden]) -> bytes:
    """Return the file with these goldens. Comments, order, line endings and a BOM stay."""
    old = read_text(path) if path.exists() else ""
    try:
        new = _edited(old.replace("\r\n", "\n"), goldens)
        is_sound = tomllib.loads(new) == _expected(old, goldens)
    except (TOMLKitError, tomllib.TOMLDecodeError):
        is_sound = False
    if not is_sound:
        raise UsageError(
            f"cannot edit {path} without disturbing it. Give each case's goldens one table, "
            'headed like [golden."NAME".default].'
        )
    has_mark = path.exists() and path.read_bytes().startswith(codecs.BOM_UTF8)
    new = new.replace("\n", "\r\n") if "\r\n" in old else new
    return new.encode("utf-8-sig" if has_mark else "utf-8")


def _entry(golden: Golden) -> Any:
    if golden.tolerance is None:
        return golden.value
    return {"value": golden.value, "tolerance": golden.tolerance}


def _expected(text: str, goldens: Sequence[Golden]) -> dict[str, Any]:
    """Return what the edited file must mean, worked out without the editor."""
    document = tomllib.loads(text)
    for golden in goldens:
        table = document
        for key in ("golden", golden.case, golden.variant, golden.on):
            table = table.setdefault(key, {})
        if isinstance(table.get(golden.metric), dict):
            table[golden.metric]["value"] = golden.value
        else:
            table[golden.metric] = _entry(golden)
    return document


def _edited(text: str, goldens: Sequence[Golden]) -> str:
    document = tomlkit.parse(text if text.endswith("\n") or not text else text + "\n")
    cases: Any = document.get("golden", {})
    fresh: dict[tuple[str, str], list[str]] = {}
    for golden in goldens:
        table = cases.get(golden.case, {}).get(golden.variant)
        value = f"{golden.value}"
        if golden.tolerance is not None:
            value = f"{{ value = {golden.value}, tolerance = {golden.tolerance} }}"
        key = tomlkit.key([golden.on, golden.metric])
        if table is None:
            line = f"{key.as_string()} = {value}\n"
            fresh.setdefault((golden.case, golden.variant), []).append(line)
        elif isinstance(given := table.get(golden.on, {}).get(golden.metric), dict):
            given["value"] = golden.value
        elif given is not None:
            table[golden.on][golden.metric] = golden.value
        else:
            _add(cases, golden, tomlkit.value(value))
    parts = [tomlkit.dumps(document)]
    for (case, variant), lines in fresh.items():
        gap = "\n" if parts[-1] and not parts[-1].endswith("\n\n") else ""
        parts.append(f"{gap}[{tomlkit.key(['golden', case, variant]).as_string()}]\n")
        parts += lines
    return "".join(parts)


def _add(cases: Any, golden: Golden, value: Any) -> None:
    """Add a golden as a dotted key under the nearest heading, or inside its braces."""
    keys = [golden.case, golden.variant, golden.on, golden.metric]
    tables = [cases]
    while keys[len(tables) - 1] in tables[-1]:
        tables.append(tables[-1][keys[len(tables) - 1]])
    for depth, table in reversed(list(enumerate(tables))):
        if isinstance(table, InlineTable):
            break
        if isinstance(table, Table) and not table.is_super_table():
            _append(table, tomlkit.key(keys[depth:]), value)
            return
    cases[golden.case][golden.variant].setdefault(golden.on, {})[golden.metric] = value


def _append(table: Table, key: Any, value: Any) -> None:
    """Add a key before the comments at the table's end, which introduce the next table."""
    body, tail = table.value.body, []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        tail.append(body.pop())
    table.append(key, value)
    body += reversed(tail)
