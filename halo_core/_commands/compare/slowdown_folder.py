"""A folder fit for a bug report: the worst dispatches, their IR, and commands that time them."""

import difflib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from halo_core._commands.compare import text as comparisons
from halo_core._commands.compare.attribution import Row
from halo_core._commands.compare.record import Comparison
from halo_core._iree import compiler, dispatches, runtime
from halo_core._iree.dispatches import Dispatch
from halo_core._run.trials import Trial
from halo_core._search.bug_folder import BugFolder
from halo_core._search.dispatch_times import METHODS, REPETITIONS, codegen_flags
from halo_core._values.programs import LocalFile

TITLE = "# A slowdown in IREE"

_MOST = 3  # Of the blamed dispatches, and again of those that could not be timed.
_BATCH = 4


def write(folder: Path, record: Comparison, rows: Sequence[Row], base: Trial, head: Trial) -> None:
    blamed = [row for row in rows if row.change.blamed]
    unknown = [row for row in rows if row.change.loss_ms is None]
    worst = [*blamed[:_MOST], *unknown[:_MOST]]
    whole = BugFolder(folder)
    for number, row in enumerate(worst, 1):
        _write_dispatch(BugFolder(folder / f"dispatch{number}"), row, {"base": base, "head": head})
    whole.write("summary.md", "\n".join(_summary(record, worst)) + "\n")


def _text(path: Path | None) -> str:
    return dispatches.without_locations(path.read_text(errors="replace")) if path else ""


def _write_dispatch(folder: BugFolder, row: Row, trials: Mapping[str, Trial]) -> None:
    sides = {name: side for name, side in (("base", row.base), ("head", row.head)) if side}
    ir = {name: _text(side.ir) for name, side in sides.items()}
    folder.comment("Usage: run.sh base|head, with that side's tools on PATH.")
    folder.line('case "${1:-}" in')
    for name, side in sides.items():
        folder.write(f"{name}.mlir", ir[name])
        folder.line(f"{name})")
        _add_benchmark(folder, name, side, trials[name])
        folder.line(";;")
    folder.line('*) echo "usage: $0 base|head" >&2; exit 2 ;;\nesac')
    brief = dispatches.without_shared_target(ir.get("base", ""), ir.get("head", ""))
    old, new = (text.splitlines(keepends=True) for text in brief)
    folder.write("ir.diff", "".join(difflib.unified_diff(old, new, "base.mlir", "head.mlir")))
    folder.write_script()


def _add_benchmark(folder: BugFolder, name: str, dispatch: Dispatch, trial: Trial) -> None:
    if dispatch.benchmark is None:
        folder.line('echo "IREE writes no benchmark for a dispatch of dynamic shape." >&2; exit 2')
        return
    source, flags = f"{name}_benchmark.mlir", codegen_flags(trial, dispatch)
    folder.write(source, _text(dispatch.benchmark))
    folder.command(["iree-compile", source, *flags, "-o", compiler.BINARY])
    binary = LocalFile(Path(compiler.BINARY), "", "module")
    program = dispatches.benchmark_program(trial.build.runnable(), binary, _BATCH)
    device = trial.job.place.portable_uri
    folder.command(runtime.benchmark_command(program, device, REPETITIONS, _BATCH))


def _block(text: str) -> str:
    """Return an indented block, in which nothing is markup."""
    return "".join(f"    {line}\n" for line in text.splitlines())


def _summary(record: Comparison, worst: Sequence[Row]) -> Iterator[str]:
    machine = record.machine
    yield f"{TITLE}\n"
    yield _block(comparisons.table([record]))
    yield _block(f"base: {record.base.label}\nhead: {record.head.label}")
    yield _block(f"on {machine.gpu or machine.cpu}, {machine.cores} cores, {machine.os}")
    yield "## Where the time goes\n"
    yield f"{METHODS[record.method or 'alone']}\n"
    yield _block(comparisons.dispatches(record))
    yield "## The commands for the whole module\n"
    yield "`halo repro` writes the module and its inputs to a folder, to attach beside this one.\n"
    for name in ("base", "head"):
        yield f"For the {name}:\n"
        yield _block("\n".join(map(shlex.join, getattr(record, name).commands)))
    yield "## The worst dispatches\n"
    if not worst:
        yield "No dispatch changed clearly enough to be blamed."
        return
    yield "Each folder has both sides' IR as it enters code generation, `ir.diff`, standalone"
    yield "benchmarks, and `run.sh base` or `run.sh head` to compile and time them.\n"
    for number, row in enumerate(worst, 1):
        names = (side.name if side else "(none)" for side in (row.base, row.head))
        note = "" if row.change.blamed else " (not blamed: a side could not be timed)"
        yield _block(f"dispatch{number}: {' -> '.join(names)}{note}")
