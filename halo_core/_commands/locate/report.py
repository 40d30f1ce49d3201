"""Locations in every report."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from halo_core._commands.locate.record import Location
from halo_core._reports import failures, figures
from halo_core._reports.section import Section
from halo_core._reports.table import Paint

FAULTS = {
    "wrong": "A wrong result",
    "compile": "A compile failure",
    "crash": "A crash",
    "hang": "A hang",
}


def finding(record: Location) -> str:
    """Return one sentence: the kind of fault, and where it is."""
    if record.outcome == "error":
        return failures.reason(record)
    checked = f"{record.coverage:.0%} of the dispatches were checked."
    if record.verdict == "clean":
        return f"No fault; {checked}"
    if record.verdict == "unjudged":
        return f"No fault was found, but not everything was judged; {checked}"
    fault = FAULTS.get(record.kind or "", "A fault")
    if record.dispatch:
        others = len(record.dispatches) - 1
        return f"{fault} in {record.dispatch}" + (f", and in {others} more." if others > 0 else ".")
    if record.operation and record.phase == "input":
        return f"{fault} in the front end's lowering of {record.operation}."
    if record.pass_:
        return f"{fault} in the pass {record.pass_}."
    if record.phase:
        return f"{fault} in the phase {record.phase}."
    return f"{fault} that no dispatch or phase explains; {checked}"


def script(record: Location) -> str:
    return shlex.quote(f"{record.folder}/run.sh")


def facts(found: Location) -> list[tuple[str, str]]:
    run = f", run {found.pass_run}" if found.pass_run else ""
    every = {
        "pass": found.pass_ and found.pass_ + run,
        "operation": found.operation,
        "source": found.source,
    }
    return [(name, text) for name, text in every.items() if text]


def details(found: Location) -> Iterator[str]:
    if found.phase:
        yield f"  kind: {found.kind}, phase: {found.phase}"
    yield from (f"  {name}: {text}" for name, text in facts(found))
    yield from (f"  needs: {flag}" for flag in found.needs)
    yield from (f"  cure: {cure}" for cure in found.cures)
    yield from (f"  dispatch: {name}" for name in found.dispatches)
    yield from (f"  {line[:300]}" for line in found.message.splitlines()[:12])
    yield from (f"  not judged: {name}: {reason}" for name, reason in found.left_out.items())
    if found.folder:
        yield f"  reproducer: {found.folder}"


class Locations(Section[Location]):
    command, template = "locate", Path(__file__).with_suffix(".html")
    words = ("found", "unexplained", "error", "unjudged", "clean")
    finding, script, facts = staticmethod(finding), staticmethod(script), staticmethod(facts)

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        located = (record for record in self.records if record.outcome != "error")
        lines = ([f"{r.label}: {r.verdict}", f"  {finding(r)}", *details(r)] for r in located)
        return figures.printable("\n".join(map("\n".join, lines)))
