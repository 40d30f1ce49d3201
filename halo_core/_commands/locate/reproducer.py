"""The script that repeats a located fault, and holds each result against its limits."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import structs

from halo_core import _interpreter
from halo_core._build import tensors
from halo_core._build.recipes import Recipe
from halo_core._commands.locate.isolation import hang_limit
from halo_core._interpreter import Expected
from halo_core._iree import checker, runtime, toolchains, wrappers
from halo_core._judge import interpreting
from halo_core._run.trials import Trial
from halo_core._search.bug_folder import SOURCE, BugFolder
from halo_core._values.errors import Failure, Hang
from halo_core._values.programs import LocalFile
from halo_core._values.tensor_types import TensorType
from halo_core._values.toolchain import Toolchain

_CHECK = (
    "The last commands hold each result against its right values, with a limit for each element.\n"
    "They print errors as shares of those limits, and fail if one is over 1."
)


def write(folder: BugFolder, trial: Trial) -> None:
    """Write the files and the script that repeat a trial, as far as that got.

    Each result is held against the limits that showed its fault, or else the interpreter's.
    """
    if isinstance(trial.error, Hang):
        folder.prefix = ("timeout", f"{trial.leases.cache.supervisor.timeout:g}")
    modules = folder.add_compiles(trial.build, SOURCE)
    if trial.build.program:
        _call(folder, trial, modules)
    if limits := _limits(trial):
        folder.comment(_CHECK)
        for argv in checks(limits, folder.path):
            folder.command(argv)
    folder.write_script()


def write_executable(folder: BugFolder, recipe: Recipe, source: Path, flags: Sequence[str]) -> None:
    """Write the same for one executable of a compile, which fails by itself."""
    files = {**recipe.files, recipe.source: LocalFile(source, "", SOURCE)}
    folder.add_sources(structs.replace(recipe, files=files), Path(), SOURCE)
    folder.command(["iree-compile", SOURCE, *flags, "-o", "repro.bin"])
    folder.write_script()


def try_script(folder: BugFolder, trial: Trial, toolchain: Toolchain | None = None) -> int | None:
    """Return the status of the script with the trial's tools or others, if it can be run here."""
    job, leases = trial.job, trial.leases
    if trial.build.program and (job.place.host or job.place.is_emulated):
        return None

    def link(source: str, target: str) -> None:
        Path(target).symlink_to(Path(source).absolute())

    leases.log.say("trying run.sh")
    supervisor = leases.cache.supervisor
    if isinstance(trial.error, Hang):
        supervisor = supervisor.limited(timeout=hang_limit(trial))
    copy = shutil.copytree(folder.path, leases.scratch() / "copy", copy_function=link)
    path = os.pathsep.join(
        [toolchains.search_path(toolchain or job.toolchain), os.environ.get("PATH", ""), "/"]
    )
    try:
        return supervisor.run(["env", f"PATH={path}", "sh", copy / "run.sh"]).status
    except Failure:  # It hangs, as the job did.
        return 1


def _limits(trial: Trial) -> dict[int, Expected]:
    if evidence := trial.findings.evidence:
        return {number: limits() for number, limits in evidence.items()}
    with contextlib.suppress(*interpreting.NO_RESULT):
        return dict(enumerate(interpreting.interpret(trial.build) if trial.results else []))
    return {}


def _call(folder: BugFolder, trial: Trial, modules: Sequence[str]) -> None:
    """Add the call and, if it overwrote inputs, the commands that show that."""
    program, changed = trial.build.runnable(), trial.overwritten
    if changed:
        text = wrappers.echoing(trial.build.modules[-1].interface, program.function or "", changed)
        folder.write("echo.mlir", f"// Returns inputs as they are after the call.\n{text}\n")
        folder.command(["iree-compile", "echo.mlir", *wrappers.FLAGS, "-o", "echo.vmfb"])
        modules = [*modules, "echo.vmfb"]
    run = runtime.command(
        runtime.RUN, folder.add_data(program, modules), trial.job.place.portable_uri
    )
    results = (f"--output=@result{number}.bin" for number in range(program.result_count))
    folder.command([*run, *(f"--output=@after{n}.bin" for n in changed), *results])
    for number in changed:
        tensors.write_raw(folder.path / f"input{number}.bin", tensors.read(program.inputs[number]))
        folder.command(["cmp", f"input{number}.bin", f"after{number}.bin"])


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
