"""All that goes into a job, found without fetching, generating or compiling any of it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from halo_core import _build, _sources
from halo_core._artifacts import Artifact, File, Generated, Url
from halo_core._iree import flags as iree_flags
from halo_core._materialise import first_seen
from halo_core._plan import Job
from halo_core._registry import Registry
from halo_core._store import files_under, fingerprint
from halo_core._values import ANY_DEVICE, Module
from halo_core._workshop import Workshop


def compile_flags(job: Job, module: Module) -> list[str]:
    """The device's, the module's, the variant's and the user's, with flag files read."""
    if job.flags_are_settled:
        return list(module.flags[ANY_DEVICE])
    device = job.place.device
    own = [
        flag
        for tag, flags in module.flags.items()
        if tag == ANY_DEVICE or tag in device.tags
        for flag in flags
    ]
    return iree_flags.combine(
        device.compile_flags if module.device_flags else (),
        [*own, *job.variant.flags, *job.flags],
    )


def runtime_flags(job: Job) -> list[str]:
    """Those for running and those for timing."""
    case, device = job.case, job.place.device
    return [*device.run_flags, *case.run_flags, *case.benchmark_flags, *job.benchmark_flags]


def artifacts(value: object) -> Iterator[Artifact]:
    """Every artifact in a declaration, those among a generator's parameters included."""
    if isinstance(value, Artifact):
        yield value
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from artifacts(item)


def data(job: Job, goal: str) -> Sequence[object]:
    """The weights, inputs and references, if the job needs them to reach `goal`."""
    case = job.case
    return [] if job.reach(goal) == "compile" else [case.parameters, case.inputs, case.expected]


def with_paths(flags: Sequence[str], replace: Callable[[Path], str]) -> list[str]:
    """The flags, with flag files read, and each path that they read from replaced."""
    return [
        flag if iree_flags.writes_files(flag) else iree_flags.replace_paths(flag, replace)
        for flag in iree_flags.expand(flags)
    ]


def is_unpinned(job: Job) -> bool:
    """Whether the job names a URL whose content, and so its identity, a download can change."""
    return any(isinstance(found, Url) and not found.sha256 for found in artifacts(job))


def identity(job: Job, goal: str, shop: Workshop, registry: Registry) -> str:
    """A fingerprint of all that decides a job's record, by content, wherever the files lie."""

    def content(path: Path) -> str:
        files = files_under(path) if path.is_dir() else [path] if path.is_file() else []
        return fingerprint([shop.store.digest(file) for file in files])

    def plain(value: object) -> object:
        match value:
            case File(path):
                return content(path)
            case Url(url, sha256):
                if local := shop.network.local_path(url):
                    return [sha256, content(local)]
                return [sha256 or first_seen(shop, value), url]
            case Generated(function, params):
                return [function, plain(params), value.file, _code(function.partition(":")[0])]
            case Mapping():
                return [[str(key), plain(item)] for key, item in value.items()]
            case list() | tuple():
                return [plain(item) for item in value]
        if attrs.has(type(value)):
            return plain(attrs.asdict(value, recurse=False))  # type: ignore[arg-type]
        return repr(value)

    case, place = job.case, job.place
    parts = [
        [job.label, job.reach(goal), place.device.driver, place.card and place.card.sku],
        _build.toolchain_digest(shop.store, job.toolchain),
        [[m.source, job.spec(m), with_paths(compile_flags(job, m), content)] for m in job.modules],
        with_paths(runtime_flags(job), content),
        [data(job, goal), case.function, case.checks, case.finite, case.info, job.xfails],
        # The history's stand-ins for goldens move with every run.
        [attrs.evolve(golden, place="") for golden in job.goldens if not golden.workload],
        [p.version or _code(p.module) for p in registry.plugins],
    ]
    return fingerprint(plain(parts))[:32]


def _code(module: str) -> list[str]:
    return [hashlib.sha256(text).hexdigest() for text in _sources.own_sources(module).values()]
