"""The cache as a run uses it, and the leases that one job holds on its entries."""

import contextlib
import copy
import functools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from halo_core._cache.store import Build, Check, Entry, Store, fingerprint, make_key
from halo_core._cache.urls import Network, parse_mirror
from halo_core._system.folders import cache_folder
from halo_core._system.process import Supervisor
from halo_core._system.progress import JobLog, Observer
from halo_core._system.workers import Workers
from halo_core._values.errors import Failure
from halo_core._values.options import Options
from halo_core._values.results import Fetcher

if TYPE_CHECKING:
    from halo_core._cache.second_cache import SecondCache


class Prebuilt(Struct, frozen=True):
    """An entry that another machine built: its files and facts, or its failure."""

    worker: str
    cached: bool
    seconds: float
    files: Mapping[str, bytes] = {}
    facts: Mapping[str, Any] = {}
    failure: Failure | None = None

    def unpack(self, folder: Path) -> Mapping[str, Any]:
        if self.failure is not None:
            raise self.failure
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return self.facts


class Cache(contextlib.AbstractContextManager["Cache"]):
    """The store, with all that fills it: tools, Python workers, the network and a second cache."""

    def __init__(
        self,
        options: Options,
        fetchers: Mapping[str, Fetcher],
        observer: Observer,
        supervisor: Supervisor | None = None,
    ) -> None:
        self.observer = observer
        self.supervisor = supervisor or Supervisor(options.timeout, options.deadline)
        self.store = Store(cache_folder(), self.supervisor.check)
        self.workers = Workers(self.supervisor)
        self.network = Network(fetchers, list(map(parse_mirror, options.mirrors)), options.offline)
        self.find_links = options.find_links or os.environ.get("HALO_FIND_LINKS", "").split()
        # With `refresh`, each unpinned URL is downloaded again, and then noted in `refreshed`.
        self.refresh = options.refresh
        self.refreshed: set[str] = set()
        self.prebuilt: Mapping[str, Prebuilt] = {}  # By key.
        self.second: SecondCache | None = None
        if location := second_cache_location(options):
            from halo_core._cache import second_cache

            self.second = second_cache.SecondCache(
                location, self.store, self.workers, offline=options.offline
            )

    def limited(self, *, timeout: float = math.inf, deadline: float | None = None) -> "Cache":
        """Return the same cache, whose tools get less time."""
        cache = copy.copy(self)
        cache.supervisor = self.supervisor.limited(timeout=timeout, deadline=deadline)
        return cache

    def __exit__(self, *_: object) -> None:
        self.workers.close()


@functools.cache
def core_digest() -> str:
    """Return what tells this halo's code from any other, for entries in a format of its own."""
    return fingerprint(sorted(_sources(str(Path(__file__).parents[1]))))


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    for entry in os.scandir(folder):
        if entry.name.endswith(".py"):
            yield entry.name, entry.stat().st_size, entry.stat().st_mtime_ns
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry.path)


def second_cache_location(options: Options) -> str | None:
    location = (options.second_cache or os.environ.get("HALO_SECOND_CACHE", "")).strip()
    if not location or "://" in location:
        return location or None
    return str(Path(location).expanduser().absolute())


class Leases(contextlib.ExitStack):
    """Keeps one job's cache entries and scratch folders until it is closed."""

    def __init__(self, cache: Cache, label: str) -> None:
        super().__init__()
        self.cache = cache
        self.log = JobLog(label, cache.observer)
        self.callback(self.log.idle)
        self._held: dict[str, Entry] = {}

    def ensure(
        self,
        key: str,
        build: Build,
        step: str | None = None,
        *,
        pinned: str | None = None,
        check: Check | None = None,
        **notes: object,
    ) -> Entry:
        """Return the entry for `key`, as `Store.ensure` does. With `step`, the record shows it.

        `pinned` is the digest that its one file must have.
        """
        is_new = key not in self._held
        if not is_new and not check:
            return self._held[key]
        start, cached = time.monotonic(), False
        prebuilt, second = self.cache.prebuilt.get(key), self.cache.second

        def fill(folder: Path) -> Mapping[str, Any] | None:
            nonlocal cached
            if prebuilt:
                return prebuilt.unpack(folder)
            if second and (facts := second.copy(key, folder, pinned, self.log)) is not None:
                cached = True
                return facts
            return build(folder)

        try:
            held = self.cache.store.ensure(key, fill, check or (lambda _: None))
            entry = self._held[key] = self.enter_context(held)
            cached = cached or entry.cached
            return entry
        finally:
            if step and is_new and prebuilt:
                notes["worker"] = prebuilt.worker
                self.log.step(step, prebuilt.seconds, prebuilt.cached, **notes)
            elif step and is_new:
                self.log.step(step, 0.0 if cached else time.monotonic() - start, cached, **notes)

    def facts(self, question: Sequence[object], find: Build) -> Mapping[str, Any]:
        """Return `find`'s answer to a question. Each halo has its own, as formats differ."""
        with self.cache.store.ensure(make_key("probe", core_digest(), question), find) as entry:
            return entry.facts

    def scratch(self) -> Path:
        """Return a new folder, which goes when the leases end."""
        import tempfile

        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="halo-")))
