"""How a record's figures read, in every kind of report."""

import math
import re
from collections import Counter
from collections.abc import Iterable

from halo_core._records import Record

OUTCOMES = ("fail", "xpass", "error", "xfail", "pass", "skip")  # Worst first.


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


def metric(record: Record, name: str) -> str:
    """The value and, with samples, half their range as a share of it."""
    if not (found := record.get("metrics", {}).get(name)):
        return ""
    text, samples = quantity(found["value"], found["unit"]), found.get("samples", ())
    if len(samples) > 1 and found["value"] and None not in samples:
        text += f" ±{(max(samples) - min(samples)) / 2 / found['value']:.1%}"
    return text


def error(record: Record) -> str:
    """The check that came nearest to its limit, or went furthest past it."""

    def nearness(row: Record) -> tuple[bool, bool, float]:
        share = (row["error"] or 0) / row["limit"] if row["limit"] else 0
        return not row["passed"], row["name"] != "finite", share

    if not (rows := record.get("checks")):
        return ""
    row = max(rows, key=nearness)
    if row["name"] == "finite":
        return "finite only" if row["passed"] else "not finite"
    measured, limit = (math.inf if row[key] is None else row[key] for key in ("error", "limit"))
    return f"{row['name']} {measured:.3g} {'<=' if row['passed'] else '>'} {limit:.3g}"


def label(record: Record) -> str:
    variant = "" if record["variant"] == "default" else f", {record['variant']}"
    return f"{record['case']} on {record['device']}{variant}"


def tally(records: Iterable[Record]) -> str:
    counts = Counter(record["outcome"] for record in records)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in OUTCOMES if counts[outcome])


def printable(text: str) -> str:
    """Text with no control character left to move a terminal's cursor or break a file."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)
