"""Making a job independent of the client's file system, and bringing a worker's files home."""

import functools
import io
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from halo_core._build import fingerprint
from halo_core._cache.leases import Cache
from halo_core._cluster.protocol import Files, RemoteCall, Reply, inside
from halo_core._iree import flags as iree_flags
from halo_core._system import sources
from halo_core._system.files import files_under
from halo_core._values.artifacts import File, Generated, Url
from halo_core._values.cases import ANY_DEVICE, Module
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.jobs import Job


class Packer:
    """A worker lays the files out under one folder and works in it, so paths become relative."""

    def __init__(self, cache: Cache, plugin_files: Mapping[str, Path]) -> None:
        self._cache = cache
        self._homes = {path.parent for path in plugin_files.values()}
        self._digest = functools.cache(cache.store.digest)
        self._named: dict[str, Path] = {}  # The paths in flags, by how a portable job has them.
        self.paths: dict[str, Path] = {}  # By digest: all that a worker may ask for.

    def files(self, paths: Iterable[Path]) -> Files:
        """Return the files' digests. One that does not exist is left out, for the job to report."""
        every = (f for path in paths for f in (files_under(path) if path.is_dir() else [path]))
        found = {_settled(path): self._digest(path) for path in every if path.is_file()}
        self.paths |= {digest: path for path, digest in found.items()}
        return found

    def _code(self, module: str) -> list[Path]:
        """Return a module's files, if it lies beside a plugin file.

        Workers have the installed ones.
        """
        file = sources.locate(module)
        depth = module.count(".") + (file.name == "__init__.py")
        if file.parents[depth] not in self._homes:
            return []
        packages = (folder / "__init__.py" for folder in file.parents[:depth])
        return [*packages, *sources.own_sources(module)]

    def portable(self, job: Job) -> Job:
        """Return the job with every flag file read, and each module's flags in full."""

        def note(path: Path) -> str:
            self._named[f"./{_relative(path)}"] = path
            return f"./{_relative(path)}"

        def settle(flags: Sequence[str]) -> list[str]:
            if flag := next(filter(iree_flags.writes_files, flags), None):
                raise UsageError(f"{flag} would write on a worker's disk. Run without --cluster.")
            return fingerprint.with_paths(flags, note)

        case, device = job.case, job.place.device
        modules = [
            Module(m.source, settle(fingerprint.compile_flags(job, m)), tuning_spec=job.spec(m))
            for m in job.modules
        ]
        return attrs.evolve(
            job,
            case=attrs.evolve(
                case, run_flags=settle(case.run_flags), benchmark_flags=settle(case.benchmark_flags)
            ),
            place=attrs.evolve(
                job.place, device=attrs.evolve(device, run_flags=settle(device.run_flags))
            ),
            variant=attrs.evolve(job.variant, modules=modules),
            benchmark_flags=tuple(settle(job.benchmark_flags)),
            flags_are_settled=True,
        )

    def needs(self, job: Job, goal: str) -> Iterator[Path]:
        """Yield the paths that a portable job reads on its way to `goal`."""
        if job.importer:
            yield from self._code(job.importer.function.partition(":")[0])
        named = [job.modules, fingerprint.companions(job, self._cache), fingerprint.data(job, goal)]
        for artifact in fingerprint.artifacts(named):
            if isinstance(artifact, Generated):
                yield from self._code(artifact.function.partition(":")[0])
            elif isinstance(artifact, File):
                yield artifact.path
            elif path := self._cache.network.local_path(artifact.url):
                yield path
        flags = [flag for module in job.modules for flag in module.flags[ANY_DEVICE]]
        for flag in (*flags, *fingerprint.runtime_flags(job)):
            if "./" in flag:
                yield from (path for text, path in self._named.items() if text in flag)

    def call(self, method: str, paths: Iterable[Path], **arguments: object) -> RemoteCall:
        network = self._cache.network

        class Pickler(pickle.Pickler):
            def reducer_override(self, value: object) -> Any:
                if isinstance(value, File):
                    return File, (_relative(value.path),)
                if isinstance(value, Url) and (path := network.local_path(value.url)):
                    return _file_url, (_relative(path), value.sha256)
                return NotImplemented

        stream = io.BytesIO()
        try:
            Pickler(stream).dump(arguments)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise UsageError(f"the job cannot be sent to a worker: {error}") from None
        return RemoteCall(method, stream.getvalue(), self.files(paths))


def _settled(path: Path) -> Path:
    """Return a path without `..`. A link keeps its name, since IREE goes by endings."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _relative(path: Path) -> Path:
    return inside(Path(), _settled(path))


def _file_url(path: Path, sha256: str | None) -> Url:
    return Url(path.absolute().as_uri(), sha256)


def unpack(reply: Reply, folders: Sequence[Path]) -> Any:
    """Return the reply's value, once its files are written, each within one of `folders`."""
    for path, (mode, data) in reply.files.items():
        if ".." in path.parts or not any(map(path.is_relative_to, folders)):
            raise Unavailable(f"a worker sent {path}, which is outside this run's folders.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(mode)
    return pickle.loads(reply.value)
