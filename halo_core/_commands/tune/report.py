"""Tunings in every report."""

import shlex
from collections.abc import Iterator, Sequence

from halo_core._commands.tune.record import Candidate, Tuning
from halo_core._reports import failures, figures
from halo_core._reports.section import Section
from halo_core._reports.table import Paint, columns

_MOST_ALIASES = 3


def name(flags: Sequence[str]) -> str:
    return shlex.join(flags) or "(untuned)"


class Tunings(Section[Candidate | Tuning]):
    command = "tune"

    def headline(self) -> list[str]:
        return [f"{r.case} tuned: {r.verdict}" for r in self.records if isinstance(r, Tuning)]

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        lines = []
        for label in dict.fromkeys(record.label for record in self.records):
            own = [record for record in self.records if record.label == label]
            rows = [["outcome", "time in the search", "launches", "flags", "notes"]]
            for one in (record for record in own if isinstance(record, Candidate)):
                time, launches = figures.quantity(one.latency_ms, "ms"), str(one.launches or "")
                rows.append([one.outcome, time, launches, name(one.flags), _notes(one)])
            verdicts = (line for one in own if isinstance(one, Tuning) for line in _verdict(one))
            lines += [columns(rows, paint, width), "", *map(figures.printable, verdicts)]
        return "\n".join(lines)

    def unexplained(self) -> list[Candidate | Tuning]:
        return []

    def tests(self) -> Iterator[tuple[Candidate | Tuning, str, str]]:
        """A candidate that fails is part of a search, and no failed test."""
        return (test for test in super().tests() if isinstance(test[0], Tuning))


def _notes(candidate: Candidate) -> str:
    notes = []
    if candidate.outcome != "pass":
        notes.append(f"at {candidate.stage}: {failures.shorten(failures.reason(candidate), 160)}")
    if aliases := candidate.aliases:
        more = f" and {len(aliases) - _MOST_ALIASES} more" * (len(aliases) > _MOST_ALIASES)
        notes.append(f"same bytes as {', '.join(map(name, aliases[:_MOST_ALIASES]))}{more}")
    return "; ".join(notes)


def _verdict(found: Tuning) -> Iterator[str]:
    if found.outcome != "pass":
        yield f"{found.label} cannot be tuned, since it does not pass as it is."
        yield failures.excerpt(found)
        return
    yield f"{found.label}: {found.verdict}" + (f": {found.message}" if found.message else "")
    if found.untuned_ms and found.ratio:
        ends = ", ".join(f"{end:.3f}" for end in found.interval or () if end)
        times = " to ".join(figures.quantity(ms, "ms") for ms in (found.untuned_ms, found.tuned_ms))
        ratio = f"{found.ratio:.3f}" + (f" [{ends}]" if ends else "")
        yield f"  best / untuned, on fresh samples: {ratio}; {times}"
    if found.flags:
        yield f"  flags: {name(found.flags)}"
    if found.dropped:
        yield f"  dropped, as they add nothing: {name(found.dropped)}"
    if found.untried:
        yield f"  {found.untried} more candidates were due; raise --budget to try them."
