"""The folder that `locate` leaves: a reproducer, its script, and an issue for IREE's tracker."""

import contextlib
import os
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from halo_core import _interpreter
from halo_core._build import tensors
from halo_core._build.compiling import Recipe
from halo_core._interpreter import Expected
from halo_core._investigate import repro
from halo_core._iree import checker, runtime, toolchains, wrappers
from halo_core._judge import interpreting
from halo_core._run.trials import Trial
from halo_core._values.errors import Failure
from halo_core._values.jobs import Job
from halo_core._values.tensor_types import TensorType

_SOURCE = "repro.mlir"
_MOST_LINES, _MOST_CHARACTERS = 200, 40_000  # Of IR in an issue.
_START = '#!/bin/sh\n# IREE\'s tools are taken from PATH.\nset -eu\ncd "$(dirname "$0")"\n'
_CHECK = (
    "The last commands hold each result against its right values, with a limit for each element.\n"
    "They print errors as shares of those limits, and fail if one is over 1."
)


def write_script(trial: Trial, folder: Path) -> str:
    """Write the files and the script that repeat a trial, as far as that got. Return its commands.

    Each result is held against the limits that showed its fault, or else the interpreter's.
    """
    compiler, workload = trial.build.whole()
    commands, modules = [], []
    for number, recipe in enumerate(workload.recipes):
        # The module that is called is the reproducer, and the others have a folder each.
        place = Path() if recipe is workload.recipes[-1] else Path(f"module{number}")
        repro.copy_sources(recipe, folder / place)
        (folder / place / recipe.source).rename(folder / place / _SOURCE)
        line = _line(["iree-compile", _SOURCE, *compiler.spelled(recipe.flags), "-o", "repro.vmfb"])
        commands.append(f"(cd {place} && {line})" if place.name else line)
        modules.append(place / "repro.vmfb")
    if trial.build.program:
        commands += map(_line, _calls(trial, modules, folder))
    if limits := _limits(trial):
        commands += ["", *(f"# {line}" for line in _CHECK.splitlines())]
        commands += map(_line, checks(limits, folder))
    return _script(commands, folder)


def _limits(trial: Trial) -> dict[int, Expected]:
    if evidence := trial.findings.evidence:
        return {number: limits() for number, limits in evidence.items()}
    with contextlib.suppress(*interpreting.NO_RESULT):
        return dict(
            enumerate(interpreting.interpret(trial.build, trial.leases) if trial.ran else [])
        )
    return {}


def try_script(trial: Trial, folder: Path) -> int | None:
    """Return the status of a folder's script with the trial's tools, if it can be run here."""
    job, leases = trial.job, trial.leases
    if trial.build.program and (job.place.host or job.place.is_emulated):
        return None
    leases.log.say("trying run.sh")
    copy = shutil.copytree(folder, leases.scratch() / "copy", copy_function=_link)
    path = os.pathsep.join([toolchains.search_path(job.toolchain), os.environ.get("PATH", ""), "/"])
    try:
        return leases.cache.supervisor.run(["env", f"PATH={path}", "sh", copy / "run.sh"]).status
    except Failure:  # It hangs, as the job did.
        return 1


def _link(source: str, target: str) -> None:
    Path(target).symlink_to(Path(source).absolute())


def write_executable(
    job: Job, recipe: Recipe, source: Path, flags: Sequence[str], text: str, folder: Path
) -> None:
    """Write the folder for one executable of a compile, which fails by itself."""
    others = {name: file for name, file in recipe.files.items() if name != recipe.source}
    repro.copy_sources(structs.replace(recipe, files=others), folder)
    shutil.copyfile(source, folder / _SOURCE)
    commands = _script([_line(["iree-compile", _SOURCE, *flags, "-o", "repro.bin"])], folder)
    write_issue(job, commands, text, folder)


def _line(argv: Sequence[str]) -> str:
    if len(argv) <= 3:
        return shlex.join(argv)
    return " \\\n  ".join(map(shlex.quote, argv)).replace(" -o \\\n  ", " -o ")


def _calls(trial: Trial, modules: Sequence[Path], folder: Path) -> Iterator[list[str]]:
    """Yield the call and, if it overwrote inputs, the commands that show that."""
    program, changed = trial.build.runnable(), trial.overwritten
    if changed:
        text = wrappers.echoing(trial.build.modules[-1].interface, program.function or "", changed)
        (folder / "echo.mlir").write_text(
            f"// Returns inputs as they are after the call.\n{text}\n", "utf-8"
        )
        yield ["iree-compile", "echo.mlir", *wrappers.FLAGS, "-o", "echo.vmfb"]
        modules = [*modules, Path("echo.vmfb")]
    run = [runtime.RUN, f"--device={trial.job.place.device.driver}"]
    run += [*(f"--module={path}" for path in modules), f"--function={program.function}"]
    for number, (scope, file) in enumerate(program.parameters):
        shutil.copyfile(file.path, folder / (name := f"weights{number}{file.path.suffix}"))
        run.append(f"--parameters={scope}={name}" if scope else f"--parameters={name}")
    for number, value in enumerate(program.inputs):
        if value.type:
            data = tensors.packed(tensors.read(value), value.type.element)
            tensors.write_raw(folder / (name := f"input{number}.bin"), data)
        run.append(
            f"--input={'&' * value.is_storage}{value.type}=@{name}"
            if value.type
            else f"--input={value.literal}"
        )
    outputs = (f"--output=@result{number}.bin" for number in range(program.result_count))
    yield [*run, *program.run_flags, *(f"--output=@after{n}.bin" for n in changed), *outputs]
    yield from (["cmp", f"input{number}.bin", f"after{number}.bin"] for number in changed)


def checks(results: Mapping[int, Expected], folder: Path) -> Iterator[list[str]]:
    """Write each result's right values and limits, and yield the commands that apply them."""
    functions = [checker.HEADER]
    yield ["iree-compile", "check.mlir", *checker.FLAGS, "-o", "check.vmfb"]
    for number, expected in results.items():
        values, limit = expected.values.ravel(), expected.limit.ravel()
        stored = _interpreter.dtype(expected.element)
        if values.dtype.kind == "c":
            values, limit = values.view(float), limit.repeat(2)
            stored = np.empty(0, stored).real.dtype
        is_integer = values.dtype.kind != "f"
        element = f"i{8 * stored.itemsize}" if is_integer else TensorType.of(np.empty(0, stored))[1]
        if not (count := values.size):
            continue
        # A result of another size fails here: the tools would read the start of a longer file.
        yield ["sh", "-c", f"[ $(wc -c <result{number}.bin) = {count * stored.itemsize} ]"]
        wide, real = checker.types(element)
        with np.errstate(all="ignore"):
            kept = values.astype(_interpreter.dtype(wide))
            # The stored values are rounded too, and an exact one must not divide by zero.
            limit = limit + (0.5 if is_integer else np.nan_to_num(abs(kept - values), posinf=0))
        limits = np.clip(limit * (1 + 2**-20), 1e-37, 2 * checker.OPEN).astype(
            real.replace("f", "float")
        )
        tensors.write_raw(folder / f"expected{number}.bin", kept)
        tensors.write_raw(folder / f"limit{number}.bin", limits)
        inexact = int(np.sum(np.isfinite(limit) & (limit > 0)))
        functions.append(checker.function(f"result{number}", count, element))
        yield [
            *(runtime.RUN, "--module=check.vmfb", f"--function=result{number}"),
            f"--input={count}x{element}=@result{number}.bin",
            f"--input={count}x{wide}=@expected{number}.bin",
            f"--input={count}x{real}=@limit{number}.bin",
            f"--input=1x{real}={1 / max(inexact, 1) / expected.rms**2:.6g}",
            *(f"--expected_output={size}x{real}=0" for size in (count, 1)),
            f"--expected_{real}_threshold=1",
        ]
    (folder / "check.mlir").write_text("\n".join(functions), "utf-8")


def _script(commands: Sequence[str], folder: Path) -> str:
    lines = "\n".join(commands)
    (folder / "run.sh").write_text(f"{_START}{lines}\n", "utf-8")
    (folder / "run.sh").chmod(0o755)
    return lines


def write_issue(job: Job, commands: str, text: str, folder: Path) -> None:
    with (folder / _SOURCE).open(encoding="utf-8", errors="replace") as file:
        ir = file.read(_MOST_CHARACTERS)
    fits = len(ir) < _MOST_CHARACTERS and 0 < ir.count("\n") <= _MOST_LINES and "\0" not in ir
    version = job.toolchain.version
    parts = [
        f"### What happened?\n\n{job.label}:\n\n````\n{text.strip()}\n````",
        "### Steps to reproduce",
        *([f"`{_SOURCE}`:\n\n```mlir\n{ir.rstrip()}\n```"] if fits else []),
        f"With the files of the attached folder, `run.sh` does this:\n\n```sh\n{commands}\n```",
        f"### Version\n\n{f'IREE {version}' if version else 'A local build'}",
    ]
    (folder / "issue.md").write_text("\n\n".join(parts) + "\n", "utf-8")
