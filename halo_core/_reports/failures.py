"""Why jobs did not pass: the part of a log that matters, and each distinct cause once."""

import re
from collections.abc import Iterable, Sequence

from halo_core._iree import diagnostics
from halo_core._reports import figures
from halo_core._values.errors import Failure
from halo_core._values.records import JobRecord, Record

_MOST_LINES = 12
_LINE_WIDTH = 400
_ERROR_WIDTH = 4000
_MOST_NAMED = 20


def shorten(line: str, width: int) -> str:
    """Return at most about `width` characters, cut between words where there are any."""
    return line if len(line) <= width else f"{line[: width + 1].rsplit(' ', 1)[0]} ..."


def reason(record: Record) -> str:
    """Return one line: a tool's own first error without its place, or else the message's first."""
    text = record.full_message
    first = _first_error(text.splitlines())
    return shorten(first[1] if first else text.partition("\n")[0], _LINE_WIDTH)


def _first_error(lines: Sequence[str]) -> tuple[int, str] | None:
    """Return the line's number and the error. A tool's log follows halo's own first line."""
    return diagnostics.first_error(lines, 1)


def excerpt(record: Record) -> str:
    """Return a short message whole, and of a long one its first line and the first error."""
    lines = record.full_message.splitlines()
    if len(lines) > _MOST_LINES and (first := _first_error(lines)):
        lines = [lines[0], *lines[first[0] :]]
        later = (n for n, line in enumerate(lines[2:], 2) if diagnostics.is_diagnostic(line))
        lines = lines[: next(later, None)]
    whole = (0, (_first_error(lines) or (0,))[0])
    return "\n".join(
        shorten(line, _ERROR_WIDTH if number in whole else _LINE_WIDTH)
        for number, line in enumerate(lines[:_MOST_LINES])
    )


def has_log(record: Record) -> bool:
    """Tell whether the message holds a tool's errors, or more than its excerpt."""
    lines = record.full_message.splitlines()
    is_more = bool(_first_error(lines)) or excerpt(record).splitlines() != lines
    return is_more and record.outcome != "xfail"


def distinct(records: Iterable[Record]) -> list[list[Record]]:
    """Group records by cause. The case's own name is no part of one."""
    groups: dict[tuple[str, str, str], list[Record]] = {}
    for record in records:
        stage = record.stage if isinstance(record, JobRecord) else ""
        fault, cause = record.fault, record.full_message
        if not fault and stage == "compile" and _first_error(cause.splitlines()):
            fault = diagnostics.fault_of(Failure(cause), stage)  # Stored records may lack theirs.
        if fault and fault.symptom == "compile":
            cause = fault.signature
        if record.outcome == "xfail":
            cause = _text(record)
        if (name := record.case.partition("@")[0]) in cause:
            cause = re.sub(rf"(?<!\S){re.escape(name)}(?!\S)", "", cause)
        groups.setdefault((record.word, stage, cause), []).append(record)
    return list(groups.values())


def _text(record: Record) -> str:
    if isinstance(record, JobRecord) and record.outcome == "xfail":
        expected = shorten(record.message.partition("\n")[0], _LINE_WIDTH)
        return f"fails at {record.stage}, as expected: {expected}"
    return excerpt(record)


def describe(group: Sequence[Record]) -> str:
    """Return the first job's message, and the names of the jobs that share it."""
    first, *others = group
    text = f"{first.label}: {_text(first)}"
    if others:
        names = [record.label for record in others[:_MOST_NAMED]]
        names += [f"and {len(others) - _MOST_NAMED} more"] * (len(others) > _MOST_NAMED)
        text += f"\nThe same for {len(others)} more:" + "".join(f"\n  {name}" for name in names)
    return figures.printable(text)


def log(group: Sequence[Record]) -> str:
    """Return every job's whole message, for a file."""
    return figures.printable("\n".join(f"{r.label}: {r.full_message}\n" for r in group))
