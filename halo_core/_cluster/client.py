"""A connection to a cluster, as a session uses it: for places, and to run jobs."""

import collections
import contextlib
import functools
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import attrs
import distributed

from halo_core._build import compiling
from halo_core._cache.leases import Cache, Leases, second_cache_location
from halo_core._cluster import launch, protocol
from halo_core._cluster.dispatch import Dispatcher, Pool, Submission
from halo_core._cluster.packing import Packer
from halo_core._cluster.roster import Roster
from halo_core._iree import toolchains
from halo_core._plan import hardware
from halo_core._plan.registry import Registry
from halo_core._run.executor import Take
from halo_core._run.tasks import Task, Unit
from halo_core._run.trials import unstarted
from halo_core._system import sources
from halo_core._system.folders import data_folder
from halo_core._values.devices import Device, Place
from halo_core._values.errors import HaloError, Unavailable, UsageError
from halo_core._values.options import Options
from halo_core._values.records import JobRecord, Record
from halo_core._values.toolchain import Toolchain

Warn = Callable[[str], None]

_CONNECT_TIME = 10


@contextlib.contextmanager
def connect(
    options: Options,
    cache: Cache,
    registry: Registry,
    used: Mapping[Toolchain, str | None],
    warn: Warn,
) -> Iterator["Cluster"]:
    """Connect to the cluster. `used` has each toolchain, with the choice that named it."""
    assert options.cluster is not None
    count = launch.local_count(options.cluster)
    plugin_files = {p.module: Path(p.name) for p in registry.plugins if p.version is None}
    packer = Packer(cache, plugin_files)
    second = second_cache_location(options)
    agreed = protocol.RunConfig(
        run=f"halo-{uuid.uuid4().hex[:16]}",
        options=Options(
            timeout=options.timeout,
            offline=options.offline,
            mirrors=options.mirrors,
            find_links=tuple(place for place in cache.find_links if count or "://" in place),
            # A folder of this machine's would mean nothing elsewhere.
            second_cache=second if count or "://" in (second or "") else None,
        ),
        plugins=protocol.describe(registry.plugins),
        plugin_files=plugin_files,
        files=packer.files(path for name in plugin_files for path in sources.own_sources(name)),
        devices=registry.devices,
        toolchains=_wanted(cache, used),
        data_folder=data_folder(),
        is_local=count is not None,
    )
    with contextlib.ExitStack() as stack:
        # What goes wrong reaches the user in the records.
        stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        if count:
            client = stack.enter_context(launch.local(count, options, cache.supervisor))
        else:
            client = stack.enter_context(_client(options))
        roster = stack.enter_context(Roster(client, agreed, packer.paths, cache.observer, warn))
        if not roster.offers:
            none = [f"{options.cluster} has no workers. Start one with `halo worker`."]
            raise Unavailable("\n".join(roster.refusals or none))
        for refusal in roster.refusals:
            warn(refusal)
        yield Cluster(client, agreed, used, roster, packer, cache, registry, options.sku, warn)


def _wanted(cache: Cache, used: Mapping[Toolchain, str | None]) -> list[protocol.Wanted]:
    return [
        protocol.Wanted(
            toolchain,
            compiling.toolchain_digest(cache.store, toolchain),
            protocol.platform(),
            toolchain.version if choice and toolchains.is_fetched(choice) else None,
        )
        for toolchain, choice in used.items()
    ]


def _client(options: Options) -> Any:
    address, security = launch.secured(options.cluster or "", options)
    try:
        return distributed.Client(
            address,
            security=security,
            timeout=min(_CONNECT_TIME, options.timeout),
            set_as_default=False,
        )
    except (OSError, RuntimeError, distributed.comm.core.FatalCommClosedError) as error:
        raise launch.unreachable(address, error) from None


def _no_cards(device: Device) -> NoReturn:
    raise Unavailable(f"no worker has a {device.driver} device.")


@attrs.define(slots=False)
class Cluster:
    _client: Any
    _terms: protocol.RunConfig
    _used: Mapping[Toolchain, str | None]  # It grows as a search comes to more toolchains.
    _roster: Roster
    _packer: Packer
    _cache: Cache
    _registry: Registry
    _sku: str | None
    _warn: Warn
    _pools: dict[Place, Pool] = attrs.field(init=False, factory=dict)

    @functools.cached_property
    def _offers(self) -> Sequence[protocol.Offer]:
        """Those at the start, so that the same choice always gives the same place."""
        return list(self._roster.offers.values())

    def place(self, asked: hardware.Choice) -> Place:
        """Return a device's place. One SKU serves it for the whole run, so that times compare.

        A case's own SKU is preferred and, as on one machine, taken for granted.
        """
        devices, sku = self._terms.devices, asked.sku
        (choice, card), here = asked.parts(devices), hardware.resolve(asked, devices, _no_cards)
        if card:
            raise UsageError(f"on a cluster, workers pick the card: {choice} cannot have a number.")
        if not asked.runs and not here.problem:
            return here
        every = [place for offer in self._offers for place in offer.places[choice]]
        by_pool = {(p.device.name, p.card.sku): p for p in every if p.card}
        slots = collections.Counter((p.device.name, p.card.sku) for p in every if p.card)
        fitting = [pool for pool in sorted(slots) if self._sku in (None, pool[1])]
        if not fitting:
            self._warn(problem := self._lack(choice))  # Now, and not after the other jobs.
            return attrs.evolve(here, problem=problem)
        pool = max(fitting, key=lambda pool: (pool[1] == sku, slots[pool]))
        if others := [other[1] for other in fitting if other != pool and pool[1] != sku]:
            self._warn(f"{choice} runs on {pool[1]}; --sku picks {' or '.join(others)} instead.")
        place = hardware.placed(devices[pool[0]], by_pool[pool].card, sku)
        self._pools[place] = pool
        return place

    def _lack(self, choice: str) -> str:
        every = (p for offer in self._offers for places in offer.places.values() for p in places)
        known = sorted({f"{p.device.name} ({p.card.sku})" for p in every if p.card})
        wanted = f"{choice} ({self._sku})" if self._sku else choice
        return f"no worker has the device {wanted}. The workers have {', '.join(known)}."

    def run(self, units: Sequence[Unit], task: Task, take: Take) -> None:
        def finished(unit: Unit, result: Record | HaloError | None) -> None:
            with contextlib.ExitStack() as stack:
                leases = [stack.enter_context(Leases(self._cache, job.label)) for job in unit]
                if not isinstance(result, Record):  # No worker made a record, so it is made here.
                    found = [
                        unstarted(job, task.goal, held, self._registry)
                        for job, held in zip(unit, leases, strict=True)
                    ]
                    failed = [t.failed(result) if result and t.is_sound else t for t in found]
                    result = task.conclude(failed, self._registry)
            if isinstance(result, JobRecord):
                result.plugins = self._registry.versions
            take(unit, result)

        submissions = []
        for jobs in units:
            if all(job.skip for job in jobs) or jobs[0].place.problem:
                finished(jobs, None)
            else:
                runs = jobs[0].reach(task.goal) != "compile"
                submissions.append(Submission(jobs, self._pools[jobs[0].place] if runs else ()))
        Dispatcher(
            self._client,
            attrs.evolve(self._terms, toolchains=_wanted(self._cache, self._used)),
            self._roster,
            self._packer,
            self._cache.supervisor,
            task,
            finished,
        ).run(submissions)
