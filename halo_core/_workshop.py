"""What one run shares between its jobs, and what each job holds while it lasts."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import attrs

from halo_core._errors import Failure
from halo_core._process import Supervisor
from halo_core._store import Build, Entry, Store
from halo_core._urls import Network
from halo_core._workers import Workers


class Observer:
    """Hears how a run is going, from any thread. This one says nothing."""

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        """A job began something slow or, with `done`, got further in a download."""

    def idle(self, job: str) -> None:
        """A job has nothing under way."""

    def warning(self, text: str) -> None:
        """Something the user should know, which changes no verdict."""


class Lender(Protocol):
    """A second cache."""

    def lend(
        self, desk: "Desk", key: str, folder: Path, pinned: str | None
    ) -> Mapping[str, Any] | None: ...

    def recall(self, desk: "Desk", key: str) -> str | None: ...


@attrs.frozen
class Built:
    """What came of building an entry on another machine: its files and facts, or its failure."""

    worker: str
    cached: bool
    seconds: float
    files: Mapping[str, bytes] = attrs.field(factory=dict)
    facts: Mapping[str, Any] = attrs.field(factory=dict)
    failure: str | None = None

    def unpack(self, folder: Path) -> Mapping[str, Any]:
        if self.failure is not None:
            raise Failure(self.failure)
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return self.facts


@attrs.define
class Workshop:
    store: Store
    supervisor: Supervisor
    workers: Workers
    network: Network
    observer: Observer
    # Download unpinned URLs again; `refreshed` holds those that this run has.
    refresh: bool = False
    refreshed: set[str] = attrs.field(factory=set)
    second_cache: Lender | None = None
    built: Mapping[str, Built] = attrs.field(factory=dict)  # By key.


class Desk(contextlib.ExitStack):
    """One job's leases on cache entries, with the steps and warnings for its record."""

    def __init__(self, shop: Workshop, label: str) -> None:
        super().__init__()
        self.shop = shop
        self.label = label
        self.steps: list[dict[str, Any]] = []
        self.warnings: list[str] = []
        self._held: dict[str, Entry] = {}

    def ensure(
        self,
        key: str,
        build: Build,
        step: str | None = None,
        pinned: str | None = None,
        **notes: object,
    ) -> Entry:
        """An entry that stays until the job ends. With `step`, the record shows it.

        `pinned` is the digest that its one file must have.
        """
        if key in self._held:
            return self._held[key]
        start, cached = time.monotonic(), False
        built, lender = self.shop.built.get(key), self.shop.second_cache

        def fill(folder: Path) -> Mapping[str, Any] | None:
            nonlocal cached
            if built:
                return built.unpack(folder)
            if lender and (facts := lender.lend(self, key, folder, pinned)) is not None:
                cached = True
                return facts
            return build(folder)

        try:
            entry = self._held[key] = self.enter_context(self.shop.store.ensure(key, fill))
            cached = cached or entry.cached
            return entry
        finally:
            if step and built:
                self.step(step, built.seconds, built.cached, **notes, worker=built.worker)
            elif step:
                self.step(step, 0.0 if cached else time.monotonic() - start, cached, **notes)

    def facts(self, key: str, find: Build) -> Mapping[str, Any]:
        """A cached answer, where the files are not needed."""
        with self.shop.store.ensure(key, find) as entry:
            return entry.facts

    def step(self, name: str, seconds: float, cached: bool = False, **notes: object) -> None:
        self.steps.append({"name": name, "cached": cached, "seconds": round(seconds, 3), **notes})

    def say(self, text: str, done: int = 0, total: int | None = None) -> None:
        self.shop.observer.activity(self.label, text, done, total)

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self.warnings.append(text)

    def scratch(self) -> Path:
        """A folder that goes when the job ends."""
        import tempfile

        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="halo-")))


def shown(argv: Sequence[str | Path]) -> list[str]:
    """A command as a record holds it: the tool by its name."""
    return [Path(argv[0]).name, *map(str, argv[1:])]
