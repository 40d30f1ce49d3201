"""A job's results: reading what the runtime wrote, and saving it for the user."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from halo_core._build import npy, tensors
from halo_core._build.programs import Build
from halo_core._iree.runtime import Ran
from halo_core._iree.signatures import Declared
from halo_core._judge.checks import Array
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.tensor_types import ELEMENTS, PACKED, TensorType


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
