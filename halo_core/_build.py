"""Compiling through the cache: what goes into the compiler's key, and what is kept."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from halo_core import _machine
from halo_core._artifacts import File
from halo_core._errors import Failure, HaloError, UsageError
from halo_core._iree import compiler, dispatches, parameters, runtime, toolchains
from halo_core._iree import flags as iree_flags
from halo_core._materialise import Local, materialise
from halo_core._process import Supervisor
from halo_core._store import Entry, Store, files_under, fingerprint, make_key
from halo_core._toolchain import Toolchain
from halo_core._workshop import Desk, shown

# The compiler's arguments, from a source's name and flags; and what runs them in a folder.
Command = Callable[[Toolchain, str, Sequence[str]], list[str]]
Work = Callable[[Supervisor, Toolchain, Sequence[str], Path], Mapping[str, Any]]


@attrs.frozen
class Recipe:
    """One compile, free of the names and places that its inputs have on this machine."""

    source: str
    flags: Sequence[str]
    files: Mapping[str, Local]  # By the name that the compiler sees, the source included.

    @property
    def content(self) -> object:
        return [self.flags, {name: local.digest for name, local in self.files.items()}]


@attrs.frozen
class Compiled:
    binary: Local
    facts: Mapping[str, Any]


def recipe(desk: Desk, source: Local, flags: Sequence[str], spec: Local | None = None) -> Recipe:
    """The source gets a fixed name, since the compiler embeds it in its output."""
    name = "module.mlirbc" if source.path.suffix.lower() == ".mlirbc" else "module.mlir"
    files = {name: source}

    def add(local: Local) -> str:
        staged = f"file{len(files)}{local.path.suffix}"
        files[staged] = local
        return staged

    def add_path(path: Path) -> str:
        if not path.is_dir():
            return add(materialise(desk, File(path)))
        digest = desk.shop.store.digest
        tree = {str(file.relative_to(path)): digest(file) for file in files_under(path)}
        return add(Local(path.absolute(), fingerprint(tree), str(path)))

    staged_flags = [
        iree_flags.with_absolute_output(flag)
        if iree_flags.writes_files(flag)
        else iree_flags.replace_paths(flag, add_path)
        for flag in flags
    ]
    if spec:
        staged_flags.append(f"{iree_flags.TUNING_SPEC}={add(spec)}")
    return Recipe(name, staged_flags, files)


def toolchain_digest(store: Store, toolchain: Toolchain) -> str:
    """Of the compiler and the runtime together."""
    files = (*toolchains.compiler_files(toolchain), *toolchains.runtime_files(toolchain))
    return fingerprint([store.digest(file) for file in files])


class Builder:
    """One toolchain at one job's desk."""

    def __init__(self, desk: Desk, toolchain: Toolchain) -> None:
        self._desk = desk
        self._supervisor = desk.shop.supervisor
        self._toolchain = toolchain
        files = toolchains.compiler_files(toolchain)
        self.digest = fingerprint([desk.shop.store.digest(file) for file in files])

    def spelled(self, flags: Sequence[str]) -> list[str]:
        """The flags as this compiler takes them. Each change is pointed out."""
        known = self._desk.facts(
            make_key("probe", "compiler options", self.digest),
            lambda _: {"options": compiler.options(self._supervisor, self._toolchain)},
        )["options"]
        spelled = [iree_flags.translate(flag, known) for flag in flags]
        for old, new in zip(flags, spelled, strict=True):
            if new != old:
                change = f"becomes {new}" if new else "is left out"
                self._desk.warn(f"{old} {change}: this compiler has no such flag.")
        return [flag for flag in spelled if flag]

    def compile(self, recipe: Recipe, step: str = "compile") -> Compiled:
        entry = self._ensure(recipe, compiler.command, compiler.compile_in, step)
        binary = Local(entry.folder / compiler.BINARY, entry.digests[compiler.BINARY], "module")
        return Compiled(binary, entry.facts)

    def split(self, recipe: Recipe) -> Entry:
        """The module's dispatches: the IR of each, a benchmark of each, and where it is used."""
        return self._ensure(recipe, dispatches.split_command, dispatches.split_in, None)

    def resources(self, recipe: Recipe) -> Mapping[str, Mapping[str, int]]:
        """For each AMD kernel, its registers, spills and shared memory."""
        return self._ensure(
            recipe, dispatches.assembly_command, dispatches.resources_in, None
        ).facts

    def _ensure(self, recipe: Recipe, command: Command, work: Work, step: str | None) -> Entry:
        desk, flags = self._desk, self.spelled(recipe.flags)
        argv = command(self._toolchain, recipe.source, flags)
        key = make_key(
            "compile",
            self.digest,
            attrs.evolve(recipe, flags=argv[1:]).content,
            self._host() if any(map(iree_flags.targets_host, flags)) else None,
            compiler.environment(),
            uuid.uuid4().hex if any(map(iree_flags.writes_files, flags)) else None,
        )

        def build(folder: Path) -> Mapping[str, Any]:
            desk.say("compiling")
            for name, local in recipe.files.items():
                compiler.stage(local.path, folder / name)
            try:
                facts = work(self._supervisor, self._toolchain, argv, folder)
            except HaloError as error:
                raise _with_own_names(error, recipe) from None
            for name, local in recipe.files.items():
                (folder / name).unlink()
                if local.path.is_file() and desk.shop.store.digest(local.path) != local.digest:
                    raise UsageError(f"{local.name} changed while it was being compiled.")
            return facts

        return desk.ensure(key, build, step, argv=shown(argv))

    def warn_if_spec_is_idle(self, tuned: Recipe, result: Compiled) -> None:
        """The compiler is silent about a spec that matches nothing, but writes the same bytes."""
        specs = {flag.partition("=")[2] for flag in tuned.flags if iree_flags.names_spec(flag)}
        if not specs:
            return
        plain = Recipe(
            tuned.source,
            [flag for flag in tuned.flags if not iree_flags.names_spec(flag)],
            {name: local for name, local in tuned.files.items() if name not in specs},
        )
        try:
            untuned = self.compile(plain, "compile without spec")
        except Failure:
            return  # The spec is what makes it compile.
        if untuned.binary.digest == result.binary.digest:
            self._desk.warn("the tuning spec matched nothing: the binary is the same without it.")

    def check_weights(self, sources: Sequence[Local], files: Mapping[str, Sequence[Local]]) -> None:
        """Refuse weights that do not fit what the modules declare."""
        supervisor, toolchain = self._supervisor, self._toolchain

        def check(folder: Path) -> None:
            wanted: list[Any] = []
            for index, source in enumerate(sources):
                staged = folder / f"{index}{source.path.suffix}"
                compiler.stage(source.path, staged)
                wanted += parameters.declared(compiler.plain_text(supervisor, toolchain, staged))
                staged.unlink()
            held = {
                scope: [
                    (f.name, parameters.held(supervisor, toolchain, f.path, f.name)) for f in fs
                ]
                for scope, fs in files.items()
            }
            parameters.check(wanted, held)

        weights = {scope: [(f.digest, f.path.suffix) for f in fs] for scope, fs in files.items()}
        if weights:
            self._desk.facts(make_key("probe", [s.digest for s in sources], weights), check)

    def runtime_options(self, tool: str) -> Sequence[str]:
        options: Sequence[str] = self._desk.facts(
            make_key("probe", "options", self._desk.shop.store.digest(self._toolchain.tool(tool))),
            lambda _: {"options": runtime.options(self._supervisor, self._toolchain, tool)},
        )["options"]
        return options

    def runtime_flags(self, flags: Sequence[str], tool: str) -> list[str]:
        """Flags for a runtime tool, once it is sure that the tool knows them."""
        expanded = list(iree_flags.expand(flags))
        if expanded:
            runtime.check_flags(expanded, self.runtime_options(tool), tool)
        return expanded

    def _host(self) -> object:
        return self._desk.facts(
            make_key("probe", "host", self.digest, _machine.cpu_identity()),
            lambda folder: {
                "host": compiler.resolve_host(self._supervisor, self._toolchain, folder)
            },
        )["host"]


def _with_own_names(error: HaloError, recipe: Recipe) -> HaloError:
    """Diagnostics point at the user's files, not at the names that the compiler saw."""
    text = str(error)
    for name, local in recipe.files.items():
        text = text.replace(f"{name}:", f"{local.name}:")
    return type(error)(text)
