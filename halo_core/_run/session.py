"""One use of halo: its cases, its cache, its toolchains, and where its jobs go."""

import contextlib
import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import attrs

from halo_core._build.fingerprint import Fingerprints
from halo_core._cache.leases import Cache, Leases
from halo_core._iree import flags as iree_flags
from halo_core._iree import toolchains
from halo_core._plan import arguments, benchmark_settings, hardware
from halo_core._plan.catalogue import Catalogue
from halo_core._plan.hardware import Choice
from halo_core._plan.overlap import Outputs
from halo_core._run.executor import Executor, LocalExecutor
from halo_core._system import machine
from halo_core._system.progress import Observer
from halo_core._values.cases import Case, Variant
from halo_core._values.devices import Device, Place
from halo_core._values.errors import Unavailable, UsageError, nearest
from halo_core._values.jobs import Job
from halo_core._values.options import Options
from halo_core._values.references import INTERPRETER, NO_REFERENCE, OTHER_DEVICE, OTHER_TOOLCHAIN
from halo_core._values.toolchain import Toolchain


class RemoteHost(Protocol):
    """Another machine, which has the devices."""

    def place(self, choice: Choice) -> Place: ...


class Remote(Executor, RemoteHost, Protocol):
    """Other machines, which have the devices and run the jobs."""


# Takes the session, and its toolchains with the choice that named each.
Connect = Callable[["Session", Mapping[Toolchain, str | None]], Remote]


class Session(contextlib.ExitStack):
    def __init__(
        self,
        options: Options,
        observer: Observer,
        cases: Sequence[Case] = (),
        connect: Connect | None = None,
        outputs: Outputs | None = None,
    ) -> None:
        """`cases` stand beside the plugins' own. With `connect`, jobs run on other machines."""
        super().__init__()
        self.options, self.observer, self._connect = options, observer, connect
        self._warned: set[str] = set()
        self._warning = threading.Lock()
        self._toolchains: dict[Toolchain, str | None] = {}
        self._versions: dict[str, str] = {}
        self._place = functools.cache(self.place)
        self._outputs = outputs or Outputs()
        self._outputs.add_options(options)
        with self._outputs.watching():
            self.catalogue = Catalogue(options, self.warn, cases)
        self.registry = self.catalogue.registry
        self.cache = self.enter_context(Cache(options, self.registry.fetchers, observer))
        self.probe = hardware.prober(self.cache, lambda: self.toolchain)
        self.accepts = hardware.acceptor(self.cache, lambda: self.toolchain)
        # For jobs that are built and judged here and run there: a host or a pack, set before
        # planning. A pack's results name their run, so that collecting twice counts once.
        self.host: RemoteHost | None = None
        self.run_name: str | None = None
        # Toolchains that a command knows by names of its own, each built when it is first wanted.
        self.builds: dict[str, Callable[[], Toolchain]] = {}

    def fingerprints(self) -> Fingerprints:
        """Return what names jobs by all that decides their records, as resuming needs."""
        plugins = [(plugin.module, plugin.version) for plugin in self.registry.plugins]
        return Fingerprints(self.cache, plugins)

    def warn(self, text: str) -> None:
        """Warn of something that belongs to no record, once."""
        with self._warning:
            if text not in self._warned:
                self._warned.add(text)
                self.observer.warning(text)

    @functools.cached_property
    def toolchain(self) -> Toolchain:
        return self.find_toolchain(self.options.iree)

    def named(self, choice: str) -> str:
        """Return the version that `latest` or `nightly` is for the whole session, or the choice."""
        if toolchains.is_name(choice) and choice not in self._versions:
            from halo_core._iree import releases

            with Leases(self.cache, "toolchain") as leases:
                self._versions[choice] = releases.named(leases, choice)
        return self._versions.get(choice, choice)

    def find_toolchain(self, choice: str | None) -> Toolchain:
        """Return the toolchain of a release or a folder, which lasts as long as the session."""
        if choice is None:
            found = toolchains.installed()
        elif choice in self.builds:
            found = self.builds[choice]()
        else:
            from halo_core._iree import releases

            choice = self.named(choice)
            found = releases.resolve(self.enter_context(Leases(self.cache, "toolchain")), choice)
        self._toolchains[found] = self._toolchains.get(found) or choice
        return found

    @functools.cached_property
    def _remote(self) -> Remote | None:
        """Workers that lack a toolchain found so far are refused; a later one fails its jobs."""
        if self._connect is None:
            return None
        if not self._toolchains:
            self.find_toolchain(self.options.iree)
        return self._connect(self, self._toolchains)

    @property
    def executor(self) -> Executor:
        threads = self.options.jobs or machine.cores()
        return self._remote or LocalExecutor(self.cache, self.registry, threads)

    def place(
        self, text: str, *, runs: bool, sku: str | None = None, run_flags: tuple[str, ...] = ()
    ) -> Place:
        """Return the place for a `--device`. `sku` and `run_flags` are a case's own."""
        choice = self._choice(text, runs, sku, run_flags)
        if other := self._remote or self.host:
            return other.place(choice)
        return self.place_here(choice)

    def _choice(self, text: str, runs: bool, sku: str | None, flags: Sequence[str]) -> Choice:
        flags = tuple(iree_flags.expand([*self.options.run_flags, *flags]))
        text = arguments.device(text, self.registry.devices)
        return Choice(text, runs, self.options.sku or sku, flags)

    def place_here(self, choice: Choice) -> Place:
        return hardware.resolve(choice, self.registry.devices, self.probe, self.accepts)

    def _place_for(self, case: Case, choice: str, *, runs: bool) -> Place:
        """Return where a case goes, given what it says of its device, SKU and last stage."""
        choice = choice if self.options.devices else case.device or choice
        try:
            runs = runs and case.last_stage != "compile"
            return self._place(choice, runs=runs, sku=case.sku, run_flags=case.run_flags)
        except UsageError as error:  # The case's own device is unknown; other jobs go on.
            problem = f"{error} A plugin adds a device in a few lines."
            return Place(Device(choice, choice), problem=problem)

    def plan(
        self,
        *,
        runs: bool,
        every_edition: bool = False,
        toolchain: Toolchain | None = None,
        variants: Sequence[str] | None = None,
    ) -> list[Job]:
        """Return the selected jobs. `toolchain` and `variants` stand in for the options' own."""
        with self._outputs.watching():
            jobs = self._plan(runs, every_edition, toolchain or self.toolchain, variants)
        self._outputs.clear_with(jobs, self.cache)
        return jobs

    def _plan(
        self, runs: bool, every_edition: bool, toolchain: Toolchain, variants: Sequence[str] | None
    ) -> list[Job]:
        options, selection = self.options, self.catalogue.selection
        choices = options.devices or (self.registry.devices if every_edition else ["cpu"])
        placed = {
            (case.name, self._place_for(case, choice, runs=runs)): case
            for choice in choices
            for case in selection.on(
                self._place(choice, runs=runs, sku=None).device, every_edition=every_edition
            )
        }
        jobs = self.catalogue.jobs(
            [(case, place) for (_, place), case in placed.items()],
            list(dict.fromkeys(variants or options.variants or ["default"])),
            toolchain,
        )
        if options.outputs and len(jobs) > 1:
            raise UsageError(f"--output saves one job's results, and this selects {len(jobs)}.")
        if not all(text.startswith(("@", "+")) or text in ("", "-") for text in options.outputs):
            raise UsageError("--output is @FILE, such as @result.npy, +FILE, -, or empty to skip.")
        jobs = list(map(benchmark_settings.to_place, jobs))
        name = options.reference
        return jobs if name is None else [self._with_reference(job, name) for job in jobs]

    def _with_reference(self, job: Job, name: str) -> Job:
        """Return the job with a reference: beside --expected_output, or in place of a case's."""
        known = [INTERPRETER, NO_REFERENCE, *self.registry.references]
        argument, case = name.partition(":")[2], job.case
        if not self.options.expected:
            case = attrs.evolve(case, expected=[None] * len(case.expected))
            job = attrs.evolve(
                job, case=attrs.evolve(case, checks={}) if name == NO_REFERENCE else case
            )
        plain = attrs.evolve(job, flags=(), tuning_spec=None, variant=Variant("default"))
        if name.startswith(OTHER_DEVICE) and argument:
            choice = self._choice(argument, True, None, ())
            place = self._remote.place(choice) if self._remote else self.place_here(choice)
            other = attrs.evolve(plain, place=place)
        elif name.startswith(OTHER_TOOLCHAIN) and argument:
            other = attrs.evolve(plain, toolchain=self.find_toolchain(argument))
        elif name in known:
            other = None
        else:
            hint = nearest(name, [*known, f"{OTHER_DEVICE}NAME", f"{OTHER_TOOLCHAIN}VERSION"])
            raise UsageError(f"there is no reference {name!r}.{hint}")
        if other == job:
            raise UsageError(f"{job.label} would be its own reference; name another than {name}.")
        return attrs.evolve(job, reference=name, reference_job=other)

    def only_job(self, command: str, *, runs: bool, toolchain: Toolchain | None = None) -> Job:
        """Return the selected job, for a command that takes one and no more."""
        job, *others = self.plan(runs=runs, toolchain=toolchain)
        if others:
            raise UsageError(
                f"{command} takes one job, and this selects {len(others) + 1}: "
                f"{job.label}; {others[0].label}{'; ...' if others[1:] else '.'}"
            )
        if job.skip:
            raise UsageError(f"{job.label}: {job.skip}")
        if job.place.problem:
            raise Unavailable(f"{job.label}: {job.place.problem}")
        return job
