"""The compiler's phases before code generation, and the flags that look inside a compile."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from halo_core._iree import compiler
from halo_core._iree.flags import runs_a_tool
from halo_core._system.process import Supervisor
from halo_core._values.errors import Failure
from halo_core._values.toolchain import Toolchain

IR = "generic.mlir"
SOURCE = "source"  # What comes before the first phase.
# Those whose IR the interpreter can evaluate, and then the rest that come before code generation.
INTERPRETED = ("input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow")
BEFORE_CODEGEN = (*INTERPRETED, "stream", "executable-sources")
FROM_CODEGEN = ("executable-configurations", "executable-targets", "hal", "vm")
GENERIC = ("--mlir-print-op-generic", "--mlir-print-local-scope")
BRIEF = ("--mlir-elide-elementsattrs-if-larger=8", "--mlir-elide-resource-strings-if-larger=8")
# A dispatch holds no constant that is this large.
WITHOUT_WEIGHTS = (
    "--mlir-elide-elementsattrs-if-larger=4096",
    "--mlir-elide-resource-strings-if-larger=8",
)
LOCATIONS = "--mlir-print-debuginfo"
_RESOURCES = b"\n{-#\n"
SOURCES = "sources"
ONE_EXECUTABLE = "--compile-mode=hal-executable"


def printer_of(toolchain: Toolchain) -> Path:
    """Return where its `iree-opt` would be: a local build may lack one."""
    return toolchain.tool("iree-compile").with_name("iree-opt")


def generic_command(
    phase: str,
    toolchain: Toolchain,
    source: str,
    flags: Sequence[str],
    printing: Sequence[str] = (),
) -> list[str]:
    """Return the command that prints a phase's whole IR in generic form, with no aliases."""
    if phase == SOURCE:
        return [str(printer_of(toolchain)), source, *GENERIC, *printing, "-o", IR]
    tool = str(toolchain.tool("iree-compile"))
    return [tool, source, *flags, *GENERIC, *printing, f"--compile-to={phase}", "-o", IR]


def generic_in(
    supervisor: Supervisor, toolchain: Toolchain, argv: Sequence[str], folder: Path
) -> dict[str, Any]:
    """Run a `generic_command`.

    A tool that the compiler runs, as it does to evaluate constants, would be fed the generic form
    too. So with such a tool the compile prints as usual, and `iree-opt` prints it again.
    """
    printer, usual = printer_of(toolchain), folder / "usual.mlir"
    elided = [word for word in argv if word in (*BRIEF, *WITHOUT_WEIGHTS)]
    has_dumps = any(word.startswith("--mlir-print-ir-") for word in argv)
    if any(map(runs_a_tool, argv)) and printer.exists() and not has_dumps:
        printing = [word for word in argv if word in (*GENERIC, *elided, LOCATIONS)]
        plain = [word for word in argv[:-1] if word not in (*GENERIC, *elided)]
        facts = compiler.invoke_in(supervisor, toolchain, [*plain, usual.name], folder)
        compiler.invoke(supervisor, [str(printer), usual.name, *printing, "-o", IR], folder)
    else:
        facts = compiler.invoke_in(supervisor, toolchain, argv, folder)
    # Resources end a file in either form. `iree-opt` leaves them out of this one, and up to 3.11
    # the compiler prints none, so the source's own stand in.
    text = b"" if elided else (folder / IR).read_bytes()
    if b"dense_resource<" in text and _RESOURCES not in text:
        if printer.exists() and not (usual.exists() and _RESOURCES in usual.read_bytes()):
            compiler.invoke(supervisor, [str(printer), argv[1], "-o", usual.name], folder)
        with (folder / IR).open("ab") as generic:
            generic.writelines(
                usual.read_bytes().partition(_RESOURCES)[1:] if usual.exists() else ()
            )
    usual.unlink(missing_ok=True)
    return facts


def outline(supervisor: Supervisor, toolchain: Toolchain, source: Path) -> str:
    """Return a source in generic form, without its large constants."""
    printer = printer_of(toolchain)
    tool = [printer] if printer.exists() else [toolchain.tool("iree-compile"), "--compile-to=input"]
    done = supervisor.run([*tool, source, *GENERIC, *BRIEF, "-o", out := source.with_name(IR)])
    if done.status:
        raise Failure(f"IREE cannot parse the module.\n{done.stderr}")
    return out.read_text(errors="replace")


def reprinted(
    supervisor: Supervisor, toolchain: Toolchain, source: Path, *, in_place: bool = False
) -> str | None:
    """Return IR in its dialects' own syntax, if there is an `iree-opt` and it takes it.

    With `in_place`, attributes stand where they are used, and have no aliases.
    """
    printer, out = printer_of(toolchain), source.with_name(IR)
    if (
        not printer.exists()
        or supervisor.run([printer, source, *GENERIC[1:] * in_place, "-o", out]).status
    ):
        return None
    return out.read_text().strip() + "\n"


def sources_command(toolchain: Toolchain, source: str, flags: Sequence[str]) -> list[str]:
    """Return the command that writes each executable to a file that compiles by itself."""
    dump = f"--iree-hal-dump-executable-sources-to={SOURCES}"
    tool = str(toolchain.tool("iree-compile"))
    return [tool, source, *flags, dump, "--compile-to=executable-sources", "-o", IR]


def sources_in(
    supervisor: Supervisor, toolchain: Toolchain, argv: Sequence[str], folder: Path
) -> dict[str, Any]:
    """Run a `sources_command`. It may fail on an executable once it has written them all."""
    try:
        compiler.invoke(supervisor, argv, folder)
    except Failure:
        if not (folder / SOURCES).exists():
            raise
    return {}


def executables(folder: Path) -> dict[str, Path]:
    """Return each dispatch that `sources_command` wrote, with its file, in program order."""
    found = [
        (re.findall(r'hal\.executable\.export (?:public )?@"?([^\s"]+)', path.read_text())[0], path)
        for path in (folder / SOURCES).glob("*.mlir")
    ]
    found.sort(key=lambda pair: [*map(int, re.findall(r"dispatch_(\d+)", pair[0]))])
    return dict(found)
