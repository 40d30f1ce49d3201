"""Compiling through the cache: what goes into the compiler's key, and what is kept."""

import functools
import json
import operator
import os
import shutil
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, convert, structs

from halo_core._build.files import local_in
from halo_core._build.recipes import Recipe
from halo_core._cache.leases import Leases, core_digest
from halo_core._cache.store import Entry, Store, fingerprint, make_key
from halo_core._iree import (
    compiler,
    cpus,
    modules,
    parameters,
    phases,
    runtime,
    signatures,
    toolchains,
)
from halo_core._iree import flags as iree_flags
from halo_core._system import machine
from halo_core._system.process import Supervisor
from halo_core._system.progress import shown
from halo_core._values.errors import Failure, HaloError, ToolFailure, Unavailable, UsageError
from halo_core._values.programs import LocalFile
from halo_core._values.records import to_dict
from halo_core._values.toolchain import Toolchain

if TYPE_CHECKING:
    from halo_core import _ir
    from halo_core._ir import Op
    from halo_core._iree import configs, specs

# The compiler's arguments, from a source's name and flags; and what runs them in a folder.
MakeArgv = Callable[[Toolchain, str, Sequence[str]], list[str]]
Work = Callable[[Supervisor, Toolchain, Sequence[str], Path], Mapping[str, Any]]

# What these leave has the compiler's format, and so can be shared with any other halo.
# Machines with other releases of halo share caches, so this changes with the entries' form.
ENTRY_FORMAT = 2
_COMPILERS_OWN = (compiler.compile_in, compiler.invoke_in, phases.generic_in)
_PRINTING = threading.Lock()


class Compiled(Struct, frozen=True):
    binary: LocalFile
    seconds: float
    size: int
    interface: modules.Interface
    # None where the compiler did not count them.
    dispatches: int | None
    transient_memory: int | None


def outline(leases: Leases, toolchain: Toolchain, source: LocalFile) -> "Op":
    """Return a source as it is written, without its large constants."""
    from halo_core import _ir

    compiler.stage(source.path, staged := leases.scratch() / f"module{source.path.suffix}")
    return _ir.parse(phases.outline(leases.cache.supervisor, toolchain, staged)).op


def toolchain_digest(store: Store, toolchain: Toolchain) -> str:
    """Return one digest of the compiler and the runtime together."""
    files = (*toolchains.compiler_files(toolchain), *toolchains.runtime_files(toolchain))
    return fingerprint([store.digest(file) for file in files])


class Compiler:
    """Runs one toolchain's compiler through the cache. The leases keep what it makes."""

    def __init__(
        self,
        leases: Leases,
        toolchain: Toolchain,
        *,
        keeps_failures: bool = False,
        simulates: bool = False,
    ) -> None:
        """With `keeps_failures`, a compile that has failed is not tried again."""
        self._leases = leases
        self._keeps_failures, self._simulates = keeps_failures, simulates
        self._supervisor = leases.cache.supervisor
        self._toolchain = toolchain
        files = toolchains.compiler_files(toolchain)
        self.digest = fingerprint([leases.cache.store.digest(file) for file in files])

    def spelled(self, flags: Sequence[str]) -> list[str]:
        """Return the flags as this compiler takes them, with a warning for each change."""
        known = self._options()
        spelled = [iree_flags.translate(flag, known) for flag in flags]
        for old, new in zip(flags, spelled, strict=True):
            if new != old:
                change = f"becomes {new}" if new else "is left out"
                self._leases.log.warn(f"{old} {change}: this compiler has no such flag.")
        return [flag for flag in spelled if flag]

    def _options(self) -> Sequence[str]:
        known: Sequence[str] = self._leases.facts(
            ["compiler options", self.digest],
            lambda _: {"options": compiler.options(self._supervisor, self._toolchain)},
        )["options"]
        return known

    def compile(self, recipe: Recipe, step: str | None = "compile") -> Compiled:
        if recipe.is_compiled:
            return self._given(recipe.files[recipe.source])
        entry = self.ensure(recipe, compiler.command, compiler.compile_in, step)
        binary = LocalFile(entry.folder / compiler.BINARY, entry.digests[compiler.BINARY], "module")
        facts, interface = entry.facts, self.interface(binary)
        # For input that is lowered past the pass that counts, the compiler reports zeros.
        counts = {} if interface.has_dispatches and not facts.get("dispatches") else facts
        return Compiled(
            binary,
            facts["seconds"],
            facts["size"],
            interface,
            counts.get("dispatches"),
            counts.get("transient_memory"),
        )

    def show_printing(self, recipe: Recipe) -> None:
        """Compile past the cache with the flags that print, and pass that on to standard error."""
        folder = self._leases.scratch()
        try:
            self.print_in(folder, recipe, self.spelled(recipe.printing))
        finally:
            with _PRINTING, (folder / compiler.PRINTED).open(errors="replace") as printed:
                shutil.copyfileobj(printed, sys.stderr)

    def print_in(
        self,
        folder: Path,
        recipe: Recipe,
        flags: Sequence[str],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        """Compile past the cache with more flags, and leave its log in `compiler.PRINTED`."""
        for name, local in recipe.files.items():
            compiler.stage(local.path, folder / name)
        (folder / compiler.PRINTED).touch()
        argv = compiler.printing_command(
            self._toolchain, recipe.source, [*self.spelled(recipe.flags), *flags]
        )
        self._supervisor.run(argv, folder, "iree-compile", meanwhile=meanwhile)

    def binary(self, recipe: Recipe) -> LocalFile:
        """Compile a module of halo's own, which no record shows."""
        entry = self.ensure(recipe, compiler.command, compiler.compile_in, kind="wrapper")
        return local_in(entry, compiler.BINARY, "module")

    def front_end(self, recipe: Recipe) -> signatures.FrontEnd:
        source = recipe.files[recipe.source]

        def find(_: Path) -> dict[str, Any]:
            return signatures.front_end(outline(self._leases, self._toolchain, source))._asdict()

        return signatures.FrontEnd(**self._leases.facts(["front end", source.digest], find))

    @property
    def printer(self) -> Path:
        return phases.printer_of(self._toolchain)

    def _given(self, binary: LocalFile) -> Compiled:
        modules.refuse_foreign(binary.path, binary.name)
        try:
            interface = self.interface(binary)
        except Unavailable as error:
            raise modules.unloadable(binary.name, str(error)) from None
        return Compiled(binary, 0, binary.path.stat().st_size, interface, None, None)

    def interface(self, binary: LocalFile) -> modules.Interface:
        def read(_: Path) -> Mapping[str, Any]:
            return to_dict(modules.interface(self._supervisor, self._toolchain, binary.path))

        key = ["exports", binary.digest]
        return convert(self._leases.facts(key, read), modules.Interface)

    def ir(self, recipe: Recipe, phase: str, *printing: str) -> Path:
        """Return a file of the IR after a `--compile-to` phase, in generic form."""
        command = functools.partial(phases.generic_command, phase, printing=printing)
        recipe = recipe if phase in phases.FROM_CODEGEN else recipe.untuned
        return self.ensure(recipe, command, phases.generic_in).folder / phases.IR

    def module(self, recipe: Recipe, phase: str, *printing: str) -> "_ir.IrModule":
        """Return the IR after a phase, without its large constants."""
        from halo_core import _ir

        return _ir.read(self.ir(recipe, phase, *phases.BRIEF, *printing))

    def declared(
        self, recipe: Recipe, function: str | None, side: str
    ) -> list[signatures.Declared | None]:
        """Return the types of each "input" or each "output" of a function, or of the only one."""

        def find(_: Path) -> dict[str, object]:
            return {"types": signatures.declared(self.module(recipe, "abi").op, function, side)}

        key = ["declared", self.digest, recipe.untuned.content, function, side]
        found = self._leases.facts(key, find)
        return convert(found["types"], list[signatures.Declared | None])

    def split(self, recipe: Recipe) -> Entry:
        """Return the module's dispatches: the IR and a benchmark of each."""
        from halo_core._iree import dispatches

        return self.ensure(recipe, dispatches.split_command, compiler.invoke_in)

    def places(self, recipe: Recipe) -> Mapping[str, str]:
        """Return the layer, or else the line of the source, that each dispatch came from."""
        from halo_core._iree.source_parts import dispatch_places

        try:
            return dispatch_places(self.module(recipe, "flow", phases.LOCATIONS).op)
        except (Failure, UsageError):
            return {}

    def configured(self, recipe: Recipe) -> "list[configs.Configured]":
        from halo_core._iree import configs

        return configs.read(self.ensure(recipe, configs.command, compiler.invoke_in).folder)

    def roots(self, recipe: Recipe) -> "list[specs.Root]":
        """Return the operations that a tuning spec could give a config, with the compiler's own."""
        from halo_core._iree import specs

        has_knobs = specs.KNOBS in self._options()
        recipe = structs.replace(recipe, flags=[*recipe.flags, *[specs.KNOBS] * has_knobs])
        return specs.roots(self.ensure(recipe, specs.command, phases.generic_in).folder)

    def matches(self, recipe: Recipe) -> dict[str, str]:
        """Return the dispatches that a spec of halo's matches, each with the name of its entry."""
        from halo_core._iree import specs

        def find(_: Path) -> dict[str, str]:
            return specs.matches(self.ensure(recipe, specs.command, phases.generic_in).folder)

        return dict(self._leases.facts(["matches", self.digest, recipe.content], find))

    def loadable(self, recipe: Recipe, step: str) -> LocalFile:
        """Return what the job's runner loads: the binary or, for the simulator, the last MLIR."""
        if not self._simulates:
            return self.compile(recipe, step).binary
        from halo_core._iree import kernels

        kernels.refuse_old(self._toolchain)
        return local_in(
            self.ensure(recipe, kernels.command, phases.generic_in, step), phases.IR, "module"
        )

    def resources(self, recipe: Recipe) -> Mapping[str, Mapping[str, int]]:
        """Return each AMD kernel's registers, spills and shared memory."""
        from halo_core._iree import dispatches

        return self.ensure(recipe, dispatches.assembly_command, dispatches.resources_in).facts

    def ensure(
        self,
        recipe: Recipe,
        command: MakeArgv,
        work: Work,
        step: str | None = None,
        kind: str = "compile",
    ) -> Entry:
        """Return what `work` leaves in a folder that holds the recipe's files."""
        if recipe.is_compiled:
            name = recipe.files[recipe.source].name
            raise UsageError(f"{name} is compiled already, and this needs its MLIR.")
        leases, flags = self._leases, self.spelled(recipe.flags)
        argv = command(self._toolchain, recipe.source, flags)
        key = make_key(
            kind,
            ENTRY_FORMAT,
            self.digest,
            structs.replace(recipe, flags=argv[1:]).content,
            self.target_cpu(cpus.HOST) if any(map(iree_flags.targets_host, flags)) else None,
            compiler.environment(),
            os.urandom(16).hex() if any(map(iree_flags.writes_files, flags)) else None,
            *([] if work in _COMPILERS_OWN else [core_digest()]),
        )

        store, note = leases.cache.store, make_key("digest-of-tool-failure", key)
        if self._keeps_failures and (known := store.recall(note)):
            if step:
                leases.log.step(step, 0.0, True, argv=shown(argv))
            raise _with_own_names(ToolFailure(*json.loads(known)), recipe)

        def build(folder: Path) -> Mapping[str, Any]:
            leases.log.say("compiling")
            compiler.refuse_foreign(recipe.files[recipe.source])
            for name, local in recipe.files.items():
                compiler.stage(local.path, folder / name)
            try:
                facts = work(self._supervisor, self._toolchain, argv, folder)
            except HaloError as error:
                if isinstance(error, ToolFailure):
                    compiler.refuse_cut(recipe.files[recipe.source], str(error))
                    if self._keeps_failures:
                        store.remember(note, json.dumps(error.args))
                raise _with_own_names(error, recipe) from None
            for name, local in recipe.files.items():
                (folder / name).unlink()
                if local.path.is_file() and leases.cache.store.digest(local.path) != local.digest:
                    raise UsageError(f"{local.name} changed while it was being compiled.")
            return facts

        return leases.ensure(key, build, step, argv=shown(argv))

    def check_weights(
        self, sources: Sequence[LocalFile], files: Mapping[str, Sequence[LocalFile]]
    ) -> None:
        """Refuse weights that do not fit what the modules declare."""
        supervisor, toolchain = self._supervisor, self._toolchain

        def check(_: Path) -> None:
            outlines = (outline(self._leases, toolchain, source) for source in sources)
            wanted = [one for source in outlines for one in parameters.declared(source)]
            held = {
                scope: [
                    (f.name, parameters.held(supervisor, toolchain, f.path, f.name)) for f in fs
                ]
                for scope, fs in files.items()
            }
            parameters.check(wanted, held)

        weights = {scope: [(f.digest, f.path.suffix) for f in fs] for scope, fs in files.items()}
        if weights:
            self._leases.facts([[s.digest for s in sources], weights], check)

    def runtime_options(self, tool: str) -> Sequence[str]:
        options: Sequence[str] = self._leases.facts(
            ["options", self._leases.cache.store.digest(self._toolchain.tool(tool))],
            lambda _: {"options": runtime.options(self._supervisor, self._toolchain, tool)},
        )["options"]
        return options

    def runtime_flags(self, flags: Sequence[str], tool: str) -> list[str]:
        """Return flags for a runtime tool, once it is sure that the tool knows them."""
        expanded = list(iree_flags.expand(flags))
        if expanded:
            runtime.check_flags(expanded, self.runtime_options(tool), tool)
        return expanded

    def other_cpu(self, flags: Sequence[str]) -> str | None:
        """Return why this machine's CPU cannot run what these flags compile, if it cannot."""
        if not (aimed := [flag for flag in iree_flags.expand(flags) if iree_flags.names_cpu(flag)]):
            return None
        return cpus.misfit(self.target_cpu(aimed), self.target_cpu(cpus.HOST))

    def host(self, recipes: Sequence[Recipe]) -> str:
        """Return the compiler's description of `host`, if a recipe is compiled for that."""
        is_native = any(iree_flags.targets_host(flag) for one in recipes for flag in one.flags)
        return self.target_cpu(cpus.HOST) if is_native else ""

    def target_cpu(self, flags: Sequence[str]) -> str:
        """Return the compiler's description of the CPU that these flags aim at."""

        def describe(folder: Path) -> dict[str, str]:
            return {"host": cpus.describe(self._supervisor, self._toolchain, flags, folder)}

        name = "host" if flags == cpus.HOST else flags
        key = [name, self.digest, machine.cpu_identity()]
        return str(self._leases.facts(key, describe)["host"])


def _with_own_names(error: HaloError, recipe: Recipe) -> HaloError:
    """Make diagnostics point at the user's files, not at the names that the compiler saw."""
    for name, local in recipe.files.items():
        error = error.edited(operator.methodcaller("replace", f"{name}:", f"{local.name}:"))
    return error
