"""A folder of files, and a script of plain IREE commands, that repeats a job without halo."""

import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from halo_core import _judge, _locks
from halo_core._build import Recipe
from halo_core._errors import Failure
from halo_core._iree import compiler, runtime
from halo_core._materialise import Local
from halo_core._plan import Job
from halo_core._tensors import Raw
from halo_core._types import default_atol
from halo_core._workload import Workload
from halo_core._workshop import Desk, Workshop, shown


def write(job: Job, shop: Workshop, folder: Path) -> Path:
    """If the compiler fails, the script ends with the command that fails."""
    with Desk(shop, job.label) as desk, _locks.machine(shop.supervisor.check, alone=False):
        workload = Workload(job, desk)
        workload.check_runtime_flags()
        workload.fetch_sources()
        workload.fetch_data()
        try:
            workload.compile()
        except Failure:
            calls = False
        else:
            if calls := job.case.last_stage != "compile":
                workload.function()
        folder.mkdir(parents=True, exist_ok=True)
        version = f"IREE {job.toolchain.version}" if job.toolchain.version else "a local build"
        lines = ["#!/bin/sh", _comment(f"{job.label}, as it was with {version}.")]
        lines += ["# IREE's tools are taken from PATH.", "set -eu", 'cd "$(dirname "$0")"']
        modules = []
        for number, recipe in enumerate(workload.recipes):
            place = "." if len(workload.recipes) == 1 else f"module{number}"
            _copy_sources(recipe, folder / place)
            argv = compiler.command(
                job.toolchain, recipe.source, workload.builder.spelled(recipe.flags)
            )
            lines.append(_command(argv) if place == "." else f"(cd {place} && {_command(argv)})")
            modules.append(str(Path(place, compiler.BINARY)))
        if calls:
            lines += _calls(job, workload, modules, folder)
    script = folder / "run.sh"
    script.write_text("\n".join(lines) + "\n", encoding="utf-8")
    script.chmod(0o755)
    return script


def _comment(text: str) -> str:
    return "# " + " ".join(text.splitlines())


def _command(argv: Sequence[str]) -> str:
    return "\n" + " \\\n  ".join(map(shlex.quote, shown(argv)))


def _copy_sources(recipe: Recipe, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, local in recipe.files.items():
        compiler.stage(local.path, folder / name)
        if (folder / name).is_symlink():
            (folder / name).unlink()
            (shutil.copytree if local.path.is_dir() else shutil.copyfile)(local.path, folder / name)


def _calls(job: Job, workload: Workload, modules: Sequence[str], folder: Path) -> Iterator[str]:
    def copy(local: Local, name: str) -> str:
        shutil.copyfile(local.path, folder / name)
        return name

    def value(raw: Raw, name: str) -> str:
        if raw.index:
            copy(raw.index, f"{name}-positions-i64.bin")
        return raw.argument(copy(raw.data, f"{name}.bin") if raw.data else None)

    function, results = workload.function()
    files = [(scope, file) for scope, files in workload.weights.items() for file in files]
    call = runtime.Call(
        job.place.device.driver,
        modules,
        function,
        [(scope, copy(f, f"weights{n}{f.path.suffix}")) for n, (scope, f) in enumerate(files)],
        [value(raw, f"input{number}") for number, raw in enumerate(workload.inputs)],
        workload.run_flags,
    )
    run = [runtime.RUN, *call.arguments()]
    yield _command([*run, *(f"--output=@result{number}.bin" for number in range(results))])
    expected = [
        value(raw, f"expected{n}") if raw else None for n, raw in enumerate(workload.expected)
    ]
    for number, raw in enumerate(workload.expected):
        if raw is None:
            continue
        checks = _judge.checks_for(job.case, number)
        yield "\n" + _comment(f"halo holds result {number} against {expected[number]}")
        yield _comment(f"with {json.dumps(checks, default=str)}.")
        if "allclose" not in checks or raw.index or raw.type is None:
            yield "# iree-run-module cannot make that comparison."
            continue
        limits = {"atol": default_atol(raw.type.element), "rtol": 0, **checks["allclose"]}
        only = [expected[n] if n == number else None for n in range(results)]
        known = workload.builder.runtime_options(runtime.RUN)
        yield "# iree-run-module's own comparison is close to that, but not the same."
        yield _command(
            [*run, *runtime.expectation_flags(only, limits["atol"], limits["rtol"], known)]
        )
    yield _command([runtime.BENCHMARK, *call.arguments(), *workload.benchmark_flags])
