"""A program with content-addressed paths, as another machine stores it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs
from msgspec import structs

from halo_core._build.fingerprint import with_paths
from halo_core._cache.store import Store, fingerprint
from halo_core._iree import runtime, runtimes, toolchains
from halo_core._values.programs import LocalFile, Program
from halo_core._values.toolchain import Toolchain

Files = Mapping[Path, LocalFile]  # By their paths there, which are relative.


@attrs.frozen
class Shipped:
    program: Program
    files: Files
    tools: Files

    @property
    def key(self) -> str:
        """A digest of the tools, the files and the call. The warm-up is the sampler's to choose."""
        program = self.program
        timing = [flag for flag in program.benchmark_flags if not flag.startswith(runtime.WARM_UP)]
        return fingerprint(runtime.command(runtime.RUN, program, ""), timing)[:16]


def tools(toolchain: Toolchain, store: Store) -> tuple[Toolchain, Files]:
    """Return a toolchain as it is there, and the files of its runtime."""
    own = {f"bin/{name}": toolchain.tool(name) for name in runtimes.TOOLS}
    own |= {f"lib/{path.name}": path for path in toolchains.runtime_files(toolchain)[1:]}
    digests = {name: store.digest(path) for name, path in own.items()}
    home = Path("runtime", fingerprint(digests)[:16])
    files = {home / name: LocalFile(path, digests[name], name) for name, path in own.items()}
    return Toolchain(toolchain.version, home / "bin", home / "bin"), files


def ship(program: Program, store: Store) -> Shipped:
    """Return the program as it is there. The files that its flags name go with it."""
    files: dict[Path, LocalFile] = {}

    def moved(file: LocalFile) -> LocalFile:
        suffix = re.sub(r"[^\w.]", "", file.path.suffix, flags=re.A)  # IREE goes by it.
        files[path := Path("files", file.digest + suffix)] = file
        return structs.replace(file, path=path)

    def named(path: Path) -> str:
        if path.is_dir():  # Such as where a driver's library lies, there as here.
            return str(path)
        return str(moved(LocalFile(path, store.digest(path), str(path))).path)

    def flags(given: Sequence[str]) -> tuple[str, ...]:
        return tuple(with_paths(given, named))

    toolchain, own = tools(program.toolchain, store)
    there = structs.replace(
        program,
        toolchain=toolchain,
        modules=tuple(map(moved, program.modules)),
        parameters=tuple((scope, moved(file)) for scope, file in program.parameters),
        inputs=tuple(structs.replace(v, data=v.data and moved(v.data)) for v in program.inputs),
        run_flags=flags(program.run_flags),
        benchmark_flags=flags(program.benchmark_flags),
    )
    return Shipped(there, files, own)
