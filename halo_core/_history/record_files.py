"""Reading saved records. A line that cannot be used is reported, and the rest still count."""

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from halo_core._values.errors import UsageError
from halo_core._values.records import FORMAT, JobRecord, Record
from halo_core._values.schema import convert

Warn = Callable[[str], None]
# Returns the class of the records with a tag. It raises `KeyError` for one that it does not know.
Kinds = Callable[[str], type[Record]]

LINE_LIMIT = 64 << 20
CUT_SHORT = "it is cut short"
_MOST_COMPLAINTS = 5  # For one file.
_JOBS = msgspec.json.Decoder(JobRecord)


def _jobs_alone(tag: str) -> type[Record]:
    return JobRecord if tag == "job" else Record


def files_in(folder: Path, warn: Warn) -> list[Path]:
    """Return the record files under a folder, in the order of their names."""
    found = []
    for parent, folders, names in os.walk(folder, onerror=lambda e: warn(_unreadable(e))):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in names if name.endswith(".jsonl")]
    return sorted(found, key=lambda path: path.name)


def _unreadable(error: OSError) -> str:
    return f"cannot read {error.filename}: {error.strerror}."


def scan(
    path: Path, take: Callable[[Record], None], warn: Warn, kinds: Kinds = _jobs_alone
) -> None:
    """Give `take` each record in a file, and warn of each line that holds none."""
    complaints = 0
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(LINE_LIMIT), b""), 1):
                if len(line) == LINE_LIMIT:
                    return warn(f"{path}, line {number}: longer than the limit of 64 MiB.")
                if not line.isspace() and (problem := _offer(line, take, kinds)):
                    complaints += 1
                    if complaints <= _MOST_COMPLAINTS:
                        warn(f"{path}, line {number} is skipped: {problem}.")
    except OSError as error:
        warn(f"cannot read {path}: {error.strerror}.")
    if complaints > _MOST_COMPLAINTS:
        warn(f"{path}: {complaints - _MOST_COMPLAINTS} more lines are skipped.")
    return None


def _offer(line: bytes, take: Callable[[Record], None], kinds: Kinds) -> str | None:
    try:
        record = parse(line, kinds)
    except UsageError as error:
        return str(error).removesuffix(".")
    take(record)
    return None


def parse(line: bytes, kinds: Kinds) -> Record:
    """Return the record in a line, or raise `UsageError` with why it is none."""
    if line.startswith(b'{"format": %d, "record": "job", ' % FORMAT):
        try:
            return _JOBS.decode(line)  # Several times as fast, for most of a history.
        except (ValueError, RecursionError):
            pass
    try:
        fields = json.loads(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("it is not UTF-8") from None
    except (ValueError, RecursionError) as error:
        is_cut = not line.endswith(b"\n") and not str(error).startswith("Extra data")
        raise UsageError(CUT_SHORT if is_cut else "it is not one whole JSON object") from None
    if not isinstance(fields, dict) or "format" not in fields:
        raise UsageError("it is not one of halo's records")
    if fields["format"] != FORMAT:
        raise UsageError(f"its format is {fields['format']!r}, and this halo reads {FORMAT}")
    try:
        kind = kinds(tag := str(fields.get("record") or _implied_tag(fields)))
    except KeyError:
        raise UsageError(f"its kind, {tag!r}, is not one that this halo reads") from None
    given = {key: value for key, value in fields.items() if value is not None or key == "symptom"}
    return convert(given, kind, "")


def _implied_tag(fields: dict[str, object]) -> object:
    """Return the tag of a record from halo 0.1, which wrote none."""
    if "coverage" in fields:
        return "location"
    return "triaged" if "behind" in fields else fields.get("kind") or "job"


def read(paths: Iterable[Path], warn: Warn, kinds: Kinds = _jobs_alone) -> list[Record]:
    records: list[Record] = []
    for path in paths:
        scan(path, records.append, warn, kinds)
    return records
