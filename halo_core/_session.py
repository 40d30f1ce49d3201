"""One use of halo, from its options to its records. The command line and the tests share it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from halo_core import _expectations, _hardware, _machine, _plan, _registry, _targets, hookspecs
from halo_core._artifacts import File, Url
from halo_core._errors import UsageError
from halo_core._iree import cards, toolchains
from halo_core._options import Options, workshop
from halo_core._process import Supervisor
from halo_core._records import Record
from halo_core._toolchain import Toolchain
from halo_core._values import Case, Device, clean_flags
from halo_core._workshop import Desk, Observer, Workshop

if TYPE_CHECKING:
    from halo_core._cluster.client import Cluster


class Session(contextlib.ExitStack):
    def __init__(self, options: Options, observer: Observer, cases: Sequence[Case] = ()) -> None:
        """`cases` stand beside the plugins' own, in place of any of the same name."""
        super().__init__()
        self.options = options
        self._observer = observer
        self._warned: set[str] = set()
        self._warning = threading.Lock()
        self._supervisor = Supervisor(options.timeout, options.deadline)
        self.targets = _targets.expand(options.targets)
        one_offs = options.one_off.cases(self.targets)
        plugins = _registry.discover(options.plugins, self.warn)
        only_files = 0 < len(one_offs) == len(self.targets) and not options.expectations
        self.registry = _registry.Registry(
            plugins,
            hookspecs,
            self.targets,
            self.warn,
            has_cases=lambda plugin: not only_files or plugin.version is None,  # For speed.
        )
        self.cases = {**self.registry.cases, **{case.name: case for case in (*one_offs, *cases)}}
        self._load = functools.cache(_expectations.load)
        self.probe = functools.cache(lambda driver: self._cards(driver))
        self._resolve = functools.cache(self.place)
        self._toolchains: dict[Toolchain, str | None] = {}  # With the choice that named each.

    def warn(self, text: str) -> None:
        with self._warning:
            if text not in self._warned:
                self._warned.add(text)
                self._observer.warning(text)

    @functools.cached_property
    def shop(self) -> Workshop:
        shop = workshop(self.options, self.registry, self._supervisor, self._observer)
        self.callback(shop.workers.close)
        return shop

    @functools.cached_property
    def cluster(self) -> "Cluster | None":
        """Workers are asked for the toolchains found so far, so find them all first."""
        options = self.options
        if options.cluster is None:
            return None
        from halo_core._cluster import require

        require()
        from halo_core._cluster.client import connect

        used = self._toolchains or {self.toolchain: options.iree}
        return self.enter_context(connect(options, self.shop, self.registry, used, self.warn))

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return self.find_toolchain(self.options.iree)

    def find_toolchain(self, choice: str | None) -> Toolchain:
        if choice is None:
            found = toolchains.installed()
        else:
            from halo_core import _releases

            found = _releases.resolve(self.enter_context(Desk(self.shop, "toolchain")), choice)
        self._toolchains[found] = self._toolchains.get(found) or choice
        return found

    def _cards(self, driver: str) -> Sequence[cards.Card]:
        return cards.probe(self._supervisor, self.toolchain, driver)

    def place(self, choice: str, *, runs: bool, sku: str | None = None) -> _hardware.Place:
        if self.cluster:
            return self.cluster.place(choice, runs=runs, sku=sku)
        devices, sku = self.registry.devices, self.options.sku or sku
        return _hardware.resolve(choice, devices, self.probe, runs=runs, sku=sku)

    def _place_for(self, case: Case, choice: str, *, runs: bool) -> _hardware.Place:
        """Where a case goes, given what it says of its device, its SKU and its last stage."""
        choice = choice if self.options.devices else case.device or choice
        try:
            return self._resolve(choice, runs=runs and case.last_stage != "compile", sku=case.sku)
        except UsageError as error:  # The case's own device is unknown; other jobs go on.
            problem = f"{error} A plugin adds a device in a few lines."
            return _hardware.Place(Device(choice, choice), problem=problem)

    @functools.cached_property
    def selection(self) -> _plan.Selection:
        owners = {name: plugin.name for name, plugin in self.registry.owners.items()}
        return _plan.select(self.cases, owners, self.targets, self.options.names, self.options.tags)

    def expectations(self, case: Case) -> list[_expectations.Expectations]:
        """A plugin's own file speaks for its own cases alone; a lab's files come after it."""
        owner = self.registry.owners.get(case.name)
        found = [self._load(owner.expectations)] if owner and owner.expectations else []
        if case.expectations:
            found.append(_expectations.parse(case.expectations, f"the case {case.name}"))
            for text in found[-1].strays([case.name], lambda _: False):
                self.warn(text)
        return [*found, *map(self._load, self.options.expectations)]

    def report_strays(self, cases: Sequence[Case]) -> None:
        """Warn of rules that match no case, in every file that speaks for one of `cases`."""
        owners = dict.fromkeys(self.registry.owners.get(case.name) for case in cases)
        shipped = [owner.expectations for owner in owners if owner and owner.expectations]
        for path in (*shipped, *self.options.expectations):
            for text in self._load(path).strays(self.cases, self._can_be_built):
                self.warn(text)

    def _can_be_built(self, name: str) -> bool:
        """Whether a plugin makes such a case on demand, as it does for a kernel's shape."""
        try:
            again = _registry.Registry(self.registry.plugins, hookspecs, [name], lambda _: None)
        except UsageError:
            return False
        return name in again.cases

    def listed(self) -> list[Case]:
        """The selected cases in every edition, with a warning for what is weak in each."""
        names = self.options.devices or self.registry.devices
        cases = self.selection.all_editions([self.place(n, runs=False).device for n in names])
        self.report_strays(cases)
        for case in cases:
            for text in case.warnings:
                self.warn(f"{case.name}: {text}")
        return cases

    def plan(
        self,
        *,
        runs: bool,
        every_edition: bool = False,
        toolchain: Toolchain | None = None,
        variants: Sequence[str] | None = None,
    ) -> list[_plan.Job]:
        """The selected jobs. `toolchain` and `variants` stand in for the options' own."""
        options, selection = self.options, self.selection
        choices = options.devices or (self.registry.devices if every_edition else ["cpu"])
        places = {self.place(choice, runs=runs): choice for choice in choices}
        jobs = _plan.jobs(
            selection,
            list(places),
            list(dict.fromkeys(variants or options.variants or ["default"])),
            toolchain or self.toolchain,
            self.registry.variants,
            self.expectations,
            every_edition=every_edition,
            own_place=lambda case, place: self._place_for(case, places[place], runs=runs),
        )
        self.report_strays([job.case for job in jobs])
        if not jobs:
            raise UsageError(self.why_empty())
        spec = options.tuning_spec
        extras: dict[str, Any] = {
            "flags": clean_flags(options.flags),
            "benchmark_flags": clean_flags(options.benchmark_flags),
            "tuning_spec": None if spec is None else Url(spec) if "://" in spec else File(spec),
        }
        return [attrs.evolve(job, **extras) for job in jobs] if any(extras.values()) else jobs

    def why_empty(self) -> str:
        if self.cases:
            return "nothing is selected: no case is left after -m and -k."
        return "there are no cases: install a plugin, or name an .mlir file."

    def run(self, jobs: Sequence[_plan.Job], goal: str, emit: Callable[[Record], None]) -> None:
        from halo_core import _runner, _timing

        if self.cluster:
            self.cluster.run(jobs, goal, emit)
            return
        threads = self.options.jobs or _machine.cores()
        launches = self.options.launches or _timing.LAUNCHES
        _runner.run(jobs, goal, self.shop, self.registry, emit, threads=threads, launches=launches)
