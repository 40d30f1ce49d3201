"""A module's GPU kernels in their last MLIR, and the host program that launches them."""

from collections.abc import Sequence
from pathlib import Path

from halo_core._iree import phases
from halo_core._values.errors import Unavailable
from halo_core._values.toolchain import Toolchain

_OLDEST = (3, 10)  # The first release whose kernels the simulator can read.
# In the host program's file, these hold the kernels a step past what the simulator reads.
LOWERED = ("llvm.func", "llvm.mlir.global")
_FOLDER, _PREFIX = "kernels", "hal_executable_"
_LAST_PASSES = "iree-convert-to-rocdl,iree-convert-to-nvvm"


def refuse_old(toolchain: Toolchain) -> None:
    version = toolchain.version
    if version and tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise Unavailable(
            f"the simulator reads the kernels of IREE 3.10 and later, and not {version}'s."
        )


def command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    """Return the compile that prints each executable just before it becomes LLVM's IR."""
    printing = [f"--mlir-print-ir-before={_LAST_PASSES}", f"--mlir-print-ir-tree-dir={_FOLDER}"]
    return phases.generic_command("executable-targets", toolchain, source, flags, printing)


def dumps(folder: Path) -> dict[str, list[Path]]:
    """Return the files that `command` printed, by the name of their executable."""
    found: dict[str, list[Path]] = {}
    for path in sorted((folder / _FOLDER).rglob("*.mlir")):
        for part in (part for part in path.relative_to(folder).parts if part.startswith(_PREFIX)):
            found.setdefault(part.removeprefix(_PREFIX), []).append(path)
    return found
