"""Running the interpreter on a job's IR."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from halo_core import _interpreter, _ir
from halo_core._build import tensors
from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._cache.leases import core_digest
from halo_core._cache.store import make_key
from halo_core._interpreter import Expected, OverBudget, Undefined, Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator import BufferView
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import dataflow
from halo_core._iree import flags as iree_flags
from halo_core._iree import phases
from halo_core._judge import made_up
from halo_core._system.process import Supervisor
from halo_core._values.errors import Failure, UsageError
from halo_core._values.programs import RawValue
from halo_core._values.references import INTERPRETER, Reference

# What can keep the interpreter from a result: the IR, the inputs, or --timeout.
NO_RESULT = (Unsupported, Undefined, OverBudget, UsageError, Failure)
_TOO_LARGE = "the program is too large to interpret quickly."
_BYTES_PER_WORK = 2  # Of a module's source, which has to be printed and read again.


def time_limit(supervisor: Supervisor) -> Callable[[], None]:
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
    modules: Sequence[Path | _ir.IrModule],
    visit: _interpreter.Visit | None = None,
    budget: float = math.inf,
    references: Sequence[Reference] = (),
) -> list[Expected]:
    """Run the interpreter on some form of a job's modules, with its inputs and weights."""
    program = built.runnable()
    inputs = [tensors.read(value) for value in program.inputs]
    weights = [(scope, file.path) for scope, file in program.parameters]
    poll, function = time_limit(built.leases.cache.supervisor), program.function or ""
    return _interpreter.evaluate(
        modules, function, inputs, weights, poll, visit, budget, references
    )


def on_buffer(value: RawValue) -> BufferView | Tensor:
    """Return an input as a host program takes it."""
    if not value.type:
        return Tensor(tensors.read(value))
    content = value.data.path.read_bytes() if value.data else bytes(value.type.nbytes)
    return BufferView.of(content, value.type.shape, value.type.element)


def interpret(built: Build, budget: float = math.inf) -> list[Expected]:
    """Return what a job should give: by its source if that is StableHLO, or else once lowered."""
    _refuse_large(built, budget)
    if is_stablehlo(built):
        with contextlib.suppress(Unsupported):
            return after(built, phases.SOURCE, budget)
    return after(built, "input", budget)


def _refuse_large(built: Build, budget: float) -> None:
    sources = (recipe.files[recipe.source] for recipe in built.whole()[1].recipes)
    files = [*sources, *(file for _, file in built.runnable().parameters)]
    if sum(file.path.stat().st_size for file in files) > _BYTES_PER_WORK * budget:
        raise OverBudget(_TOO_LARGE)


def keeps_types(built: Build, recipe: Recipe) -> bool:
    """Tell whether IREE computes a source in its own types. By default, it demotes f64."""
    has_doubles = built.whole()[0].front_end(recipe).has_doubles
    return not iree_flags.changes_types(recipe.flags, has_doubles=has_doubles)


def is_stablehlo(built: Build) -> bool:
    compiler, workload = built.whole()
    if not compiler.printer.exists() or any(recipe.is_compiled for recipe in workload.recipes):
        return False
    names = {compiler.front_end(recipe).name for recipe in workload.recipes} - {None}
    return names == {"StableHLO"} and all(keeps_types(built, r) for r in workload.recipes)


def after(built: Build, phase: str, budget: float = math.inf) -> list[Expected]:
    """Return the interpreter's results for a job's IR after a phase, through the cache.

    Whether they fit the budget depends on the program alone, and not on the machine or the cache.
    """
    (compiler, workload), program = built.whole(), built.runnable()
    modules = [compiler.ir(recipe, phase) for recipe in workload.recipes]
    digests = [*map(built.leases.cache.store.digest, modules), workload.untuned.fingerprint]
    digests.append(core_digest())

    def compute(folder: Path) -> dict[str, float]:
        for number, expected in enumerate(evaluate(built, phase, budget=budget)):
            expected.save(folder / f"{number}.npz")
        return {"work": monitor.work}

    store, note = built.leases.cache.store, make_key("digest-of-budget", digests, budget)
    if store.recall(note):
        raise OverBudget(_TOO_LARGE)
    try:
        entry = built.leases.ensure(make_key("tensor", INTERPRETER, digests), compute)
    except OverBudget:
        store.remember(note, "over")
        raise
    if entry.facts["work"] > budget:
        raise OverBudget(_TOO_LARGE)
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
