"""Importing a model of another format through the cache, with a plugin's importer."""

import json
import pkgutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

import attrs
from msgspec import Struct, structs

from halo_core._build import npy, random_inputs, tensors
from halo_core._build.files import code_key, fetch
from halo_core._build.recipes import Recipe
from halo_core._cache.leases import Leases
from halo_core._cache.store import Entry, fingerprint, make_key
from halo_core._iree import bindings, toolchains
from halo_core._iree import flags as iree_flags
from halo_core._iree.signatures import Declared
from halo_core._values.artifacts import Artifact, File, Generated, Tensor, Url, Value
from halo_core._values.cases import ANY_DEVICE
from halo_core._values.errors import Failure, HaloError, UsageError
from halo_core._values.jobs import Job
from halo_core._values.programs import LocalFile
from halo_core._values.schema import convert
from halo_core._values.tensor_types import TensorType
from halo_core._values.toolchain import Toolchain

_MODULE, _ABOUT = "module.mlir", "module.json"


class _About(Struct, forbid_unknown_fields=True):
    """What an importer may say of its module."""

    arguments: list[str | None] | None = None  # Lowering forgets the type of one that is unused.
    flags: list[str] = []
    inputs: list[tuple[str, str]] = []  # The model's examples: each one's type and raw file.
    warnings: list[str] = []


class Original(Struct, frozen=True):
    """A model before its import, with all that decides the import but the toolchain."""

    files: Sequence[LocalFile]  # Its own, then its companions.
    dims: Sequence[tuple[str, int | None]]
    shapes: Sequence[tuple[int, ...]]  # Of the first inputs, as far as the case gives them.

    @property
    def digest(self) -> str:
        return fingerprint([file.digest for file in self.files], sorted(self.dims), self.shapes)

    def in_place_of_source(self, recipe: Recipe) -> Recipe:
        """Return a compile of the imported module, as if it were of the model itself."""
        model = structs.replace(self.files[0], digest=self.digest)
        return structs.replace(recipe, files={**recipe.files, recipe.source: model})


def original(job: Job, leases: Leases) -> Original:
    """Fetch the files of a job that has an importer, and find the shapes of its inputs."""
    model = fetch(leases, job.modules[0].source)
    if len(job.modules) > 1 or job.case.parameters:
        raise UsageError(f"{model.name} is imported, so it takes no other modules or parameters.")
    files = [model, *(fetch(leases, found) for found in companions(job, leases))]
    shapes = [_shape(leases, value) for value in job.case.inputs if not _fills_the_rest(value)]
    return Original(files, job.dims, shapes)


def companions(job: Job, leases: Leases) -> list[Artifact]:
    """Return the files that a job's model names, such as its weights."""
    if not job.importer or not (function := job.importer.companions):
        return []
    model = fetch(leases, source := job.modules[0].source)

    def find(_: Path) -> dict[str, Any]:
        try:
            return {"names": list(pkgutil.resolve_name(function)(model.path))}
        except UsageError as error:
            raise UsageError(f"{model.name}: {error}") from None

    key = ["companions", model.digest, code_key(function), job.importer.version]
    return [_beside(source, name, model) for name in leases.facts(key, find)["names"]]


def _beside(source: Artifact, name: str, model: LocalFile) -> Artifact:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise UsageError(f"{model.name} names {name}, which is outside its folder.")
    if isinstance(source, File):
        return File(source.path.parent / path)
    if isinstance(source, Url):
        address, mark, query = source.url.partition("?")
        return Url(f"{address.rpartition('/')[0]}/{quote(str(path))}{mark}{query}")
    return source / str(PurePosixPath(source.file or "").parent / path)


def _fills_the_rest(value: Value) -> bool:
    return random_inputs.is_random(value) and "=" not in str(value)


def _shape(leases: Leases, value: Value) -> tuple[int, ...]:
    if random_inputs.is_random(value):
        return TensorType.parse(str(value).partition("=")[0]).shape
    if isinstance(value, Artifact) and (header := npy.header(fetch(leases, value).path)):
        return header.shape  # Its element type may be known only from the import.
    type = tensors.prepare(leases, value).type
    return type.shape if type else ()


def imported(job: Job, goal: str, model: Original, compiler: str, leases: Leases) -> Job:
    """Return the job with the importer's MLIR and weights. `compiler` is the toolchain's digest."""
    if goal == "fetch":  # Nothing is imported, so the inputs that need the signature are left out.
        inputs = [value for value in job.case.inputs if not _fills_the_rest(value)]
        return attrs.evolve(job, case=attrs.evolve(job.case, inputs=inputs, timed_calls={}))
    assert job.importer
    function, name = job.importer.function, model.files[0].name
    if isinstance(job.modules[0].source, Generated):
        name = job.case.name
    packages = _packages(job.toolchain, leases)
    code = list(map(leases.cache.store.digest, bindings.importer_files(packages[0])))
    key = make_key("import", model.digest, compiler, code, code_key(function), job.importer.version)

    def write(folder: Path) -> None:
        leases.log.say("importing")
        arguments = {
            "sources": [file.path for file in model.files],
            "dims": dict(model.dims),
            "shapes": model.shapes,
            "python": bindings.python(packages),
        }
        try:
            leases.cache.workers.call(function, folder, arguments, f"the import of {name}")
        except UsageError as error:
            raise UsageError(f"{name}: {error}") from None
        except HaloError as error:
            if type(error) is HaloError:
                raise Failure(f"IREE cannot import {name}: {error}") from None
            raise
        if not (folder / _MODULE).is_file():
            raise UsageError(f"{function} wrote no {_MODULE}.")

    return _with_files(job, leases.ensure(key, write, "import", source=name), leases)


def _with_files(job: Job, entry: Entry, leases: Leases) -> Job:
    """Return the job with what an importer wrote in place of its model."""
    module, inputs, about = job.modules[0], job.case.inputs, _About()
    if _ABOUT in entry.digests:
        about = convert(json.loads((entry.folder / _ABOUT).read_bytes()), _About, _ABOUT)
    for text in about.warnings:
        leases.log.warn(text)
    inputs = inputs or tuple(Tensor(type, File(entry.folder / file)) for type, file in about.inputs)
    if (types := about.arguments) is not None:
        inputs = tuple(random_inputs.spelled_out(inputs, lambda: list(map(_declared, types))))
    flags = dict(module.flags)
    flags[ANY_DEVICE] = tuple(iree_flags.combine(about.flags, flags.get(ANY_DEVICE, ())))
    module = attrs.evolve(module, source=File(entry.folder / _MODULE), flags=flags)
    files = entry.digests.keys() - {_MODULE, _ABOUT, *(file for _, file in about.inputs)}
    weights = {Path(file).stem: File(entry.folder / file) for file in files}
    return attrs.evolve(
        job,
        case=attrs.evolve(job.case, inputs=inputs, parameters=dict(sorted(weights.items()))),
        variant=attrs.evolve(job.variant, modules=[module]),
    )


def _declared(type: str | None) -> Declared | None:
    if type is None:
        return None
    *sizes, element = type.split("x")
    return Declared(tuple(None if size == "?" else int(size) for size in sizes), element)


def _packages(toolchain: Toolchain, leases: Leases) -> list[Path]:
    """Return a toolchain's Python packages. A local build may have none, and borrows them."""
    from halo_core._iree import releases

    if not releases.bindings(leases, toolchain, "compiler"):
        toolchain = toolchains.installed()
        leases.log.warn(f"this build has no Python bindings, so IREE {toolchain.version} imports.")
    found = (releases.bindings(leases, toolchain, part) for part in ("compiler", "runtime"))
    return list(filter(None, found))
