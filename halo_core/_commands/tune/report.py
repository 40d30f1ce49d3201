"""Tunings in every report."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core._commands.tune.record import Candidate, Tuning
from halo_core._reports import failures, figures
from halo_core._reports.section import Section
from halo_core._reports.table import Paint, columns

_MOST_ALIASES = 3


def name(flags: Sequence[str]) -> str:
    return shlex.join(flags) or "(untuned)"


class Tunings(Section[Candidate | Tuning]):
    command, template = "tune", Path(__file__).with_suffix(".html")
    name = staticmethod(name)

    def headline(self) -> list[str]:
        return [f"{r.case} tuned: {r.verdict}" for r in self.records if isinstance(r, Tuning)]

    def groups(self) -> Iterator[tuple[list[Candidate], list[Candidate], Tuning | None]]:
        """Yield each search's candidates of flags, its candidates of configs, and its verdict."""
        candidates: list[Candidate] = []
        for record in (*self.records, None):
            if isinstance(record, Candidate):
                candidates.append(record)
            elif record or candidates:
                yield (
                    [c for c in candidates if not c.dispatch],
                    [c for c in candidates if c.dispatch],
                    record,
                )
                candidates = []

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        parts = []
        for of_flags, of_configs, found in self.groups():
            parts += [
                columns(rows, paint, width) for rows in self.tables(of_flags, of_configs, found)
            ]
            wrong = (
                f"wrong: {c.dispatch} with {c.config}\n  {shlex.join(c.command)}"
                for c in of_configs
                if c.command
            )
            parts.append(
                figures.printable("\n".join([*wrong, *(self.verdict(found) if found else ())]))
            )
        return "\n\n".join(filter(None, parts))

    @staticmethod
    def tables(
        of_flags: Sequence[Candidate], of_configs: Sequence[Candidate], found: Tuning | None
    ) -> Iterator[list[list[str]]]:
        rows = [["outcome", "time in the search", "launches", "flags", "notes"]]
        for one in of_flags:
            time, launches = figures.quantity(one.latency_ms, "ms"), str(one.launches or "")
            rows.append([one.outcome, time, launches, name(one.flags), _notes(one)])
        if not of_configs or len(of_flags) > 1:
            yield rows
        tuned = {one.name: one for one in found.dispatches} if found else {}
        rows = [["dispatch", "right", "wrong", "not compiled", "ratio alone", "config"]]
        for dispatch in dict.fromkeys(str(one.dispatch) for one in of_configs):
            own, entry = (
                [one for one in of_configs if one.dispatch == dispatch],
                tuned.get(dispatch),
            )
            right, wrong = sum(c.outcome == "pass" for c in own), sum(bool(c.command) for c in own)
            counts = map(str, (right, wrong, sum(one.stage == "compile" for one in own)))
            rows.append(
                [
                    dispatch,
                    *counts,
                    *((f"{entry.ratio or 1:.2f}", entry.config) if entry else ("", "")),
                ]
            )
        if of_configs:
            yield rows

    @staticmethod
    def verdict(found: Tuning) -> Iterator[str]:
        return _verdict(found)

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
    if found.spec and found.flags_ratio:
        yield f"  best flags alone / untuned: {found.flags_ratio:.3f}"
    if found.flags:
        yield f"  flags: {name(found.flags)}"
    if found.spec:
        yield f"  spec: {found.spec}, which matches {len(found.dispatches)} dispatch(es)"
    yield from (f"  left alone: {one}: {why}" for one, why in found.left_alone.items())
    if found.dropped:
        yield f"  dropped, as they add nothing: {name(found.dropped)}"
    if found.untried:
        yield f"  {found.untried} more candidates were due; raise --budget to try them."
