"""Running the interpreter on a job's IR."""

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._build.programs import Build
from halo_core._cache.leases import core_digest
from halo_core._cache.store import make_key
from halo_core._interpreter import Expected, OverBudget, Undefined, Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._ir import dataflow
from halo_core._judge import made_up
from halo_core._system.process import Supervisor
from halo_core._values.errors import Failure, UsageError
from halo_core._values.references import INTERPRETER

# What can keep the interpreter from a result: the IR, the inputs, or --timeout.
NO_RESULT = (Unsupported, Undefined, OverBudget, UsageError, Failure)
_BYTES_PER_WORK = 2  # Of a module's source, which has to be printed and read again.


def _time_limit(supervisor: Supervisor) -> Callable[[], None]:
    """Return a function that raises once the run is over, or `--timeout` has passed from now."""
    end = time.monotonic() + supervisor.timeout

    def poll() -> None:
        supervisor.check()
        if time.monotonic() > end:
            raise Failure(supervisor.timed_out("the interpreter"))

    return poll


def evaluate(
    built: Build,
    phase: str,
    visit: _interpreter.Visit | None = None,
    budget: float = math.inf,
) -> list[Expected]:
    """Run the interpreter on a job's IR after a phase."""
    compiler, workload = built.whole()
    modules = [compiler.ir(recipe, phase) for recipe in workload.recipes]
    built.leases.log.say(f"interpreting the {phase} phase")
    return evaluate_files(built, modules, visit, budget)


def evaluate_files(
    built: Build,
    modules: Sequence[Path],
    visit: _interpreter.Visit | None = None,
    budget: float = math.inf,
) -> list[Expected]:
    """Run the interpreter on some form of a job's modules, with its inputs and weights."""
    program = built.runnable()
    inputs = [tensors.read(value) for value in program.inputs]
    weights = [(scope, file.path) for scope, file in program.parameters]
    poll, function = _time_limit(built.leases.cache.supervisor), program.function or ""
    return _interpreter.evaluate(modules, function, inputs, weights, poll, visit, budget)


def interpret(built: Build, budget: float = math.inf, phase: str = "input") -> list[Expected]:
    """Return the interpreter's results for a job, through the cache.

    Whether they fit the budget depends on the program alone, and not on the machine or the cache.
    """
    (compiler, workload), program = built.whole(), built.runnable()
    over = OverBudget("the program is too large to interpret quickly.")
    files = [*(r.files[r.source] for r in workload.recipes), *(f for _, f in program.parameters)]
    if sum(file.path.stat().st_size for file in files) > _BYTES_PER_WORK * budget:
        raise over
    modules = [compiler.ir(recipe, phase) for recipe in workload.recipes]
    digests = [core_digest(), *map(built.leases.cache.store.digest, modules), workload.fingerprint]

    def compute(folder: Path) -> dict[str, float]:
        for number, expected in enumerate(evaluate(built, phase, budget=budget)):
            expected.save(folder / f"{number}.npz")
        return {"work": monitor.work}

    store, note = built.leases.cache.store, make_key("digest-of-budget", digests, budget)
    if store.recall(note):
        raise over
    try:
        entry = built.leases.ensure(make_key("tensor", INTERPRETER, digests), compute)
    except OverBudget:
        store.remember(note, "over")
        raise
    if entry.facts["work"] > budget:
        raise over
    return [Expected.load(entry.folder / f"{n}.npz") for n in range(program.result_count)]


def is_made_up(built: Build, number: int) -> bool:
    """Tell whether a result depends on inputs or weights that halo made up."""
    (compiler, workload), program = built.whole(), built.runnable()
    if not program.made_up or workload.recipes[-1].is_compiled:
        return bool(program.made_up)
    module = _ir.read(compiler.ir(workload.recipes[-1], "input")).op
    reached = made_up.dependents(module, program.function, program.made_up)
    ends = dataflow.returned(module.symbols[program.function or ""])
    return any(values[number] in reached for values in ends)
