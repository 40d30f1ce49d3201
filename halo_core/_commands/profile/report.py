"""Profiles in every report."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from halo_core._commands.profile.record import DispatchTime, Profile
from halo_core._reports import advice, figures
from halo_core._reports.markdown import code, pre
from halo_core._reports.section import NextStep, Section
from halo_core._reports.table import Paint, columns
from halo_core._search.dispatch_times import METHODS

_MOST_ROWS = 15


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def figure(value: float | None) -> str:
    return figures.number(value) if value else ""


def limit(row: DispatchTime) -> str:
    return "" if row.limit_share is None else f"{row.limit_share:.0%} {row.bound}"


def tiles(row: DispatchTime) -> str:
    return row.config.partition("<")[2].removesuffix(">")


def facts(record: Profile) -> str:
    """Return the job's other costs, and the device's roofs."""
    names = (name for name in ("peak_memory", "compile_time") if name in record.metrics)
    parts = [f"{name.replace('_', ' ')}: {figures.metric(record, name)}" for name in names]
    if record.peak_gflops:
        parts.append(
            f"roofline: {figure(record.peak_gflops)} GFLOP/s, {figure(record.peak_gigabytes)} GB/s"
        )
    return "; ".join(parts)


def _rest(record: Profile) -> str:
    return "outside dispatches" if record.method == "in-run" else "not accounted for"


def by_operation(record: Profile) -> str:
    """Return each kind of operation's share, and that of the rest, on one line."""
    shares = [(row.operation, row.share) for row in record.operations if row.share >= 0.0005]
    parts = (f"{name} {percent(share)}" for name, share in shares)
    return ", ".join([*parts, f"{_rest(record)} {percent(record.outside_share)}"])


def _text(record: Profile, width: int | None = None) -> str:
    """Return the slowest dispatches, then the sums by kind of operation."""

    def spent(ms: float | None, share: float | None, calls: float) -> list[str]:
        return [figures.quantity(ms, "ms") or "unknown", percent(share), figure(calls)]

    shown, rest = record.dispatches[:_MOST_ROWS], record.dispatches[_MOST_ROWS:]
    rows = [
        [
            "time",
            "share",
            "calls",
            "GFLOP/s",
            "GB/s",
            "of roofline",
            "dispatch",
            "source",
            "operands",
            "config",
        ]
    ]
    for row in shown:
        rates = map(figure, (row.gflops, row.gigabytes))
        rows.append(
            [
                *spent(row.ms, row.share, row.calls),
                *rates,
                limit(row),
                row.name,
                row.source or "",
                row.operands,
                tiles(row),
            ]
        )
    if rest:
        ms, share = (sum(getattr(row, name) or 0 for row in rest) for name in ("ms", "share"))
        unknown = sum(row.ms is None for row in rest)
        name = f"{len(rest)} others" + (f" ({unknown} unknown)" if unknown else "")
        rows.append(
            [*spent(ms, share, sum(row.calls for row in rest)), "", "", "", name, "", "", ""]
        )
    sums = [["time", "share", "calls", "dispatches", "operation"]]
    for kind in record.operations:
        sums.append([*spent(kind.ms, kind.share, kind.calls), str(kind.dispatches), kind.operation])
    sums.append([*spent(record.outside_ms, record.outside_share, 0), "", _rest(record)])
    latency = figures.quantity(record.latency_ms, "ms")
    parts = [
        f"{record.label}: {latency} a call; method: {record.method}\n{facts(record)}".strip(),
        columns(rows, width=width),
        columns(sums),
        f"To time the top dispatches alone: {shlex.join(record.bench)}" if record.bench else "",
    ]
    return figures.printable("\n\n".join(filter(None, parts)))


class Profiles(Section[Profile]):
    command, template = "profile", Path(__file__).with_suffix(".html")
    methods, most_on_page = METHODS, 100
    percent, figure = staticmethod(percent), staticmethod(figure)
    by_operation, facts = staticmethod(by_operation), staticmethod(facts)
    limit, tiles = staticmethod(limit), staticmethod(tiles)

    def headline(self) -> list[str]:
        words = (
            "profiled" if r.method else f"not profiled ({r.outcome})" for r in self.worst_first
        )
        return [f"{count} {word}" for word, count in Counter(words).items()]

    def context(self) -> dict[str, list[str | None]]:
        return {"IREE": [record.toolchain.version for record in self.records]}

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        return "\n\n".join(_text(record, width) for record in self.records if record.method)

    def unexplained(self) -> list[Profile]:
        return [record for record in self.records if record.outcome != "pass"]

    def markdown(self) -> Iterator[str]:
        for record in self.worst_first:
            text = _text(record) if record.method else f"{record.outcome}: {record.message}"
            yield f"\n### Profile of {code(record.label)}\n\n{pre(text)}"

    @staticmethod
    def next_step(record: Profile) -> NextStep | None:
        words = record.command if record.outcome == "fail" else None
        return advice.to_locate(words[2:], record.stage) if words else None
