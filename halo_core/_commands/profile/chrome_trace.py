"""Profiles in Chrome's trace format, which Perfetto opens."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from halo_core._commands.profile.record import Profile


def chrome_trace(records: Sequence[Profile]) -> str:
    """Return a trace in which each job is a process."""
    events = [event for n, one in enumerate(records, 1) for event in _events(one, n)]
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}) + "\n"


def _events(record: Profile, process: int) -> Iterator[dict[str, Any]]:
    spans, title = record.timeline or [], record.label
    if not spans:
        timed = [row for row in record.dispatches if row.ms]
        ends = list(itertools.accumulate((row.ms or 0 for row in timed), initial=0.0))
        spans = [(row.name, ends[n], ends[n + 1]) for n, row in enumerate(timed)]
        title += " (dispatches timed alone, laid end to end)"
    yield {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": title}}
    rows = {row.name: row for row in record.dispatches}
    # Slices of one thread must not overlap, so dispatches that ran together get a lane each.
    free_from: list[int] = []
    for name, *moments in spans:
        start, end = (round((ms - spans[0][1]) * 1e6) for ms in moments)
        lane = next((n for n, free in enumerate(free_from) if free <= start), len(free_from))
        free_from[lane : lane + 1] = [end]
        yield {
            "ph": "X",
            "name": name,
            "cat": rows[name].operation,
            "pid": process,
            "tid": 1000 * process + lane,
            "ts": start / 1e3,
            "dur": (end - start) / 1e3,
            "args": {"operands": rows[name].operands},
        }
