"""A process on a worker that serves one client's run, in a copy of that client's files."""

import contextlib
import importlib
import os
import pickle
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
from msgspec import Struct, structs

from halo_core._build import compiling
from halo_core._build.programs import build
from halo_core._cache.leases import Cache, Leases, Prebuilt
from halo_core._cache.store import Build, Entry, fingerprint
from halo_core._cluster import protocol
from halo_core._cluster.protocol import Offer, RemoteCall, RunConfig, Wanted, inside
from halo_core._iree import toolchains
from halo_core._plan import hardware, registry
from halo_core._run.executor import LocalExecutor
from halo_core._run.tasks import Task
from halo_core._system import locks, machine, sources
from halo_core._system.faults import describe
from halo_core._system.process import Finished, Supervisor
from halo_core._system.progress import Observer
from halo_core._values.devices import Place
from halo_core._values.errors import Failure, HaloError, Killed, Unavailable
from halo_core._values.jobs import Job
from halo_core._values.records import Record
from halo_core._values.toolchain import Toolchain

_LARGEST_SENT = 256 << 20  # Dask holds it in memory. A larger module is compiled where it runs.

_servers: dict[str, "Server"] = {}


def perform(
    folder: Path,
    terms: RunConfig,
    root: Path,
    own: Mapping[str, Any],
    call: RemoteCall,
    built: Sequence[bytes],
    progress: Callable[..., None],
) -> None:
    """Leave the call's pickled result in `folder/value`, and any files under `folder/out`."""
    for name in ("HALO_CACHE_DIR", "HALO_LOCK_DIR", "HALO_SECOND_CACHE"):
        if (folder_name := os.environ.get(name)) and "://" not in folder_name:
            os.environ[name] = str(Path(folder_name).expanduser().absolute())
    os.chdir(root)
    importlib.invalidate_caches()
    out = folder / "out"
    os.environ["HALO_DATA_DIR"] = str(inside(out, terms.data_folder))
    tempfile.tempdir = str(folder)  # Which goes even if this process is killed.

    def as_at_home(value: Any) -> Any:
        if isinstance(value, str):
            return value.replace(str(root), "").replace(str(out), "")
        if isinstance(value, Struct):
            return structs.replace(value, **as_at_home(structs.asdict(value)))
        if isinstance(value, dict):
            return {key: as_at_home(item) for key, item in value.items()}
        return list(map(as_at_home, value)) if isinstance(value, list) else value

    try:
        if terms.run not in _servers:
            _servers[terms.run] = Server(terms, root, own, _Relay(progress))
        server = _servers[terms.run]
        server.out, server.wanted = out, terms.toolchains
        server.cache.prebuilt = {k: v for part in built for k, v in pickle.loads(part).items()}
        value = getattr(server, call.method)(**pickle.loads(call.arguments))
    except HaloError as error:
        where = "" if call.method == "survey" else f"on the worker {own['name']}: "
        kind = Failure if isinstance(error, Failure) else type(error)
        raise kind(where + as_at_home(str(error))) from None
    (folder / "value").write_bytes(pickle.dumps(as_at_home(value)))


class _Relay(Observer):
    def __init__(self, send: Callable[..., None]) -> None:
        self._send, self._sending = send, threading.Lock()

    def _tell(self, *event: object) -> None:
        with self._sending:
            self._send(*event)

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        if not text.startswith("waiting"):  # Which is said fifty times a second.
            self._tell("activity", job, text, done, total)

    def idle(self, job: str) -> None:
        self._tell("idle", job)

    def warning(self, text: str) -> None:
        self._tell("warning", text)


class _NotingKills(Supervisor):
    killed: Killed | None = None

    def run(self, *arguments: Any, **options: Any) -> Finished:
        try:
            return super().run(*arguments, **options)
        except Killed as error:
            self.killed = error
            raise


class Server:
    """Serves one run. Its constructor raises unless this machine matches the run's config."""

    out: Path
    wanted: Sequence[Wanted]

    def __init__(
        self, terms: RunConfig, root: Path, own: Mapping[str, Any], relay: Observer
    ) -> None:
        self._terms, self._own = terms, own
        self._registry = _plugins(terms, root, relay)
        supervisor = self._supervisor = _NotingKills(terms.options.timeout)
        self.cache = Cache(terms.options, self._registry.fetchers, relay, supervisor)
        self._leases = Leases(self.cache, "toolchain")  # Its leases last as long as the process.
        self._toolchains = {wanted.toolchain: self._find(wanted) for wanted in terms.toolchains}
        first = self._toolchains[terms.toolchains[0].toolchain]
        self._probe = hardware.prober(self.cache, lambda: first)

    def _find(self, wanted: Wanted) -> Toolchain:
        from halo_core._iree import releases

        if self._terms.is_local:
            return wanted.toolchain
        choices = [wanted.release] if wanted.release else self._own.get("iree")
        offered = [releases.resolve(self._leases, choice) for choice in choices or ()]
        seen = []
        for toolchain in offered or [toolchains.installed()]:
            digest = compiling.toolchain_digest(self.cache.store, toolchain)
            # One release has other bytes on another platform.
            is_twin = wanted.platform != protocol.platform() and toolchain.version is not None
            if digest == wanted.digest or (
                is_twin and toolchain.version == wanted.toolchain.version
            ):
                return toolchain
            seen.append(_iree(toolchain, digest))
        ours = _iree(wanted.toolchain, wanted.digest)
        raise Unavailable(f"its IREE toolchain is {' and '.join(seen)}, and this run's is {ours}.")

    def _here(self, job: Job) -> Job:
        """Return the job with this machine's copy of each of its toolchains."""
        if job.toolchain not in self._toolchains:
            (wanted,) = (each for each in self.wanted if each.toolchain == job.toolchain)
            self._toolchains[job.toolchain] = self._find(wanted)
        other = job.reference_job and self._here(job.reference_job)
        return attrs.evolve(job, toolchain=self._toolchains[job.toolchain], reference_job=other)

    def _places(self, choices: Sequence[str]) -> dict[str, list[Place]]:
        return hardware.survey(self._terms.devices, self._probe, self._own.get("sku"), choices)

    def survey(self) -> Offer:
        places = self._places(hardware.choices(self._terms.devices))
        return Offer(places, fingerprint(machine.cpu_identity())[:16])

    def compile(self, job: Job) -> dict[str, Prebuilt]:
        """Compile a job's module for another worker. Only IREE's own failures are passed on."""
        job = self._here(job)
        with _Exporter(self.cache, job.label) as leases:
            leases.worker, leases.built = self._own["name"], {}
            with locks.machine(self.cache.supervisor.check, alone=False):
                build(job, "compile", leases)
            return leases.built

    @contextlib.contextmanager
    def _on_one_card(self, jobs: Sequence[Job], pool: Sequence[str]) -> Iterator[list[Job]]:
        jobs = list(map(self._here, jobs))
        planned, self._supervisor.killed = jobs[0].place.card, None
        if not pool or not planned:
            yield jobs
            return
        found = (place.card for place in self._places(pool[:1])[pool[0]])
        fitting = {card.uri: card for card in found if card and card.sku == pool[1]}
        if not fitting:
            raise Unavailable(f"it no longer has the device {pool[0]}.")
        with locks.spare_card(list(fitting)) as uri:
            card = attrs.evolve(fitting[uri], sku=planned.sku)
            yield [attrs.evolve(job, place=attrs.evolve(job.place, card=card)) for job in jobs]

    def run(self, jobs: Sequence[Job], task: Task, pool: Sequence[str]) -> Record:
        task = attrs.evolve(task, folder=task.folder and inside(self.out, task.folder))
        records: list[Record] = []
        with self._on_one_card(jobs, pool) as unit:
            executor = LocalExecutor(self.cache, self._registry, machine.cores() if pool else 1)
            executor.run([unit], task, lambda _, record: records.append(record))
        if self._supervisor.killed:  # Dask runs the job again: this machine may be going down.
            raise self._supervisor.killed
        records[0].machine.worker = self._own["name"]
        return records[0]


class _Exporter(Leases):
    """Keeps each compile's entry or failure, to send to another machine."""

    worker: str
    built: dict[str, Prebuilt]

    def ensure(self, key: str, build: Build, *more: Any, **notes: Any) -> Entry:
        start = time.monotonic()
        try:
            entry = super().ensure(key, build, *more, **notes)
        except Failure as error:
            self.built[key] = Prebuilt(
                self.worker, False, time.monotonic() - start, failure=error.edited(str)
            )
            raise
        paths = {name: entry.folder / name for name in entry.digests}
        size = sum(path.stat().st_size for path in paths.values())
        if key.startswith("compile-") and key not in self.built and size <= _LARGEST_SENT:
            files = {name: path.read_bytes() for name, path in paths.items()}
            step = self.log.steps[-1]
            self.built[key] = Prebuilt(self.worker, step.cached, step.seconds, files, entry.facts)
        return entry


def _plugins(terms: RunConfig, root: Path, relay: Observer) -> registry.Registry:
    """Return the client's plugins and no others."""
    installed = registry.discover([], lambda _: None)
    found = protocol.describe(installed)
    for name, wanted in terms.plugins.items():
        if name not in found:
            raise Unavailable(f"it lacks the plugin {name} {wanted}.")
        if found[name] != wanted:
            raise Unavailable(f"its plugin {name} is {found[name]}, and this run's is {wanted}.")
    plugins = [p for p in installed if p.name in terms.plugins or p.distribution == "halo-core"]
    for module, path in terms.plugin_files.items():
        sys.path.append(str(inside(root, path.parent)))
        try:
            code = sources.load_file(module, inside(root, path))
        except (Exception, SystemExit) as error:
            cause = describe(error)
            raise Unavailable(f"the plugin {path} does not import there: {cause}") from None
        plugins.append(registry.Plugin(str(path), path.name, None, code))
    return registry.Registry(plugins, (), relay.warning, has_cases=lambda _: False)


def _iree(toolchain: Toolchain, digest: str) -> str:
    return f"{toolchain.version or 'a local build'} (files {digest[:12]})"
