"""A job's results: reading what the runtime wrote, and checking it as the job's case says."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from halo_core._build import npy, tensors
from halo_core._build.programs import Build
from halo_core._iree.runtime import Ran
from halo_core._iree.signatures import Declared
from halo_core._run import judge
from halo_core._run.judge import Array, Reference
from halo_core._system.folders import data_folder
from halo_core._values.errors import Failure, Unavailable, UsageError
from halo_core._values.jobs import Job
from halo_core._values.records import CheckRow
from halo_core._values.results import Check
from halo_core._values.tensor_types import ELEMENTS, PACKED, TensorType


class Checked(Struct, frozen=True):
    rows: Sequence[CheckRow]
    warnings: Sequence[str]
    pictures: Sequence[str] = ()
    failure: Failure | None = None


def read(ran: Ran, build: Build) -> list[Array]:
    results = []
    for number, written in enumerate(ran.results):
        try:
            if written.type:
                results.append(tensors.read_raw(written.path, written.type))
            else:
                results.append(np.asarray(np.load(written.path, mmap_mode="r")))
        except (ValueError, EOFError):
            declared = dict(enumerate(build.declared_results())).get(number)
            results.append(_read_packed(written.path, number, declared))
    return results


def _read_packed(path: Path, number: int, declared: Declared | None) -> Array:
    """Read a `.npy` file that NumPy refuses: IREE writes packed elements under a byte's name."""
    if declared and declared.element in PACKED and (header := npy.header(path)):
        type = TensorType(header.shape, declared.element)
        if path.stat().st_size == header.start + type.nbytes:
            return tensors.read_raw(path, type, header.start)
    if declared and declared.element not in {*ELEMENTS, *PACKED}:
        raise UsageError(
            f"output {number} is {declared}, and halo cannot read such packed elements. "
            "Extend the result to 8 bits in the function."
        )
    raise Unavailable(f"iree-run-module left {path} cut short.")


def save(results: Sequence[Array], files: Sequence[str]) -> None:
    """Write each result as its `--output` says: to `@FILE`, after `+FILE`, or as text for `-`."""
    if len(files) > len(results):
        raise UsageError(f"--output names {len(files)} results, and there are {len(results)}.")
    for result, file in zip(results, files, strict=False):
        path, type = Path(file[1:]).expanduser(), TensorType.of(result)
        if file == "-":
            print(f"{type}={np.array2string(result, threshold=1024)}", file=sys.stderr)
        if file in ("", "-"):
            continue
        if path.suffix == ".npy" and not type.fits_npy:
            raise UsageError(f"a .npy file cannot hold {type}; save it as {path.stem}.bin.")
        try:
            with path.open("ab" if file.startswith("+") else "wb") as out:
                if path.suffix == ".npy":
                    np.save(out, result)
                else:
                    out.write(result.tobytes())
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}.") from None


def check(
    job: Job, goal: str, build: Build, results: Sequence[Array], known: Mapping[str, Check]
) -> Checked:
    """Hold a job's results against its references, and draw the images that fail."""
    if build.runnable().logs_assertions:
        return _with_assertions(job, goal, build, results, known)
    if build.runnable().is_dispatch_benchmark and goal == "measure":
        return Checked([], [])  # It has no results, and no one expects any.
    return _compared(job, goal, build, results, known)


def _with_assertions(
    job: Job, goal: str, build: Build, results: Sequence[Array], known: Mapping[str, Check]
) -> Checked:
    from halo_core._run import assertions

    verdict = assertions.judge(results[-1])
    rest = _compared(job, goal, build, results[:-1], known) if results[:-1] else Checked([], [])
    if not verdict.rows and not results[:-1]:
        raise UsageError("the call reached no assertion and has no results, so nothing is checked.")
    lines = [line for found in verdict.failures.values() for line in found]
    lines += [str(rest.failure)] if rest.failure else []
    failure = Failure("\n".join(lines)) if lines else None
    return structs.replace(rest, rows=[*verdict.rows, *rest.rows], failure=failure)


def _compared(
    job: Job, goal: str, build: Build, results: Sequence[Array], known: Mapping[str, Check]
) -> Checked:
    case, (_, workload) = job.case, build.whole()
    references = [judge.read_reference(value) if value else None for value in workload.expected]
    if wrong := _wrong_shape(build, results, references):
        return wrong
    verdict = judge.judge(case, results, references, known)
    # Inputs that are only shapes say that the time is wanted, whatever comes of their zeros.
    is_made_up = goal == "measure" and any(v.type and not v.data for v in workload.inputs)
    warnings, pictures, lines = list(verdict.warnings), [], []
    for number, found in verdict.failures.items():
        reference = references[number] if references else None
        if reference is None and (is_made_up or not case.finite):
            warnings += found
            continue
        lines += found
        if reference and number in case.images:
            try:
                pictures.append(_picture(job, number, results[number], reference))
            except OSError as error:
                warnings.append(f"cannot save a picture of output {number}: {error}.")
    lines += [f"Expected, actual and difference: {path}" for path in pictures]
    return Checked(verdict.rows, warnings, pictures, Failure("\n".join(lines)) if lines else None)


def _wrong_shape(
    build: Build, results: Sequence[Array], references: Sequence[Reference | None]
) -> Checked | None:
    """Return the failure of a result whose shape the compiler got wrong.

    A reference that the function could never return is the user's error, for the judge to raise.
    """
    for number, (result, reference) in enumerate(zip(results, references, strict=False)):
        if reference and reference.shape != result.shape:
            declared = dict(enumerate(build.declared_results())).get(number)
            if declared and (declared.admits(reference.shape) or not declared.admits(result.shape)):
                ours, theirs = ("x".join(map(str, s)) for s in (result.shape, reference.shape))
                text = f"output {number} has the shape {ours}, expected {theirs}."
                row = CheckRow(output=number, name="shape", error=1, limit=0, passed=False)
                return Checked([row], [], failure=Failure(f"{text} It is declared {declared}."))
    return None


def _picture(job: Job, number: int, result: Array, reference: Reference) -> str:
    from halo_core._run import pictures

    path = data_folder() / "pictures" / f"{job.file_name}-{number}.png"
    pictures.save(path, result, reference)
    return str(path)
