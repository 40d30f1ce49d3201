"""A run's records as plain text, for a terminal or a log."""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Sequence

from halo_core._reports import figures
from halo_core._values.records import (
    JobRecord,
)

Paint = Callable[[str], str]

_SHOWN_FIRST = ("latency", "dispatches", "binary_size")
_RECORD_ONLY = ("transient_memory",)
_INDENT = "    "
_ALWAYS_SHOWN = ("outcome", "verdict")


def columns(rows: Iterable[Sequence[str]], paint: Paint = str, width: int | None = None) -> str:
    """Align rows under the first, leaving out each column that has only its heading.

    With a terminal's `width`, what every row shares is said once under the table, and the
    columns that do not fit follow each row on a line of their own.
    """
    cells = [[figures.printable(" ".join(cell.splitlines())) for cell in row] for row in rows]
    kept = [column for column in zip(*cells, strict=True) if any(column[1:])]
    if width is None or not kept:
        return "\n".join(_aligned(kept, paint))
    shared = [column for column in kept[1:] if _is_constant(column)]
    kept = [column for column in kept if column not in shared]
    ends = itertools.accumulate(max(map(len, column)) + 2 for column in kept)
    fitting = max(sum(end - 2 <= width for end in ends), 1)
    lines = []
    for number, line in enumerate(_aligned(kept[:fitting], paint)):
        lines += [line, *_wrapped(_named(kept[fitting:], number) if number else [], width)]
    if shared:
        lines += ["In every row:", *_wrapped(_named(shared, 1), width)]
    return "\n".join(lines)


def _aligned(kept: Sequence[Sequence[str]], paint: Paint) -> list[str]:
    widths = [max(map(len, column)) for column in kept]
    lines = (
        "  ".join(paint(c) + " " * (width - len(c)) for c, width in zip(row, widths, strict=True))
        for row in zip(*kept, strict=True)
    )
    return [line.rstrip() for line in lines]


def _is_constant(column: Sequence[str]) -> bool:
    heading, *cells = column
    return len(cells) > 1 and len(set(cells)) == 1 and heading not in _ALWAYS_SHOWN


def _named(kept: Sequence[Sequence[str]], row: int) -> list[str]:
    """Return a row's cells, each after its heading."""
    return [f"{column[0]}: {column[row]}" for column in kept if column[row]]


def _wrapped(cells: Sequence[str], width: int) -> list[str]:
    """Return lines that break between cells, and between words only in a cell that needs it."""
    room = width - len(_INDENT) - 1
    text = "; ".join(cell.replace(" ", "\0") if len(cell) <= room else cell for cell in cells)
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=_INDENT,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.replace("\0", " ") for line in lines]


def _against_peer(record: JobRecord) -> str:
    if not (peer := record.peer):
        return ""
    (low, high), time = peer.interval, figures.quantity(peer.latency_ms, "ms")
    threads = f"{peer.threads} thread{'s' * (peer.threads > 1)}"
    return f"{peer.ratio:.2f}x [{low:.2f}, {high:.2f}] {peer.name}'s {time} on {threads}"


def table(records: Sequence[JobRecord], paint: Paint = str, width: int | None = None) -> str:
    present = (name for record in records for name in record.metrics)
    metrics = [
        name for name in dict.fromkeys([*_SHOWN_FIRST, *present]) if name not in _RECORD_ONLY
    ]
    has_variants = any(record.variant != "default" for record in records)
    heading = ["case", "device", "variant", "outcome", "error against limit"]
    rows = [
        [
            record.case,
            record.device,
            record.variant if has_variants else "",
            record.outcome,
            figures.error(record),
            *(figures.metric(record, name) for name in metrics),
            _against_peer(record),
            figures.standing(record),
        ]
        for record in records
    ]
    heading += [*(name.replace("_", " ") for name in metrics), "against peer", "against golden"]
    if width:  # Where room is short, the time matters more than the error.
        for row in (heading, *rows):
            row[4:6] = row[5], row[4]
    return columns([heading, *rows], paint, width)
