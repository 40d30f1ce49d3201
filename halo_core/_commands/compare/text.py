"""Comparisons as plain text."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from halo_core._commands.compare.record import Comparison, DispatchChange, KernelChange
from halo_core._reports import failures, figures
from halo_core._reports.table import Paint, columns
from halo_core._values.simulations import COUNTS

BAD_VERDICTS = ("broken", "slower", "error", "unchecked")
VERDICTS = (*BAD_VERDICTS, "inconclusive", "faster", "same")
STOPPED = ("broken", "error", "unchecked")  # Their messages are shown with the failures of jobs.

_MOST_ROWS = 20
_MOST_DISPATCHES = 10
_OUTLIERS = 5
_BINS = 8
_BAR = 40
_SIDES = ("base", "head")
_STATIC = ("dispatches", "binary_size", "transient_memory", "compile_time", *COUNTS)
_RESOURCES = ("vgprs", "sgprs", "vgpr_spills", "sgpr_spills", "shared_memory")


def _change(old: str, new: str) -> str:
    return old if old == new else f"{old or '-'} -> {new or '-'}"


def table(
    records: Sequence[Comparison],
    paint: Paint = str,
    width: int | None = None,
    *,
    labelled: bool = False,
) -> str:
    """`labelled` names the sides in each row, for records of several runs."""

    def time(record: Comparison, side: str) -> str:
        if labelled:
            return side_text(record, side)
        return figures.quantity(getattr(record, side).latency_ms, "ms")

    def static(record: Comparison, side: str, name: str) -> str:
        return figures.metric(getattr(record, side), name)

    heading = ["case", "device", "verdict", "head / base", "base", "head"]
    rows = [
        [
            record.case,
            record.device,
            record.word,
            ratio(record),
            *(time(record, side) for side in _SIDES),
            *(_change(*(static(record, side, name) for side in _SIDES)) for name in _STATIC),
        ]
        for record in records
    ]
    heading += [name.replace("_", " ") for name in _STATIC]
    return columns([heading, *rows], paint, width)


def flags_apart(record: Comparison) -> dict[str, list[str]]:
    """Return, by side, the compiler flags that the other side lacks."""
    base, head = (
        dict.fromkeys(
            word
            for argv in side.commands
            if argv and argv[0].endswith("iree-compile")
            for word in argv
            if word.startswith("--")
        )
        for side in (record.base, record.head)
    )
    if not base or not head:  # A side that never compiled tells nothing of its flags.
        return {}
    own = {"base": [f for f in base if f not in head], "head": [f for f in head if f not in base]}
    return {side: flags for side, flags in own.items() if flags}


def _name(row: DispatchChange | KernelChange) -> str:
    if row.base and row.head:
        return _change(row.base, row.head)
    return f"new: {row.head}" if row.head else f"gone: {row.base}"


def dispatch_time(ms: float | None) -> str:
    return figures.quantity(ms, "ms") or "unknown"


def dispatch_change(row: DispatchChange) -> str:
    """Return head minus base with its interval: `+1.2 ms [+1.1, +1.4]`."""
    if row.loss_ms is None:
        return "unknown"
    ends = ", ".join(map(_signed, row.interval or ()))
    return f"{_signed(row.loss_ms)} ms" + (f" [{ends}]" if ends else "")


def _signed(ms: float) -> str:
    return "+" * (ms >= 0) + figures.number(round(ms, 4) + 0)


def leading(record: Comparison, most: int) -> list[DispatchChange]:
    """Return the rows to show, in order: the blamed, the unknown, then the largest changes."""
    every = record.dispatches
    ranked = sorted(
        every, key=lambda r: (not r.blamed, r.loss_ms is not None, -abs(r.loss_ms or 0))
    )
    return [row for row in every if any(row is shown for shown in ranked[:most])]


def blame(record: Comparison) -> str:
    """Return a sentence on the dispatch that accounts for the verdict. An old record has none."""
    if record.dispatch:
        return f"{'The largest gain' if record.word == 'faster' else 'To blame'}: {record.dispatch}"
    if any(row.blamed for row in record.dispatches):
        return "No dispatch is named, since one that could not be timed may matter more."
    return "No dispatch changed clearly enough to be named." if record.method else ""


def dispatches(record: Comparison, width: int | None = None) -> str:
    """Return where a change in time comes from: the largest rows, the rest, and what none holds."""

    def share(ms: float | None) -> str:
        return f"{round(100 * ms / record.loss_ms)}%" if ms is not None and record.loss_ms else ""

    def total(ms: float, name: str) -> list[str]:
        return [f"{_signed(ms)} ms", share(ms), "", "", name]

    shown = leading(record, _MOST_DISPATCHES)
    rows = [["change", "of gain" if record.word == "faster" else "of loss", *_SIDES, "dispatch"]]
    for row in shown:
        times = map(dispatch_time, (row.base_ms, row.head_ms))
        name = ("* " if row.blamed else "") + _name(row)
        rows.append([dispatch_change(row), share(row.loss_ms), *times, name])
    if rest := [row for row in record.dispatches if not any(row is one for one in shown)]:
        counts = {
            "new": sum(not row.base for row in rest),
            "gone": sum(not row.head for row in rest),
            "unknown": sum(row.loss_ms is None for row in rest),
        }
        words = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        name = f"{len(rest)} others" + (f" ({words})" if words else "")
        rows.append(total(sum(row.loss_ms or 0 for row in rest), name))
    lines = [columns([*rows, total(record.unexplained_ms or 0, "unexplained")], width=width)]
    if any(row.blamed for row in shown):
        lines.append("* marks a clear change: its interval excludes 0, and it is large enough.")
    return "\n".join(filter(None, [*lines, blame(record)]))


def kernels(record: Comparison, width: int | None = None) -> str:
    """Each AMD kernel's registers, spills and shared memory, base to head."""

    def cell(row: KernelChange, name: str) -> str:
        sides = (row.base_resources or {}, row.head_resources or {})
        return _change(*(str(side.get(name, "")) for side in sides))

    every = record.kernels or []
    changed = [row for row in every if row.base_resources != row.head_resources]
    listed = every if len(every) <= _MOST_ROWS else changed[:_MOST_ROWS]
    rows = [[*(cell(row, name) for name in _RESOURCES), _name(row)] for row in listed]
    heading = [*(name.replace("_", " ") for name in _RESOURCES), "kernel"]
    listing = columns([heading, *rows], width=width)
    return f"{listing}\n{len(changed)} of {len(every)} kernels differ."


def overall(records: Sequence[Comparison]) -> Iterator[str]:
    """One verdict for many: the worst. Then the geometric mean, the histogram and the outliers."""
    counts = Counter(record.word for record in records)
    present = [verdict for verdict in VERDICTS if counts[verdict]]
    yield f"overall: {present[0]} ({', '.join(f'{counts[v]} {v}' for v in present)})"
    timed = sorted((r for r in records if r.ratio), key=lambda record: -(record.ratio or 1))
    if not timed:
        return
    logs = [math.log(record.ratio or 1) for record in timed]
    yield f"geometric mean of {len(logs)} ratios: {math.exp(sum(logs) / len(logs)):.3f}x"
    if width := (logs[0] - logs[-1]) / _BINS:
        bins = Counter(min(int((value - logs[-1]) / width), _BINS - 1) for value in logs)
        for number in range(_BINS):
            low, high = (math.exp(logs[-1] + width * edge) for edge in (number, number + 1))
            bar = "#" * math.ceil(_BAR * bins[number] / max(bins.values()))
            yield f"  {low:6.3f}x to {high:6.3f}x  {bins[number]:4} {bar}".rstrip()
    for verdict, ranked in (("slower", timed), ("faster", timed[::-1])):
        for record in [record for record in ranked if record.word == verdict][:_OUTLIERS]:
            yield figures.printable(f"{verdict}: {record.label}, {ratio(record)}")


def text(
    records: Sequence[Comparison], paint: Paint = str, width: int | None = None
) -> Iterator[str]:
    """Paragraphs. Of many comparisons, only those that fail get a row."""
    listed = records
    if len(records) > _MOST_ROWS:
        failing = [record for record in records if record.outcome in ("fail", "error", "unchecked")]
        listed = sorted(failing, key=lambda record: -(record.ratio or math.inf))[:_MOST_ROWS]
    if len(sides := {(record.base.label, record.head.label) for record in records}) == 1:
        yield figures.printable("base: {}\nhead: {}".format(*next(iter(sides))))
    if listed:
        yield table(listed, paint, width, labelled=len(sides) > 1)
    for record in listed:
        message = "" if record.word in STOPPED else failures.excerpt(record)
        lines = message.splitlines()
        lines += [dispatches(record, width)] if record.dispatches else []
        lines += [kernels(record, width)] if record.kernels else []
        lines += [f"For a bug report: {record.folder}"] if record.folder else []
        if lines:
            start = " " if message else "\n"
            yield figures.printable(f"{record.label}:{start}" + "\n".join(lines))
    if len(records) > 1:
        yield "\n".join(overall(records))


def ratio(comparison: Comparison) -> str:
    """Head over base, with its interval."""
    if comparison.ratio is None:
        return ""
    ends = interval(comparison)
    return f"{comparison.ratio:.3f}" + (f" [{ends[0]:.3f}, {ends[1]:.3f}]" if ends else "")


def interval(comparison: Comparison) -> Sequence[float]:
    ends = [end for end in comparison.interval or () if end is not None]
    return ends if len(ends) == 2 else ()


def side_text(comparison: Comparison, which: str) -> str:
    """`3.2.0: 5.5 ms`, for `base` or `head`."""
    found = getattr(comparison, which)
    return ": ".join(filter(None, [found.label, figures.quantity(found.latency_ms, "ms")]))
