"""A job's fingerprint, computed without fetching, generating or compiling anything."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs
from msgspec import Struct, structs

from halo_core._build import importing
from halo_core._build.compiling import toolchain_digest
from halo_core._build.files import code_key, first_seen
from halo_core._cache.leases import Cache, Leases
from halo_core._cache.store import fingerprint
from halo_core._iree import flags as iree_flags
from halo_core._system.files import files_under
from halo_core._values.artifacts import Artifact, File, Generated, Url
from halo_core._values.cases import ANY_DEVICE, Module
from halo_core._values.devices import matching
from halo_core._values.errors import HaloError
from halo_core._values.jobs import Job


def compile_flags(job: Job, module: Module) -> list[str]:
    """Return the flags of the device, the module, the variant and the user, in that order."""
    if job.flags_are_settled:
        return list(module.flags[ANY_DEVICE])
    device = job.place.device
    own = [flag for tag in matching(module.flags, device) for flag in module.flags[tag]]
    return iree_flags.combine(
        device.compile_flags if module.device_flags else (),
        [*own, *job.variant.flags, *job.flags],
    )


def runtime_flags(job: Job) -> list[str]:
    """Return the flags for running and those for timing."""
    case, device = job.case, job.place.device
    return [*device.run_flags, *case.run_flags, *case.benchmark_flags, *job.benchmark_flags]


def artifacts(value: object) -> Iterator[Artifact]:
    """Yield every artifact in a declaration, those among a generator's parameters included."""
    if isinstance(value, Artifact):
        yield value
    if attrs.has(type(value)):
        value = attrs.asdict(value, recurse=False)  # type: ignore[arg-type]
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from artifacts(item)


def data(job: Job, goal: str) -> Sequence[object]:
    """Return the weights, inputs and references, if the job needs them to reach `goal`."""
    case = job.case
    if job.reach(goal) == "compile":
        return [case.inputs] if job.importer else []  # Their shapes size the import.
    return [case.parameters, case.inputs, case.expected, *case.timed_calls.items()]


def companions(job: Job, cache: Cache) -> list[Artifact]:
    """Return the files that a job's local model names. One that cannot be read names none."""
    source = job.modules[0].source
    is_local = isinstance(source, File) or (
        isinstance(source, Url) and cache.network.local_path(source.url)
    )
    if job.importer and is_local:
        with contextlib.suppress(HaloError, OSError), Leases(cache, job.label) as leases:
            return importing.companions(job, leases)
    return []


def with_paths(flags: Sequence[str], replace: Callable[[Path], str]) -> list[str]:
    """Return the flags, with flag files read, and each path that they read from replaced."""
    return [
        flag if iree_flags.writes_files(flag) else iree_flags.replace_paths(flag, replace)
        for flag in iree_flags.expand(flags)
    ]


def is_unpinned(job: Job) -> bool:
    """Tell whether the job names a URL whose content a download can change."""
    return any(isinstance(found, Url) and not found.sha256 for found in artifacts(job))


class Fingerprints:
    """Digests of all that decides a job's record, by content, wherever its files lie.

    Each file is read once, so that one edited during a run cannot pass for what was run.
    """

    def __init__(self, cache: Cache, plugins: Sequence[tuple[str, str | None]]) -> None:
        """`plugins` has the module and the version of each."""
        self._cache = cache
        self._content = functools.cache(self._read)
        self._code = functools.cache(code_key)
        self._toolchain = functools.cache(functools.partial(toolchain_digest, cache.store))
        self._plugins = [version or self._code(module)[1] for module, version in plugins]

    def of(self, job: Job, goal: str) -> str:
        case, place = job.case, job.place
        parts: list[object] = [
            [job.label, job.reach(goal), place.device.driver, place.card and place.card.sku],
            self._toolchain(job.toolchain),
            [[m.source, job.spec(m), self._flags(compile_flags(job, m))] for m in job.modules],
            self._flags(runtime_flags(job)),
            [data(job, goal), case.function, case.checks, case.finite, case.info, job.xfails],
            # The history's stand-ins for goldens move with every run.
            [structs.replace(golden, place="") for golden in job.goldens if not golden.workload],
            self._plugins,
        ]
        if importer := job.importer:
            code = self._code(importer.function)
            parts.append([code, importer.version, job.dims, companions(job, self._cache)])
        if job.reference or job.deep:
            other = job.reference_job
            parts.append([job.reference, other and self.of(other, goal), job.deep])
        return fingerprint(self._plain(parts))[:32]

    def _flags(self, flags: Sequence[str]) -> list[str]:
        tools = filter(None, map(iree_flags.tool_on_path, flags))
        return [*with_paths(flags, self._content), *map(self._content, tools)]

    def _read(self, path: Path) -> str:
        files = files_under(path) if path.is_dir() else [path] if path.is_file() else []
        return fingerprint([self._cache.store.digest(file) for file in files])

    def _plain(self, value: object) -> object:
        match value:
            case File(path):
                return self._content(path)
            case Url(url, sha256):
                if local := self._cache.network.local_path(url):
                    return [sha256, self._content(local)]
                return [sha256 or first_seen(self._cache, value), url]
            case Generated(function, params):
                name, code = self._code(function)
                return [name, self._plain(params), value.file, code]
            case Mapping():
                return [[str(key), self._plain(item)] for key, item in value.items()]
            case list() | tuple():
                return [self._plain(item) for item in value]
            case Struct():
                return self._plain(structs.asdict(value))
        if attrs.has(type(value)):
            return self._plain(attrs.asdict(value, recurse=False))  # type: ignore[arg-type]
        return repr(value)
