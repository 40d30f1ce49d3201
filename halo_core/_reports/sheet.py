"""Records as CSV, a row for each, with no cell that a spreadsheet would take for a formula.

A record's `info["columns"]` adds columns. A value there is a cell, or `{"same_as": COLUMN}` to
repeat under another heading one that is known only once the job has run.
"""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping

from halo_core._reports import figures
from halo_core._values.errors import UsageError
from halo_core._values.records import (
    JobRecord,
)

_KEYS = ("case", "device", "variant", "outcome")
_DELIMITERS = ",;\t"


def to_csv(records: Iterable[JobRecord], earlier: bytes = b"", name: str = "the CSV file") -> bytes:
    """A whole file: the rows of `earlier`, if any, and then the records.

    Cells go under their own headings wherever those are, and new headings go at the right. The
    separator, decimal mark and byte-order mark of a spreadsheet are kept. A file that halo did
    not write raises `UsageError`, which calls it `name`.
    """
    delimiter, (header, *old) = _read(earlier, name)
    rows = [_row(record) for record in records]
    width = max(map(len, [header, *old]))  # A note beside the table keeps its column.
    header += [""] * (width - len(header))
    headings = dict.fromkeys([*_KEYS, *(heading for row in rows for heading in row)])
    known = [heading.strip() for heading in header]
    added = [heading for heading in headings if heading not in known]
    has_commas = delimiter != "," and any(
        re.fullmatch(r"\d+,\d+(E[-+]\d+)?", cell, re.I) for row in old for cell in row
    )
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter)
    writer.writerow([*header, *added])
    writer.writerows([*row, *[""] * (width + len(added) - len(row))] for row in old)
    for row in rows:
        writer.writerow(_cell(row.get(heading), has_commas) for heading in [*known, *added])
    return out.getvalue().encode("utf-8-sig" if earlier.startswith(codecs.BOM_UTF8) else "utf-8")


def _read(data: bytes, name: str) -> tuple[str, list[list[str]]]:
    try:
        text = data.decode("utf-8-sig").strip("\r\n")
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{name} is not UTF-8 (byte {error.start}); save it as CSV UTF-8."
        ) from None
    if not text.strip():
        return ",", [[]]
    for delimiter in _DELIMITERS:
        try:
            header = next(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
            if set(_KEYS) <= {heading.strip() for heading in header}:
                lines = io.StringIO(text, newline="")
                return delimiter, list(csv.reader(lines, delimiter=delimiter, strict=True))
        except csv.Error as error:
            raise UsageError(f"{name} is not valid CSV: {error}.") from None
    raise UsageError(
        f"cannot append to {name}: its first row lacks the headings {', '.join(_KEYS)}."
    )


def _row(record: JobRecord) -> dict[str, object]:
    machine = record.machine
    row: dict[str, object] = {key: getattr(record, key) for key in _KEYS}
    row |= {
        "stage": record.stage,
        "verified": _verification(record),
        "error against limit": figures.error(record),
        "corpus": record.corpus,
        "time": record.time,
        "iree": record.toolchain.version,
        "sku": machine.sku,
        "message": record.message.partition("\n")[0],
    }
    for name, metric in record.metrics.items():
        unit = "" if metric.unit in ("", "count") else f" ({metric.unit})"
        row.setdefault(name + unit, metric.value)
    extra = record.info.get("columns")
    for heading, value in extra.items() if isinstance(extra, Mapping) else ():
        is_copy = isinstance(value, Mapping) and "same_as" in value
        row.setdefault(heading, row.get(str(value["same_as"])) if is_copy else value)
    return {_cell(heading).strip(): value for heading, value in row.items()}


def _verification(record: JobRecord) -> str:
    """A job can pass with no result compared, as when it is only compiled."""
    checks = record.checks
    names = {row.name for row in checks}
    if record.outcome == "unchecked":
        return "unchecked"
    if not all(row.passed for row in checks):
        return "fail"
    return "pass" if names - {"finite"} else "finite only" if names else "not run"


def _cell(value: object, decimal_comma: bool = False) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value).replace(".", ",") if decimal_comma else str(value)
    text = figures.printable(str(value))
    return f"'{text}" if re.match(r"\s*[-=+@]|\t", text) else text
