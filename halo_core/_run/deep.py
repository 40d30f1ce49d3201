"""Running a job under a trace, so that each dispatch is judged alone."""

import functools
import os
import pickle
import re
import time
from collections.abc import Sequence
from pathlib import Path

import attrs
import msgspec
import numpy as np
from msgspec import structs

from halo_core import _ir
from halo_core._build.compiling import Compiler
from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._cache.leases import Leases
from halo_core._interpreter import Array
from halo_core._iree import runtime, tracing
from halo_core._judge import comparator, interpreting
from halo_core._judge.dispatches import DispatchJudge
from halo_core._judge.findings import DISPATCHES, Findings
from halo_core._run.runner import Runner
from halo_core._system.process import Finished
from halo_core._values.errors import Exhausted, Failure, Unavailable
from halo_core._values.programs import LocalFile, Program
from halo_core._values.records import CheckRow
from halo_core._values.simulations import Hazard
from halo_core._values.traces import LOG, OPERANDS, DispatchCall, Trace, TraceRequest

_MOST_NAMED = 5
_PRINTED = re.compile(r"=== |(\w+=)?[][\d -]*$")  # A line of a trace, or the end of one.


@attrs.frozen
class Traced:
    trace: Trace
    folder: Path

    def operands(self) -> list[Array]:
        """Return the operands of the first call that was wrong."""
        return list(pickle.loads((self.folder / OPERANDS).read_bytes()))


def traced_program(built: Build) -> Program:
    """Return a job's program, compiled to report the operands and results of each dispatch."""
    compiler, workload = built.whole()
    modules = [
        _compile_traced(compiler, r, n, built.leases) for n, r in enumerate(workload.recipes)
    ]
    return structs.replace(built.runnable(), modules=tuple(modules))


def trace(built: Build, runner: Runner, hazards: Sequence[Hazard] = ()) -> Traced:
    """Run a job with each dispatch judged. One with a hazard is wrong."""
    (compiler, workload), program = built.whole(), traced_program(built)
    flow = [compiler.ir(recipe, "flow") for recipe in workload.recipes]
    folder, start = built.leases.scratch(), time.monotonic()
    (folder / LOG).touch()
    request = TraceRequest(
        modules=[str(module.path) for module in program.modules],
        flow=[*map(str, flow)],
        function=program.function or "",
        is_async=built.modules[-1].interface.exports[program.function or ""].is_async,
        made_up=program.made_up,
        inputs=[(str(v.type), str(v.data.path) if v.data else "") for v in program.inputs],
        parameters=[(scope, str(file.path)) for scope, file in program.parameters],
        folder=str(folder),
        known={hazard.dispatch: hazard.text for hazard in hazards if hazard.dispatch},
    )
    try:
        done = runner.trace_live(program, request)
        # Bindings that cannot load the program, as before IREE 3.2, leave it to the tools.
        if not done or (done.status > 0 and not (folder / LOG).stat().st_size):
            done = _print(program, request, runner, built.leases)
        runtime.refuse_if_out_of_memory(done.stderr)
        lines = [line for line in done.stderr[-1500:].splitlines() if not _PRINTED.match(line)]
        ending = "\n".join([f"the traced run {done.ending}.", *lines]) if done.status else None
    except Failure as hang:
        ending = str(hang)
    built.leases.log.step("trace", time.monotonic() - start)
    calls = msgspec.json.Decoder(DispatchCall).decode_lines((folder / LOG).read_bytes())
    return Traced(Trace(calls, ending), folder)


def _print(program: Program, request: TraceRequest, runner: Runner, leases: Leases) -> Finished:
    """Run a program with `iree-run-module`, and then judge all that it printed."""
    leases.log.say("running with tracing")
    done = runner.trace(program, folder := Path(request.folder))
    judge = DispatchJudge(request)
    for number, (key, buffers) in enumerate(tracing.printed(folder / "trace.err")):
        leases.cache.supervisor.check()
        leases.log.say(f"judging dispatch {number // 2 + 1}")
        judge.take(key, buffers)
    with (folder / "trace.err").open("rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - 1500, 0))
        return structs.replace(done, stderr=log.read().decode(errors="replace"))


def _compile_traced(compiler: Compiler, recipe: Recipe, number: int, leases: Leases) -> LocalFile:
    flow = compiler.ir(recipe, "flow")
    source = leases.scratch() / "traced.mlir"
    source.write_text(_ir.to_text(tracing.instrumented(_ir.read(flow), number)), "utf-8")
    files = {name: file for name, file in recipe.files.items() if name != recipe.source}
    files[source.name] = LocalFile(source, leases.cache.store.digest(source), source.name)
    flags = [*recipe.flags, *tracing.FLAGS]
    try:
        traced = structs.replace(recipe, source=source.name, files=files, flags=flags)
        return compiler.loadable(traced, "compile with tracing")
    except Failure as error:
        # It is not the job that failed, so no xfail may expect this.
        raise Unavailable(f"the module does not compile with tracing: {error}") from None


def compare_results(
    traced: Traced, built: Build, results: Sequence[Array], findings: Findings
) -> list[str]:
    """Hold the plain run's results against the traced run's, and return how they differ."""
    lines = []
    for number, result in enumerate(results):
        if (scalar := traced.folder / f"{number}.txt").exists():
            other = np.array(scalar.read_text()).astype(result.dtype)
        else:
            other = np.fromfile(scalar.with_suffix(".trace"), result.dtype)
        if other.tobytes() == result.tobytes():
            continue
        if other.size != result.size:
            lines.append(f"output {number} changes its size under tracing.")
            continue
        try:
            expected = interpreting.interpret(built)[number]
        except interpreting.NO_RESULT as error:
            findings.doubt(f"output {number} changes under tracing, and {error}")
            continue
        limits = comparator.around(other.reshape(result.shape), expected)
        if (found := comparator.judge(result, limits)).answer == "wrong":
            lines.append(f"output {number} changes under tracing: {found.sentence}.")
            findings.evidence.setdefault(number, functools.partial(structs.replace, limits))
        elif found.doubt and found.doubt.kind != "wide":
            findings.doubt(f"output {number} changes under tracing, and {found.doubt.reason}.")
    return lines


def try_trace(built: Build, runner: Runner, hazards: Sequence[Hazard] = ()) -> Traced:
    """Trace a job, or return a trace that says why that cannot be done."""
    try:
        return trace(built, runner, hazards)
    except Exhausted:
        raise
    except (Failure, Unavailable) as error:
        return Traced(Trace(ending=str(error)), Path())


def conclude(traced: Traced, built: Build, results: Sequence[Array], findings: Findings) -> None:
    """Add what a trace shows. With every dispatch right, limits may be too wide."""
    found = traced.trace
    lines = [f"the dispatch {c.dispatch} is wrong: {c.reason}." for c in found.faults]
    if not lines and found.ending:
        return findings.doubt(f"the dispatches were not judged: {found.ending}")
    lines = lines or compare_results(traced, built, results, findings)
    skipped = [f"{name} was not judged: {reason}" for name, reason in found.left_out.items()]
    if lines or found.checked:
        row = CheckRow(output=0, name=DISPATCHES, error=len(lines), limit=0, passed=not lines)
        findings.rows.append(row)
    findings.failures += lines
    if not skipped:
        findings.settle("wide")
    elif findings.doubts or not found.checked:
        findings.doubt("\n".join(skipped[:_MOST_NAMED]))
    else:
        findings.warnings += skipped
    return None
