"""Finding IREE's binaries, without importing IREE."""

import importlib.util
import os
import re
from pathlib import Path

from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.toolchain import Toolchain

COMPILER_PACKAGE = "iree-base-compiler"
LATEST, NIGHTLY = "latest", "nightly"

_COMPILER = "iree/compiler/_mlir_libs"
_RUNTIME = "iree/_runtime_libs"
_BINDINGS = {"compiler": "iree/compiler/ir.py", "runtime": "iree/runtime/__init__.py"}
_TOOLS = ("iree-compile", "iree-run-module", "iree-benchmark-module", "iree-dump-module")


def is_release(text: str) -> bool:
    return re.fullmatch(r"\d+\.\d+(\.\d+)?(rc\d+)?", text) is not None


def is_name(choice: str) -> bool:
    """Tell whether a choice is `latest` or `nightly`. A toolchain's folder keeps such a name."""
    if choice not in (LATEST, NIGHTLY):
        return False
    try:
        at(Path(choice))
    except UsageError:
        return True
    return False


def is_fetched(choice: str) -> bool:
    """Tell whether a choice is one that halo installs, and not a folder."""
    return is_release(choice) or is_name(choice)


def requirements(release: str) -> list[str]:
    """Return what to install for a release.

    A patch of the compiler may have no runtime of its own.
    """
    series = ".".join(release.split(".")[:2])
    runtime = f"=={release}" if "rc" in release else f">={series},<={release}"
    return [f"{COMPILER_PACKAGE}=={release}", f"iree-base-runtime{runtime}"]


def installed() -> Toolchain:
    """Return the toolchain beside halo."""
    spec = importlib.util.find_spec("iree")
    roots = [Path(place).parent for place in (spec and spec.submodule_search_locations) or ()]
    if found := _in_packages(roots):
        return found
    raise Unavailable("IREE is not installed: pip install iree-base-compiler iree-base-runtime")


def at(path: Path) -> Toolchain:
    """Return the toolchain in a venv, a folder of packages, or a build or install folder."""
    path = path.expanduser().absolute()
    if not path.is_dir():
        raise UsageError(
            f"{path} is neither an IREE release, such as 3.14.0 or latest, nor a folder."
        )
    if found := _in_packages([path, *path.glob("lib/python*/site-packages")]):
        return found
    for folder in (path / "tools", path / "bin", path):
        if (folder / "iree-compile").is_file():
            if missing := [tool for tool in _TOOLS if not (folder / tool).is_file()]:
                raise UsageError(f"{folder} lacks {', '.join(missing)}; build that too.")
            return Toolchain(None, folder, folder)
    raise UsageError(f"{path} holds no iree-compile: it is not a venv with IREE or a build folder.")


def _in_packages(roots: list[Path]) -> Toolchain | None:
    compiler = next((root for root in roots if (root / _COMPILER / "iree-compile").exists()), None)
    runtime = next((root for root in roots if (root / _RUNTIME).is_dir()), None)
    if compiler is None or runtime is None:
        return None
    # The wheel's own version: its tools call 3.14.0 "3.14.0rc20261115".
    wheel = next(compiler.glob("iree_base_compiler-*.dist-info"), None)
    version = wheel.stem.partition("-")[2] if wheel else None
    return Toolchain(version, compiler / _COMPILER, runtime / _RUNTIME)


def promoted_from(toolchain: Toolchain) -> str | None:
    """Return the nightly that a release was before it was promoted, if its wheel says."""
    file = toolchain.tool("iree-compile").parents[1] / "version.py"
    found = re.search(r'VERSION = "([\d.]+rc\d+)"', file.read_text() if file.exists() else "")
    return found and found[1]


def search_path(toolchain: Toolchain) -> str:
    """Return the folders that hold its tools, joined as in PATH."""
    return os.pathsep.join(dict.fromkeys(str(toolchain.tool(name).parent) for name in _TOOLS))


def compiler_files(toolchain: Toolchain) -> list[Path]:
    """Return all that decides what the compiler writes: `iree-compile` itself is a stub."""
    stub = toolchain.tool("iree-compile").resolve()
    files = [stub]
    for folder in (stub.parent, stub.parent.parent / "lib", stub.parent.parent / "lib64"):
        for pattern in ("libIREECompiler.*", "iree-lld", "iree_platform_libs/*/*"):
            files += sorted(folder.glob(pattern))
    for searched in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
        files += sorted(Path(searched).glob("libIREECompiler.*"))
    return [file for file in files if file.is_file()]


def runtime_files(toolchain: Toolchain) -> list[Path]:
    """Return all that decides how fast a given module runs."""
    tool = toolchain.tool("iree-benchmark-module").resolve()
    return [tool, *sorted((tool.parent.parent / "lib").glob("libiree*.so*"))]


def bindings(toolchain: Toolchain, part: str) -> Path | None:
    """Return the folder from which Python imports `iree.compiler` or `iree.runtime`, by `part`."""
    tool = toolchain.tool("iree-compile" if part == "compiler" else "iree-run-module")
    in_build = tool.parent.parent / part / "bindings" / "python"
    in_wheel = tool.parents[3 if part == "compiler" else 2] if toolchain.version else in_build
    return next((f for f in (in_wheel, in_build) if (f / _BINDINGS[part]).is_file()), None)
