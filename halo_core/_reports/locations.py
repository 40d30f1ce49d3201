"""What `halo locate` found, as reports word it."""

import shlex

from halo_core._reports import failures, figures
from halo_core._values.records import Location

VERDICTS = ("found", "unexplained", "unjudged", "clean")  # Worst first.

_FAULTS = {"wrong": "A wrong result", "compile": "A compile failure", "crash": "A crash"}


def finding(record: Location) -> str:
    """Return one sentence: the kind of fault, and where it is."""
    checked = f"{record.coverage:.0%} of the dispatches were checked."
    if record.verdict == "clean":
        return f"No fault; {checked}"
    if record.verdict == "unjudged":
        return f"No fault was found, but not everything was judged; {checked}"
    fault = _FAULTS.get(record.kind or "", "A fault")
    if record.dispatch:
        others = len(record.dispatches) - 1
        return f"{fault} in {record.dispatch}" + (f", and in {others} more." if others > 0 else ".")
    if record.phase:
        return f"{fault} in the phase {record.phase}."
    return f"{fault} that no dispatch or phase explains; {checked}"


def script(record: Location) -> str:
    return shlex.quote(f"{record.folder}/run.sh")


def text(record: Location) -> str:
    lines = [f"{record.label}: {record.verdict}", finding(record), failures.excerpt(record)]
    lines += [f"For a bug report: {record.folder}"] if record.folder else []
    return figures.printable("\n".join(filter(None, lines)))
