"""Finding the dispatches, or the phase, that keep a job from compiling."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec import structs

from halo_core._build.recipes import Recipe
from halo_core._commands.locate import passes, reproducer
from halo_core._commands.locate.inquiry import Inquiry
from halo_core._commands.locate.isolation import Symptom
from halo_core._commands.locate.record import Location
from halo_core._iree import compiler as iree_compiler
from halo_core._iree import phases, tracing
from halo_core._run.trials import Trial
from halo_core._search.bisection import bisect
from halo_core._system import locks, machine
from halo_core._values.errors import Failure, Hang


def find(inquiry: Inquiry) -> Location:
    trial, found = inquiry.trial, Location(kind="compile")
    if trial.build.workload is None:
        return structs.replace(found, phase="import", message=str(trial.error))
    compiler, workload = trial.build.whole()
    if isinstance(trial.error, Hang) and (hang := _hanging(inquiry)):
        return hang
    failing = (n for n, r in enumerate(workload.recipes[:-1]) if _fails(compiler.compile, r))
    recipe = workload.recipes[module := next(failing, -1)]
    try:
        entry = compiler.ensure(recipe, phases.sources_command, phases.sources_in)
    except Failure:
        return _failing_phase(inquiry, found, module, phases.BEFORE_CODEGEN)
    sources, found = phases.executables(entry.folder), structs.replace(found, coverage=1.0)
    flags = [*compiler.spelled(recipe.flags), phases.ONE_EXECUTABLE]
    if not (errors := _compile_each(trial, recipe, sources, flags)):
        inquiry.notes.append(f"Each of {len(sources)} dispatches compiles alone.")
        return _failing_phase(inquiry, found, module, phases.FROM_CODEGEN)
    found = structs.replace(found, phase="codegen", dispatches=list(errors))
    name, error = next(iter(errors.items()))
    isolator = inquiry.isolator(module)
    names = [*map(tracing.dispatch_name, isolator.sites)]
    symptom = Symptom("compile", error)
    alone = isolator.of_dispatch(names.index(name), None, symptom) if name in names else None
    inquiry.notes.append(f"{name} does not compile: {alone.last.error if alone else error}")
    if alone:
        built = alone.last.build
        if isinstance(error, Hang):
            culprit, _ = passes.hanging(built, built.whole()[1].recipes[0]) or (None, None)
        else:
            culprit = passes.failing(built, built.whole()[1].recipes[0])
        return inquiry.report(inquiry.blame(found, culprit), alone)
    return inquiry.conclude(
        found, lambda folder: reproducer.write_executable(folder, recipe, sources[name], flags)
    )


def _hanging(inquiry: Inquiry) -> Location | None:
    """Find a hang before code generation in one more compile: each takes the whole timeout."""
    trial, recipes = inquiry.trial, inquiry.trial.build.whole()[1].recipes
    stuck = ((n, passes.hanging(trial.build, recipe)) for n, recipe in enumerate(recipes))
    module, hang = next((pair for pair in stuck if pair[1]), (0, None))
    if not hang or hang[1] not in phases.BEFORE_CODEGEN:
        return None
    (culprit, phase), part = hang, None
    assert isinstance(trial.error, Hang)
    if not inquiry.is_short(module):
        part = inquiry.isolator(module).of_source(Symptom("compile", trial.error))
    again = part and passes.hanging(part.last.build, part.last.build.whole()[1].recipes[0])
    if again and again[0].name == culprit.name:
        culprit = again[0]
    else:
        part = None
    inquiry.notes.append(str(trial.error))
    return inquiry.report(inquiry.blame(Location(kind="compile", phase=phase), culprit), part)


def _fails(work: Callable[..., object], *arguments: object) -> bool:
    try:
        work(*arguments)
    except Failure:
        return True
    return False


def _failing_phase(
    inquiry: Inquiry, found: Location, module: int, names: Sequence[str]
) -> Location:
    trial, alone = inquiry.trial, None
    (compiler, workload), error = trial.build.whole(), trial.error
    recipe = workload.recipes[module]
    if isinstance(error, Failure) and not isinstance(error, Hang):
        alone = inquiry.isolator(module).of_source(Symptom("compile", error))
        small = alone.last.build.whole()[1].recipes[0] if alone else recipe
        found = inquiry.blame(found, passes.failing(trial.build, small))
    inquiry.notes.append(str(alone.last.error if alone else error))
    _, first = bisect(names, lambda phase: _fails(compiler.ir, recipe, phase, *phases.BRIEF))
    if first < len(names):
        return inquiry.report(structs.replace(found, phase=names[first]), alone)
    inquiry.notes.append(f"It compiles as far as the {names[-1]} phase.")
    return inquiry.report(found, alone)


def _compile_each(
    trial: Trial, recipe: Recipe, sources: Mapping[str, Path], flags: Sequence[str]
) -> dict[str, Failure]:
    """Return the error of each executable that does not compile by itself."""
    leases, tool = trial.leases, str(trial.job.toolchain.tool("iree-compile"))
    folder, errors = leases.scratch(), {}
    for name, file in recipe.files.items():
        iree_compiler.stage(file.path, folder / name)

    def error_of(source: Path) -> Failure | None:
        argv = [tool, str(source), *flags, "-o", os.devnull]
        try:
            iree_compiler.invoke(leases.cache.supervisor, argv, folder)
        except Failure as error:
            return error.edited(lambda text: text.replace(f"{source.parent}/", ""))
        return None

    pool = locks.helpers(machine.cores())
    try:
        outcomes = zip(sources, pool.map(error_of, sources.values()), strict=True)
        for number, (name, error) in enumerate(outcomes, 1):
            leases.log.say(f"compiling dispatch {number} of {len(sources)} alone")
            if error:
                errors[name] = error
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return errors
