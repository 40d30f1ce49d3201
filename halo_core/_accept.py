"""Turning a run's records into goldens, and writing those into a file that people also edit."""

import codecs
import statistics
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs
import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Comment, InlineTable, Table, Whitespace

from halo_core import _expectations
from halo_core._errors import UsageError
from halo_core._expectations import Golden
from halo_core._gates import TIME_TOLERANCE, is_time
from halo_core._records import Record
from halo_core._text import read_text

_ALWAYS = ("latency", "dispatches", "binary_size")

Place = tuple[str, str, str, str]  # Case, variant, device or SKU, and metric.


@attrs.frozen
class Edit:
    golden: Golden
    unit: str
    old: float | None  # What the file had.


def is_obstacle(record: Record) -> bool:
    """Anything unexpected but a figure past its golden, which is what accepting is for."""
    statuses = {row["status"] for row in record["gates"]}
    if record["outcome"] == "fail" and "fail" in statuses:  # Gates come after the checks.
        return "noisy" in statuses
    return record["outcome"] in ("fail", "xpass", "error")


def doubts(records: Sequence[Record]) -> Iterator[str]:
    """Reasons to look twice at what is being accepted."""
    if flags := dict.fromkeys(flag for record in records for flag in record["flags"]):
        yield f"this run added {' '.join(flags)}, but goldens hold for runs without that too."
    for record in records:
        samples = list(filter(None, record["metrics"].get("latency", {}).get("samples", ())))
        if samples and (gap := statistics.median(samples) / min(samples) - 1) > TIME_TOLERANCE:
            yield (
                f"{record['case']}: the time is {gap:.0%} above its best launch. "
                "A golden from a busy machine lets slowdowns through."
            )


def edits(records: Sequence[Record], path: Path) -> list[Edit]:
    """One for each golden that the records speak for. Of several times the median counts, and of
    several counts the worst, so that every machine which shares a device's golden meets it."""
    known = _expectations.load(path).goldens if path.exists() else {}
    old = {_place(golden): golden for goldens in known.values() for golden in goldens}
    found: dict[Place, list[tuple[Record, float | None]]] = {}
    for record in records:
        if record["outcome"] in ("pass", "fail") and "members" not in record:
            for place, metric, tolerance in _figures(record, known.get(record["case"], ())):
                found.setdefault(place, []).append((metric, tolerance))
    result = []
    for place, seen in found.items():
        (metric, tolerance), values = seen[-1], [metric["value"] for metric, _ in seen]
        if is_time(metric["unit"]):
            value = float(f"{statistics.median(values):.4g}")
        else:
            value = min(values) if metric.get("better") == "higher" else max(values)
        before = old.get(place)
        fields: dict[str, Any] = dict(zip(("case", "variant", "on", "metric"), place, strict=True))
        golden = Golden(**fields, value=value, tolerance=before.tolerance if before else tolerance)
        result.append(Edit(golden, metric["unit"], before.value if before else None))
    return result


def _place(golden: Golden) -> Place:
    return golden.case, golden.variant, golden.on, golden.metric


def _figures(
    record: Record, in_file: Sequence[Golden]
) -> Iterator[tuple[Place, Record, float | None]]:
    """The usual three metrics, and any other that already has a golden."""
    sku, device, variant = record["machine"].get("sku"), record["device"], record["variant"]
    gated = {row["metric"]: row for row in record["gates"] if row.get("source") != "history"}
    own = {(golden.on, golden.metric) for golden in in_file if golden.variant == variant}
    for name, metric in record["metrics"].items():
        row = gated.get(name, {})
        # A SKU's golden beats a device's, so where there is one, it is the one to change.
        is_finer = sku and (row.get("on") == sku or (sku, name) in own)
        on = sku if is_time(metric["unit"]) or is_finer else device
        if on and metric["value"] is not None and (name in _ALWAYS or row or (on, name) in own):
            yield (record["case"], variant, on, name), metric, row.get("tolerance")


def rewritten(path: Path, goldens: Sequence[Golden]) -> bytes:
    """The file with these goldens. Comments, order, line endings and a byte-order mark stay."""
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
    """What the edited file must mean, worked out without the editor."""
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
    """As a dotted key under the nearest heading or, inside braces, where it belongs."""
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
    """Before the blank lines and comments at the table's end, which introduce the next one."""
    body, tail = table.value.body, []
    while body and isinstance(body[-1][1], Comment | Whitespace):
        tail.append(body.pop())
    table.append(key, value)
    body += reversed(tail)
