"""Driving `iree-compile`, and reading what it wrote."""

import codecs
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from halo_core._iree import flags as iree_flags
from halo_core._system.files import refuse_cut_files
from halo_core._system.process import Finished, Supervisor
from halo_core._values.errors import Failure, ToolFailure, Unavailable, UsageError
from halo_core._values.programs import LocalFile
from halo_core._values.toolchain import Toolchain

BINARY = "module.vmfb"
PRINTED = "printed.txt"
_MOST_READ = 64 << 20
_STATISTICS = "statistics.json"

_BAD_FLAG = (
    r"(?mi)^iree-compile: (Unknown command line argument|for the -.* option:|Too many positional)"
    r"|error: Unknown (ROCM|HIP|CUDA|Vulkan) target"
    r"|target (backend|device) .* not registered|references unregistered device"
    r"|does not refer to a registered pass|failed to find tool `"
)
_BAD_SPEC = (
    r"(?i)(load|parse|open).*(tuning spec|transform (dialect )?library)|named sequence with name"
)
# How files start that get saved under an MLIR file's name.
_FOREIGN = {
    rb"\s*<(?i:!doctype|html|\?xml)": "a web page; use the link to the raw file",
    rb"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
    rb"PK\x03\x04": "a zip archive or a .vmfb file",
    rb"\x1f\x8b|\xfd7zXZ": "compressed",
    rb"(?!ML\xefR|\xff\xfe|\xfe\xff)(?s:.*)\0": "binary data",
}


def environment() -> dict[str, str]:
    """Return the variables that can change what the compiler writes."""
    return {name: value for name, value in os.environ.items() if name.startswith("IREE_")}


def refuse_foreign(source: LocalFile) -> None:
    """Raise if a source is plainly not MLIR, which is no failure of the compiler's."""
    with source.path.open("rb") as file:
        start = file.read(256)
    for pattern, kind in _FOREIGN.items():
        if re.match(pattern, start):
            raise UsageError(f"{source.name} is not MLIR: it is {kind}.")


def refuse_cut(source: LocalFile, log: str) -> None:
    """Raise if a source that did not compile ends too soon, which is not the compiler's failure."""
    with source.path.open("rb") as file:
        data = file.read(_MOST_READ)
    if data.startswith(b"ML\xefR"):
        is_cut = "error: attempting to parse" in log
    else:
        code = re.sub(rb'//.*|"[^"\\\n]*(?:\\.[^"\\\n]*)*"', b"", data)
        is_cut = len(data) < _MOST_READ and (
            code.count(b"{") > code.count(b"}") or not data.strip()
        )
    if is_cut:
        raise UsageError(f"{source.name} is cut short, or lacks a closing brace.")


def stage(source: Path, target: Path) -> None:
    """Put an input under the name that the compiler is to see, less any byte-order mark."""
    if target.suffix == ".mlir":
        with source.open("rb") as text:
            start = text.read(3)
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UsageError(f"{source} is UTF-16; save it as UTF-8.")
            if start == codecs.BOM_UTF8:
                with target.open("wb") as out:
                    shutil.copyfileobj(text, out)
                return
    target.symlink_to(source.absolute())


def command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    tool = str(toolchain.tool("iree-compile"))
    return [tool, source, *flags, *iree_flags.statistics(_STATISTICS), "-o", BINARY]


def printing_command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    """Return a compile that is run for what it prints. Beside the statistics, that would crash."""
    tool = str(toolchain.tool("iree-compile"))
    logged = ["/bin/sh", "-c", f'exec "$@" 2>{PRINTED}', "sh"]
    return [*logged, *_finding_tools(flags), tool, source, *flags, "-o", os.devnull]


def _finding_tools(argv: Sequence[str]) -> list[str]:
    """The compiler looks for a tool only under the folders of PATH, even one with a whole path."""
    has_tools = any(map(iree_flags.runs_a_tool, argv))
    return ["env", f"PATH={os.environ.get('PATH', os.defpath)}:/"] if has_tools else []


def compile_in(
    supervisor: Supervisor, toolchain: Toolchain, argv: Sequence[str], folder: Path
) -> dict[str, Any]:
    """Run a `command` in `folder`, and describe the module that it leaves there."""
    done = invoke(supervisor, argv, folder)
    binary = folder / BINARY
    if not binary.is_file() or not binary.stat().st_size:
        raise Failure(f"iree-compile reported success but wrote no module.\n{done.stderr}")
    return {
        "seconds": done.seconds,
        "size": binary.stat().st_size,
        **_statistics(folder / _STATISTICS),
    }


def invoke(supervisor: Supervisor, argv: Sequence[str], folder: Path) -> Finished:
    """Run the compiler, and sort its failures from the user's and the machine's."""
    done = supervisor.run(
        [*_finding_tools(argv), *argv], folder, "iree-compile", reads_stdout=False
    )
    log, has_spec = done.stderr.strip(), any(map(iree_flags.names_spec, argv))
    if not folder.exists():
        raise Unavailable("the cache was deleted during the compile.")
    refuse_cut_files(folder)
    if done.status in (126, 127):
        raise Unavailable(f"iree-compile cannot start: {log}")
    if done.status > 0 and re.search(_BAD_FLAG, log):
        cause = re.sub(r"^iree-compile: |\s+Try: .*", "", log, flags=re.M)
        raise UsageError(f"iree-compile refuses a flag: {' '.join(cause.splitlines()[:2])}")
    # With a transform library that does not parse, it prints an error and carries on without it.
    if has_spec and (re.search(_BAD_SPEC, log) if done.status else "error: " in log):
        raise UsageError(f"the tuning spec cannot be used.\n{log}")
    if done.status:
        raise ToolFailure("iree-compile", done.ending, log)
    return done


def _statistics(path: Path) -> dict[str, int]:
    """Return the counts. A module with no tensor work has none: they are absent, and not zero."""
    try:
        execution = json.loads(path.read_bytes())["stream-aggregate"]["execution"]
    except (FileNotFoundError, ValueError):
        return {}
    return {
        "dispatches": execution["dispatch-count"],
        "transient_memory": execution["transient-memory-size"],
    }


def options(supervisor: Supervisor, toolchain: Toolchain) -> list[str]:
    done = supervisor.run([toolchain.tool("iree-compile"), "--help-list-hidden"])
    if done.status:
        raise Unavailable(f"iree-compile --help {done.ending}.\n{done.stderr}")
    return iree_flags.known_options(done.stdout)


def commit(supervisor: Supervisor, toolchain: Toolchain) -> str | None:
    done = supervisor.run([toolchain.tool("iree-compile"), "--version"])
    return (found := re.search(r"@ ([0-9a-f]{7,40})", done.stdout)) and found[1]


def invoke_in(
    supervisor: Supervisor, toolchain: Toolchain, argv: Sequence[str], folder: Path
) -> dict[str, Any]:
    """Run a command whose files are all that is wanted of it."""
    return {"seconds": invoke(supervisor, argv, folder).seconds}
