"""A compile's recipe: its flags, and its files by content."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from halo_core._build.files import fetch
from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint
from halo_core._iree import (
    compiler,
)
from halo_core._iree import flags as iree_flags
from halo_core._system.files import files_under
from halo_core._values.artifacts import File
from halo_core._values.programs import LocalFile


class Recipe(Struct, frozen=True):
    """One compile, free of the names and places that its inputs have on this machine."""

    source: str
    flags: Sequence[str]
    files: Mapping[str, LocalFile]  # By the name that the compiler sees, the source included.
    tools: Sequence[str] = ()  # The digests of what the flags have the compiler run.
    printing: Sequence[str] = ()  # Flags that ask for IR dumps and the like, and change no module.

    @property
    def is_compiled(self) -> bool:
        """Whether its source is a `.vmfb` file, which leaves nothing to do."""
        return self.source == compiler.BINARY

    @property
    def specs(self) -> dict[str, LocalFile]:
        values = (flag.partition("=")[2] for flag in self.flags if iree_flags.names_spec(flag))
        named = {value.partition("@")[0] for value in values}
        return {name: file for name, file in self.files.items() if name in named}

    @property
    def untuned(self) -> "Recipe":
        """The compile with no tuning spec, which is the same until code generation."""
        if not (specs := self.specs):
            return self
        flags = [flag for flag in self.flags if not iree_flags.names_spec(flag)]
        files = {name: file for name, file in self.files.items() if name not in specs}
        return structs.replace(self, flags=flags, files=files)

    @property
    def content(self) -> object:
        digests = {name: local.digest for name, local in self.files.items()}
        return [self.flags, digests, *self.tools]


def recipe(
    leases: Leases, source: LocalFile, flags: Sequence[str], spec: LocalFile | None = None
) -> Recipe:
    """Return one compile. Its source gets a fixed name, which the compiler embeds in its output."""
    if source.path.suffix.lower() == ".vmfb":
        return Recipe(compiler.BINARY, (), {compiler.BINARY: source})
    name = "module.mlirbc" if source.path.suffix.lower() == ".mlirbc" else "module.mlir"
    files, tools = {name: source}, []

    def add(local: LocalFile) -> str:
        staged = f"file{len(files)}{local.path.suffix}"
        files[staged] = local
        return staged

    def add_path(path: Path) -> str:
        if not path.is_dir():
            return add(fetch(leases, File(path)))
        digest = leases.cache.store.digest
        tree = {str(file.relative_to(path)): digest(file) for file in files_under(path)}
        return add(LocalFile(path.absolute(), fingerprint(tree), str(path)))

    def add_tool(path: Path) -> str:
        tools.append(leases.cache.store.digest(path))
        return str(path.absolute())

    def staged(flag: str) -> str:
        if iree_flags.writes_files(flag):
            return iree_flags.with_absolute_output(flag)
        if tool := iree_flags.tool_on_path(flag):
            add_tool(tool)
        return iree_flags.replace_paths(
            flag, add_tool if iree_flags.runs_a_tool(flag) else add_path
        )

    staged_flags = [staged(flag) for flag in flags if not iree_flags.prints(flag)]
    if spec:
        staged_flags.append(f"{iree_flags.TUNING_SPEC}={add(spec)}")
    return Recipe(
        name, staged_flags, files, tools, [*map(staged, filter(iree_flags.prints, flags))]
    )
