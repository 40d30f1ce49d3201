"""Bisections in every report."""

from collections.abc import Iterator

from halo_core._commands.bisect.commits import is_commit
from halo_core._commands.bisect.record import Bisection
from halo_core._commands.compare import text as wording
from halo_core._commands.compare.record import Comparison
from halo_core._reports import advice, figures
from halo_core._reports.section import Section
from halo_core._reports.table import Paint

_OWN_OPTIONS = ("--good", "--bad", "--via", "--nightlies", "--repo", "--build")


class Bisections(Section[Bisection]):
    command = "bisect"

    def headline(self) -> list[str]:
        return [_sentence(record, record.case) for record in self.records]

    def text(self, paint: Paint = str, width: int | None = None) -> str:
        return figures.printable("\n".join(line for one in self.records for line in _lines(one)))


def _sentence(record: Bisection, name: str) -> str:
    if not record.first_bad:
        return f"{name}: {record.message or 'the two ends do not differ for the worse.'}"
    return f"{name} became {record.symptom} in {record.first_bad}, after {record.last_good}."


def _lines(record: Bisection) -> Iterator[str]:
    for name, reason in record.skipped.items():
        yield f"skipped {name}: {reason.partition(chr(10))[0]}"
    yield _sentence(record, record.label)
    if not (steps := record.steps):
        return
    if record.ratio:
        how = "more than one step" if len(steps) > 1 else "one clear step"
        yield f"The loss, {record.ratio:.2f}x in all, comes in {how}:"
    for step in steps:
        size = f": {step.ratio:.2f}x" if step.ratio else ""
        doubt = f" (it may lie in {', '.join(step.between)})" if step.between else ""
        yield f"  {step.last_good} to {step.first_bad}{size}{doubt}"
    step = steps[0]
    if record.command and not is_commit(step.first_bad):
        shared = [word for word in record.command[2:] if advice.option(word) not in _OWN_OPTIONS]
        words = ["halo", "compare", *shared, f"--base={step.last_good}", f"--head={step.first_bad}"]
        yield f"To see why: {figures.shell_line(record, words)}"
    if record.dispatch:
        yield f"  dispatch: {record.dispatch}"
    if record.pass_:
        yield f"  pass: {record.pass_}"
    yield from (f"  cure: {cure}" for cure in record.cures)
    yield from (f"  it was changed in {line[:12]}{line[40:]}" for line in record.commits or ())
    yield from (f"  {line[:300]}" for line in record.message.splitlines()[:12])
    if record.folder:
        yield f"  for a bug report: {record.folder}"


def probe_line(record: Comparison, reused: bool) -> str:
    timed = record.ratio is not None or record.verdict == "broken"
    result = f"{record.verdict} {wording.ratio(record)}" if timed else record.outcome
    if record.outcome == "skip":  # A side fails, or needs another device.
        result = f"{record.base.outcome} to {record.head.outcome}"
    sides = f"{record.base.label} to {record.head.label}"
    return f"{sides}: {result.strip()}{' (from the interrupted run)' * reused}"
