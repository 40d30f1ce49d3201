"""Reading saved records. A line that cannot be used is reported, and the rest still count."""

import json
import math
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from halo_core._records import FORMAT, Record

Warn = Callable[[str], None]

LINE_LIMIT = 64 << 20
CUT_SHORT = "it is cut short"
_MOST_COMPLAINTS = 5  # For one file.

# What readers rely on. A tuple is a choice, "*" is any key, and a key with "?" may be absent.
_NUMBER = (int, float)
_FIGURE = (*_NUMBER, None)
_TEXT = (str, None)
_PART = {"selection?": {"id": str, "jobs": int}, "shard?": str}
_JOB = {
    **_PART,
    "case": str,
    "device": str,
    "variant": str,
    "outcome": ("pass", "fail", "xfail", "xpass", "skip", "error"),
    "stage": str,
    "message?": str,
    "metrics?": {"*": {"value": _FIGURE, "unit": str, "better?": str, "samples?": [_FIGURE]}},
    "checks?": [{"name": str, "error": _FIGURE, "limit": _FIGURE, "passed": bool}],
    "gates?": [{"metric": str, "golden": _NUMBER, "limit": _FIGURE, "status": str, "on?": str}],
    "steps?": [{"name": str, "seconds?": _NUMBER, "argv?": [str]}],
    "machine?": {"sku?": _TEXT, "host?": _TEXT},
    "toolchain?": {"version?": _TEXT},
    "info?": dict,
    "workload?": _TEXT,
    **dict.fromkeys(("time?", "run?", "goal?", "log?", "cause?"), str),
    **{key: [str] for key in ("warnings?", "flags?", "labels?", "command?")},
}
_SIDE = ({"label?": _TEXT, "latency_ms?": _FIGURE, "metrics?": _JOB["metrics?"]}, None)
_COMPARISON = {
    **_PART,
    "case": str,
    "verdict": ("slower", "faster", "same", "inconclusive", "broken"),
    "device?": str,
    "variant?": str,
    "message?": _TEXT,
    "ratio?": _FIGURE,
    "interval?": ([_FIGURE], None),
    "base?": _SIDE,
    "head?": _SIDE,
    "dispatches?": [{"base": _TEXT, "head": _TEXT, "base_ms": _FIGURE, "head_ms": _FIGURE}],
    "unexplained_ms?": _FIGURE,
}


def is_comparison(record: Record) -> bool:
    return record.get("kind") == "comparison"


def files_in(folder: Path, warn: Warn) -> list[Path]:
    """The record files under a folder, in the order of their names."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=lambda e: warn(_unreadable(e))):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.endswith(".jsonl")]
    return sorted(found, key=lambda path: path.name)


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename}: {error.strerror}."


def scan(path: Path, take: Callable[[Record], None], warn: Warn) -> None:
    """Give `take` each object in a file. One that it stumbles on is reported, like a cut line."""
    complaints = 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(LINE_LIMIT), b""), 1):
                if len(line) == LINE_LIMIT:
                    return warn(f"{path}, line {number}: longer than the limit of 64 MiB.")
                if not line.isspace() and (problem := _offer(line, take)):
                    complaints += 1
                    if complaints <= _MOST_COMPLAINTS:
                        warn(f"{path}, line {number} is skipped: {problem}.")
    except OSError as error:
        warn(f"cannot read {path}: {error.strerror}.")
    if complaints > _MOST_COMPLAINTS:
        warn(f"{path}: {complaints - _MOST_COMPLAINTS} more lines are skipped.")
    return None


def _offer(line: bytes, take: Callable[[Record], None]) -> str | None:
    try:
        record = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        return "it is not UTF-8"
    except (ValueError, RecursionError) as error:
        is_cut = not line.endswith(b"\n") and not str(error).startswith("Extra data")
        return CUT_SHORT if is_cut else "it is not one whole JSON object"
    if not isinstance(record, dict) or "format" not in record:
        return "it is not one of halo's records"
    if record["format"] != FORMAT:
        return f"its format is {record['format']!r}, and this halo reads {FORMAT}"
    try:
        take(record)
    except _Misfit as misfit:
        return str(misfit)
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        return "it is not a whole record"
    return None


def read(paths: Iterable[Path], warn: Warn) -> list[Record]:
    """Job records and comparisons, each seen to have the shape that reports expect."""
    records: list[Record] = []

    def take(record: Record) -> None:
        shape = _COMPARISON if is_comparison(record) else _JOB
        if place := next(_misfits(record, shape, ""), None):
            raise _Misfit(f"{place.lstrip('.')} is missing or has the wrong type")
        records.append(record if is_comparison(record) else record | _defaults() | record)

    for path in paths:
        scan(path, take, warn)
    return records


def _defaults() -> Record:
    lists = ("checks", "gates", "steps", "warnings", "flags", "labels")
    tables = ("metrics", "machine", "toolchain", "info")
    return {"message": "", **{key: [] for key in lists}, **{key: {} for key in tables}}


class _Misfit(Exception):
    pass


def _misfits(value: Any, shape: Any, place: str) -> Iterator[str]:
    if isinstance(shape, tuple):
        if all(next(_misfits(value, choice, place), None) for choice in shape):
            yield place
    elif isinstance(shape, dict) and isinstance(value, dict):
        for key, inner in shape.items():
            for name in value if key == "*" else [key.rstrip("?")]:
                if name in value:
                    yield from _misfits(value[name], inner, f"{place}.{name}")
                elif name == key:
                    yield f"{place}.{name}"
    elif isinstance(shape, list) and isinstance(value, list):
        for item in value:
            yield from _misfits(item, shape[0], place)
    elif isinstance(shape, type):
        if type(value) is not shape or (
            isinstance(value, int | float) and not math.isfinite(value)
        ):
            yield place
    elif value != shape or isinstance(shape, dict | list):
        yield place
