"""A folder of files, and a script of plain IREE commands, that repeats a job without halo."""

import json
import shlex
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np
from msgspec import structs

from halo_core._build import tensors
from halo_core._build.compiling import Recipe
from halo_core._build.programs import Build
from halo_core._cache.leases import Cache, Leases
from halo_core._iree import compiler, runtime
from halo_core._judge import policy, references
from halo_core._judge.checks import checks_for
from halo_core._plan.registry import Registry
from halo_core._run.judging import build_with_inputs
from halo_core._run.runner import runner_for
from halo_core._system import locks
from halo_core._system.progress import shown
from halo_core._values.artifacts import File
from halo_core._values.errors import Failure
from halo_core._values.jobs import Job
from halo_core._values.programs import LocalFile, RawValue
from halo_core._values.tensor_types import ELEMENTS, TensorType, default_atol


def write(job: Job, cache: Cache, folder: Path) -> Path:
    """Write the folder, and return its script. That ends with the compile, if the compile fails."""
    with Leases(cache, job.label) as leases, locks.machine(cache.supervisor.check, alone=False):
        built = build_with_inputs(job, "check", policy.QUICK, leases)
        if built.error and not isinstance(built.error, Failure):
            raise built.error
        tool, workload = built.whole()
        folder.mkdir(parents=True, exist_ok=True)
        version = f"IREE {job.toolchain.version}" if job.toolchain.version else "a local build"
        lines = ["#!/bin/sh", _comment(f"{job.label}, as it was with {version}.")]
        lines += ["# IREE's tools are taken from PATH.", "set -eu", 'cd "$(dirname "$0")"']
        modules = []
        for number, recipe in enumerate(workload.recipes):
            place = "." if len(workload.recipes) == 1 else f"module{number}"
            copy_sources(recipe, folder / place)
            argv = compiler.command(job.toolchain, recipe.source, tool.spelled(recipe.flags))
            lines.append(_command(argv) if place == "." else f"(cd {place} && {_command(argv)})")
            modules.append(str(Path(place, compiler.BINARY)))
        if built.program:
            lines += _calls(job, built, modules, folder, _result_types(built))
    script = folder / "run.sh"
    script.write_text("\n".join(lines) + "\n", encoding="utf-8")
    script.chmod(0o755)
    return script


def with_reference(job: Job, leases: Leases, registry: Registry) -> Job:
    """Return a job with the results of a plugin's reference as its expected outputs.

    They are for a script, which has one limit for a whole result. They last as long as `leases`.
    """
    if not (reference := registry.references.get(job.reference or "")):
        return job
    with runner_for(job.place, leases).sharing():
        if not (built := build_with_inputs(job, "check", policy.QUICK, leases)).program:
            return job
        values = references.from_plugin(reference, job, built, leases)
    folder, expected, checks = leases.scratch(), [], []
    for number, value in enumerate(values):
        np.save(path := folder / f"{number}.npy", value)
        type = TensorType.of(value)
        largest = 0 if type.is_integer else float(abs(value[np.isfinite(value)]).max(initial=0))
        expected.append(File(path))
        checks.append({"allclose": {"atol": max(default_atol(type.element), 1e-3 * largest)}})
    case = attrs.evolve(job.case, expected=expected, checks=job.case.checks or checks)
    return attrs.evolve(job, case=case, reference=None)


def _comment(text: str) -> str:
    return "# " + " ".join(text.splitlines())


def _command(argv: Sequence[str]) -> str:
    return "\n" + " \\\n  ".join(map(shlex.quote, shown(argv)))


def copy_sources(recipe: Recipe, folder: Path) -> None:
    """Copy a compile's files, under the names that its flags give them."""
    folder.mkdir(exist_ok=True)
    for name, local in recipe.files.items():
        compiler.stage(local.path, folder / name)
        if (folder / name).is_symlink():
            (folder / name).unlink()
            (shutil.copytree if local.path.is_dir() else shutil.copyfile)(local.path, folder / name)


def _result_types(built: Build) -> list[str | None]:
    declared = built.declared_results() if built.whole()[1].expected else []
    return [one.element if one and one.element in ELEMENTS else None for one in declared]


def _calls(
    job: Job, built: Build, modules: Sequence[str], folder: Path, elements: Sequence[str | None]
) -> Iterator[str]:
    def named(name: str) -> LocalFile:
        return LocalFile(Path(name), "", name)

    def copy(local: LocalFile, name: str) -> LocalFile:
        shutil.copyfile(local.path, folder / name)
        return named(name)

    def value(raw: RawValue, name: str, element: str | None = None) -> RawValue:
        if raw.index:
            copy(raw.index, f"{name}-positions-i64.bin")
        elif raw.type and not raw.type.shape and not element and name.startswith("expected"):
            # iree-run-module reads a scalar result's expected value from no file.
            return RawValue(raw.type, literal=f"{raw.type}={tensors.read(raw).item()}")
        elif raw.type and element and element != raw.type.element and not raw.type.is_integer:
            # iree-run-module compares only tensors of one type, and halo's may be wider.
            type = raw.type._replace(element=element)
            tensors.write_raw(folder / f"{name}.bin", tensors.read(raw).astype(type.dtype))
            return RawValue(type, named(f"{name}.bin"))
        return structs.replace(raw, data=raw.data and copy(raw.data, f"{name}.bin"))

    (tool, workload), program, driver = built.whole(), built.runnable(), job.place.portable_uri
    weights = enumerate(program.parameters)
    program = structs.replace(
        program,
        modules=tuple(map(named, modules)),
        parameters=tuple((s, copy(f, f"weights{n}{f.path.suffix}")) for n, (s, f) in weights),
        inputs=tuple(value(raw, f"input{n}") for n, raw in enumerate(program.inputs)),
    )
    run, results = runtime.command(runtime.RUN, program, driver), program.result_count
    if program.logs_assertions:
        yield "\n# iree-run-module skips assertions. This tool comes with a build from source."
        flags = [flag for flag in run[1:] if not flag.startswith(("--function=", "--input="))]
        yield _command(["iree-check-module", *flags])
        return
    yield _command([*run, *(f"--output=@result{number}.bin" for number in range(results))])
    types = dict(enumerate(elements))
    values = [r and value(r, f"expected{n}", types.get(n)) for n, r in enumerate(workload.expected)]
    expected = [runtime.argument(raw) if raw else None for raw in values]
    for number, raw in enumerate(values):
        if raw is None:
            continue
        checks = checks_for(job.case, number)
        yield "\n" + _comment(f"halo holds result {number} against {expected[number]}")
        yield _comment(f"with {json.dumps(checks, default=str)}.")
        if checks.keys() & {"exact", "rounding"}:
            checks = {"allclose": {"atol": 0} if "exact" in checks else {}}
        if "allclose" not in checks or raw.index or raw.type is None:
            yield "# iree-run-module cannot make that comparison."
            continue
        limits = {"atol": default_atol(raw.type.element), "rtol": 0, **checks["allclose"]}
        only = [expected[n] if n == number else None for n in range(results)]
        known = tool.runtime_options(runtime.RUN)
        yield "# iree-run-module's own comparison is close to that, but not the same."
        yield _command(
            [*run, *runtime.expectation_flags(only, limits["atol"], limits["rtol"], known)]
        )
    yield _command([*runtime.command(runtime.BENCHMARK, program, driver), *program.benchmark_flags])
