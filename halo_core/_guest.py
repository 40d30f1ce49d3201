"""A process on a worker that serves one client's run, in a copy of that client's files."""

import contextlib
import functools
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

from halo_core import _build, _hardware, _locks, _machine, _registry, _sources, hookspecs
from halo_core._attempt import Attempt
from halo_core._cluster import terms as software
from halo_core._cluster.terms import Errand, Offer, Terms, Wanted, inside
from halo_core._errors import Failure, HaloError, Killed, Unavailable
from halo_core._iree import cards, toolchains
from halo_core._options import workshop
from halo_core._plan import Job
from halo_core._process import Finished, Supervisor
from halo_core._records import Record
from halo_core._store import Build, Entry, fingerprint
from halo_core._timing import LAUNCHES
from halo_core._toolchain import Toolchain
from halo_core._workload import Workload
from halo_core._workshop import Built, Desk, Observer

_LARGEST_SENT = 256 << 20  # Dask holds it in memory. A larger module is compiled where it runs.

_guests: dict[str, "Guest"] = {}


def perform(
    folder: Path,
    terms: Terms,
    root: Path,
    own: Mapping[str, Any],
    errand: Errand,
    built: Sequence[bytes],
    progress: Callable[..., None],
) -> None:
    """Leave the errand's pickled result in `folder/value`, and any files under `folder/out`."""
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
        if isinstance(value, dict):
            return {key: as_at_home(item) for key, item in value.items()}
        return list(map(as_at_home, value)) if isinstance(value, list) else value

    try:
        if terms.run not in _guests:
            _guests[terms.run] = Guest(terms, root, own, _Relay(progress))
        guest = _guests[terms.run]
        guest.out = out
        guest.shop.built = {k: v for part in built for k, v in pickle.loads(part).items()}
        value = getattr(guest, errand.method)(**pickle.loads(errand.arguments))
    except HaloError as error:
        where = "" if errand.method == "survey" else f"on the worker {own['name']}: "
        raise type(error)(where + as_at_home(str(error))) from None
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


class _Witness(Supervisor):
    killed: Killed | None = None

    def run(self, *arguments: Any, **options: Any) -> Finished:
        try:
            return super().run(*arguments, **options)
        except Killed as error:
            self.killed = error
            raise


class Guest:
    """It cannot be made unless this machine meets the terms."""

    out: Path

    def __init__(self, terms: Terms, root: Path, own: Mapping[str, Any], relay: Observer) -> None:
        self._terms, self._own = terms, own
        self._registry = _plugins(terms, root, relay)
        supervisor = self._supervisor = _Witness(terms.options.timeout)
        self.shop = workshop(terms.options, self._registry, supervisor, relay)
        self._desk = Desk(self.shop, "toolchain")  # Its leases last as long as the process.
        self._toolchains = {wanted.toolchain: self._find(wanted) for wanted in terms.toolchains}
        first = self._toolchains[terms.toolchains[0].toolchain]
        self._probe = functools.cache(lambda driver: cards.probe(supervisor, first, driver))

    def _find(self, wanted: Wanted) -> Toolchain:
        from halo_core import _releases

        if self._terms.is_local:
            return wanted.toolchain
        choices = [wanted.release] if wanted.release else self._own.get("iree")
        offered = [_releases.resolve(self._desk, choice) for choice in choices or ()]
        seen = []
        for toolchain in offered or [toolchains.installed()]:
            digest = _build.toolchain_digest(self.shop.store, toolchain)
            # One release has other bytes on another platform.
            is_twin = wanted.platform != software.platform() and toolchain.version is not None
            if digest == wanted.digest or (
                is_twin and toolchain.version == wanted.toolchain.version
            ):
                return toolchain
            seen.append(_iree(toolchain, digest))
        ours = _iree(wanted.toolchain, wanted.digest)
        raise Unavailable(f"its IREE toolchain is {' and '.join(seen)}, and this run's is {ours}.")

    def _places(self, choices: Sequence[str]) -> dict[str, list[_hardware.Place]]:
        return _hardware.survey(self._terms.devices, self._probe, self._own.get("sku"), choices)

    def survey(self) -> Offer:
        places = self._places(_hardware.choices(self._terms.devices))
        return Offer(places, fingerprint(_machine.cpu_identity())[:16])

    def compile(self, job: Job) -> dict[str, Built]:
        """Trouble that is this machine's own is left for the job's worker to meet or not."""
        job = attrs.evolve(job, toolchain=self._toolchains[job.toolchain])
        with _Exporter(self.shop, job.label) as desk:
            desk.worker, desk.built = self._own["name"], {}
            try:
                with _locks.machine(self.shop.supervisor.check, alone=False):
                    workload = Workload(job, desk)
                    workload.fetch_sources()
                    workload.compile()
            except (HaloError, OSError):
                pass
            self.shop.observer.idle(job.label)
            return desk.built

    @contextlib.contextmanager
    def _on_one_card(self, jobs: Sequence[Job], pool: Sequence[str]) -> Iterator[list[Job]]:
        jobs = [attrs.evolve(job, toolchain=self._toolchains[job.toolchain]) for job in jobs]
        planned, self._supervisor.killed = jobs[0].place.card, None
        if not pool or not planned:
            yield jobs
            return
        found = (place.card for place in self._places(pool[:1])[pool[0]])
        fitting = {card.uri: card for card in found if card and card.sku == pool[1]}
        if not fitting:
            raise Unavailable(f"it no longer has the device {pool[0]}.")
        with _locks.spare_card(list(fitting)) as uri:
            card = attrs.evolve(fitting[uri], sku=planned.sku)
            yield [attrs.evolve(job, place=attrs.evolve(job.place, card=card)) for job in jobs]

    def attempt(self, jobs: Sequence[Job], goal: str, pool: Sequence[str]) -> Record:
        with self._on_one_card(jobs, pool) as (job,):
            attempt = Attempt(job, goal, self.shop, self._registry)
            with attempt.desk:
                attempt.prepare()
                if attempt.is_ready_to_measure:
                    attempt.measure(self._terms.options.launches or LAUNCHES)
                return self._signed(attempt.record())

    def compare(
        self, jobs: Sequence[Job], goal: str, pool: Sequence[str], referee: Any, evidence: Path
    ) -> Record:
        from halo_core._compare import pairs

        settings = attrs.evolve(referee.settings, evidence=inside(self.out, evidence))
        referee = attrs.evolve(referee, settings=settings)
        records: list[Record] = []
        with self._on_one_card(jobs, pool) as pair:
            threads = _machine.cores() if pool else 1
            pairs.run_here([pair], referee, self.shop, self._registry, threads, records.append)
        return self._signed(records[0])

    def _signed(self, record: Record) -> Record:
        if self._supervisor.killed:  # Dask runs the job again: this machine may be going down.
            raise self._supervisor.killed
        record["machine"]["worker"] = self._own["name"]
        return record


class _Exporter(Desk):
    """Keeps what came of each compile, in a form for another machine."""

    worker: str
    built: dict[str, Built]

    def ensure(self, key: str, build: Build, *more: Any, **notes: Any) -> Entry:
        start = time.monotonic()
        try:
            entry = super().ensure(key, build, *more, **notes)
        except Failure as error:
            self.built[key] = Built(
                self.worker, False, time.monotonic() - start, failure=str(error)
            )
            raise
        paths = {name: entry.folder / name for name in entry.digests}
        size = sum(path.stat().st_size for path in paths.values())
        if key.startswith("compile-") and key not in self.built and size <= _LARGEST_SENT:
            files = {name: path.read_bytes() for name, path in paths.items()}
            step = self.steps[-1]
            self.built[key] = Built(
                self.worker, step["cached"], step["seconds"], files, entry.facts
            )
        return entry


def _plugins(terms: Terms, root: Path, relay: Observer) -> _registry.Registry:
    """The client's plugins and no others."""
    installed = _registry.discover([], lambda _: None)
    found = software.describe(installed)
    for name, wanted in terms.plugins.items():
        if name not in found:
            raise Unavailable(f"it lacks the plugin {name} {wanted}.")
        if found[name] != wanted:
            raise Unavailable(f"its plugin {name} is {found[name]}, and this run's is {wanted}.")
    plugins = [p for p in installed if p.name in terms.plugins or p.distribution == "halo-core"]
    for module, path in terms.plugin_files.items():
        sys.path.append(str(inside(root, path.parent)))
        try:
            code = _sources.load_file(module, inside(root, path))
        except (Exception, SystemExit) as error:
            cause = _registry.describe(error)
            raise Unavailable(f"the plugin {path} does not import there: {cause}") from None
        plugins.append(_registry.Plugin(str(path), path.name, None, code))
    return _registry.Registry(plugins, hookspecs, (), relay.warning, has_cases=lambda _: False)


def _iree(toolchain: Toolchain, digest: str) -> str:
    return f"{toolchain.version or 'a local build'} (files {digest[:12]})"
