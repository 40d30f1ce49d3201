"""Records: what one job did, as one line of JSON. docs/records.md gives the format."""

import json
import math
from collections.abc import Iterable
from typing import Any

FORMAT = 1

Record = dict[str, Any]

OK, FAILED, WRONG_USAGE, UNAVAILABLE = range(4)


def plain(value: Any) -> Any:
    """`value` as strict JSON holds it: lists for tuples, and null for NaN and infinity."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def to_line(record: Record) -> str:
    return json.dumps(record, allow_nan=False) + "\n"


def exit_status(records: Iterable[Record]) -> int:
    """A failure outranks an error, and a run in which nothing ran is never green."""
    seen = {(record["outcome"], record.get("cause")) for record in records}
    outcomes = {outcome for outcome, _ in seen}
    if outcomes & {"fail", "xpass"}:
        return FAILED
    if ("error", "usage") in seen or outcomes <= {"skip"}:
        return WRONG_USAGE
    return UNAVAILABLE if "error" in outcomes else OK
