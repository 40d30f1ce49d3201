"""A folder of files, and a script of plain IREE commands, that repeats a job without halo."""

import json
from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np

from halo_core._build import tensors
from halo_core._build.programs import Build
from halo_core._cache.leases import Cache, Leases
from halo_core._iree import runtime
from halo_core._judge import policy, references
from halo_core._judge.checks import checks_for
from halo_core._plan.registry import Registry
from halo_core._run.judging import build_with_inputs
from halo_core._run.runner import runner_for
from halo_core._search.bug_folder import BugFolder, toolchain_name
from halo_core._system import locks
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
        bug = BugFolder(folder)
        bug.comment(" ".join(f"{job.label}, as it was with {toolchain_name(job)}.".splitlines()))
        modules = bug.add_compiles(built)
        if built.program:
            _calls(bug, job, built, modules)
    return bug.write_script()


def with_reference(job: Job, leases: Leases, registry: Registry) -> Job:
    """Return a job with the results of a plugin's reference as its expected outputs.

    They are for a script, which has one limit for a whole result. They last as long as `leases`.
    """
    if not (reference := registry.references.get(job.reference or "")):
        return job
    with runner_for(job.place, leases).sharing():
        if not (built := build_with_inputs(job, "check", policy.QUICK, leases)).program:
            return job
        values = references.from_plugin(reference, job, built)
    folder, expected, checks = leases.scratch(), [], []
    for number, value in enumerate(values):
        np.save(path := folder / f"{number}.npy", value)
        type = TensorType.of(value)
        largest = 0 if type.is_integer else float(abs(value[np.isfinite(value)]).max(initial=0))
        expected.append(File(path))
        checks.append({"allclose": {"atol": max(default_atol(type.element), 1e-3 * largest)}})
    case = attrs.evolve(job.case, expected=expected, checks=job.case.checks or checks)
    return attrs.evolve(job, case=case, reference=None)


def _result_types(built: Build) -> list[str | None]:
    declared = built.declared_results() if built.whole()[1].expected else []
    return [one.element if one and one.element in ELEMENTS else None for one in declared]


def _expected(folder: BugFolder, raw: RawValue, name: str, element: str | None) -> RawValue:
    """Copy an expected output, in the form that `iree-run-module` can compare."""
    if raw.index:
        folder.copy(raw.index, f"{name}-positions-i64.bin")
    elif raw.type and not raw.type.shape and not element:
        # It reads a scalar result's expected value from no file.
        return RawValue(raw.type, literal=f"{raw.type}={tensors.read(raw).item()}")
    elif raw.type and element and element != raw.type.element and not raw.type.is_integer:
        # It compares only tensors of one type, and halo's may be wider.
        type = raw.type._replace(element=element)
        tensors.write_raw(folder.path / f"{name}.bin", tensors.read(raw).astype(type.dtype))
        return RawValue(type, LocalFile(Path(f"{name}.bin"), "", name))
    return folder.add_value(raw, name)


def _calls(folder: BugFolder, job: Job, built: Build, modules: Sequence[str]) -> None:
    (tool, workload), driver = built.whole(), job.place.portable_uri
    program = folder.add_data(built.runnable(), modules)
    run, results = runtime.command(runtime.RUN, program, driver), program.result_count
    if program.logs_assertions:
        folder.comment(
            "iree-run-module skips assertions. This tool comes with a build from source."
        )
        flags = [flag for flag in run[1:] if not flag.startswith(("--function=", "--input="))]
        return folder.command(["iree-check-module", *flags])
    folder.command([*run, *(f"--output=@result{number}.bin" for number in range(results))])
    types = dict(enumerate(_result_types(built)))
    for number, given in enumerate(workload.expected):
        if given is None:
            continue
        raw = _expected(folder, given, f"expected{number}", types.get(number))
        checks, value = checks_for(job.case, number), runtime.argument(raw)
        folder.comment(
            f"halo holds result {number} against {value}\nwith {json.dumps(checks, default=str)}."
        )
        if checks.keys() & {"exact", "rounding"}:
            checks = {"allclose": {"atol": 0} if "exact" in checks else {}}
        if "allclose" not in checks or raw.index or raw.type is None:
            folder.line("# iree-run-module cannot make that comparison.")
            continue
        limits = {"atol": default_atol(raw.type.element), "rtol": 0, **checks["allclose"]}
        only = [value if n == number else None for n in range(results)]
        known = tool.runtime_options(runtime.RUN)
        folder.line("# iree-run-module's own comparison is close to that, but not the same.")
        folder.command(
            [*run, *runtime.expectation_flags(only, limits["atol"], limits["rtol"], known)]
        )
    timed = runtime.command(runtime.BENCHMARK, program, driver)
    return folder.command([*timed, *program.benchmark_flags])
