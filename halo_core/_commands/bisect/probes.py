"""Comparisons and locations for a search among toolchains, through its journal."""

import functools
from collections.abc import Callable, Collection

import attrs
from msgspec import structs

from halo_core._cache.leases import Leases
from halo_core._commands.bisect.search import Compare
from halo_core._commands.compare.record import Comparison
from halo_core._commands.compare.task import Comparator, plan
from halo_core._commands.locate.record import Cure, Location
from halo_core._commands.locate.task import Locator
from halo_core._commands.repro import script as repro
from halo_core._commands.tune.record import Standings
from halo_core._commands.tune.tasks import UNTUNED, Race, score
from halo_core._iree import backends
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import deep
from halo_core._run.driver import Driver
from halo_core._run.journal import Journal
from halo_core._run.judging import build_with_inputs
from halo_core._run.session import Session
from halo_core._run.tasks import Unit
from halo_core._run.trials import Trial
from halo_core._search import dispatch_times
from halo_core._values.errors import Exhausted, HaloError, Stopped
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions, SideOptions
from halo_core._values.records import Record

_RACE_SECONDS = 3

Told = Callable[[Comparison, bool], None]  # Hears a comparison, and whether it is the journal's.


def blamed(found: Comparison) -> tuple[str | None, str | None]:
    """Return the base's and the head's name for the dispatch behind a slowdown, if one is."""
    if found.verdict != "slower" or not found.dispatch:
        return None, None
    return found.dispatches[0].base, found.dispatches[0].head


@attrs.frozen(kw_only=True)
class Reporter(Locator):
    """Always leaves a folder: where `locate` has no reproducer, the whole job is one."""

    def find(self, trial: Trial, registry: Registry) -> Location:
        try:
            found = super().find(trial, registry)
        except (Stopped, Exhausted):
            raise
        except HaloError as error:
            found = Location(verdict="unexplained", message=f"It was not located: {error}")
        if not found.folder:
            script = repro.write(trial.job, trial.leases.cache, self.folder_for(trial.job))
            found.folder = str(script.parent)
        return found


@attrs.frozen(kw_only=True)
class DispatchFinder(Locator):
    """Names the first dispatch at fault, and writes no reproducer."""

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        trial = super().prepare(job, leases, registry)
        try:
            with trial.runner.sharing():
                built = (
                    build_with_inputs(job, self.goal, policy.QUICK, leases)
                    if trial.is_sound
                    else trial.build
                )
        except Exception as error:
            return trial.failed(error)
        return structs.replace(trial, build=built, error=trial.error or built.error)

    def find(self, trial: Trial, registry: Registry) -> Location:
        with trial.runner.sharing():
            trace = deep.trace(trial.build, trial.runner).trace
        faults = trace.unfinished or trace.faults
        return Location(dispatch=faults[0].dispatch if faults else None)


@attrs.frozen(kw_only=True)
class Lister(DispatchFinder):
    """Names a job's dispatch, if it has no other."""

    def find(self, trial: Trial, registry: Registry) -> Location:
        names = [dispatch.name for dispatch in dispatch_times.listed(trial)]
        return Location(dispatch=names[0] if len(names) == 1 else None)


class Probes:
    """Compares and locates the selected jobs, by their labels.

    A job that the end of the run cuts off gets an error for its answer.
    """

    def __init__(self, session: Session, how: CompareOptions, journal: Journal, told: Told) -> None:
        self._session, self._deciding, self._told = session, how, told
        self._driver = Driver(session, journal)

    def jobs(self, toolchain: str) -> dict[str, Job]:
        units, _ = self._plan(toolchain, toolchain, self._deciding)
        return {unit[-1].label: unit[-1] for unit in units}

    def compare(
        self,
        labels: Collection[str],
        base: str,
        head: str,
        threshold: float | None,
        *,
        explains: bool = False,
        among: int | None = None,
    ) -> dict[str, Comparison]:
        """With no `threshold`, only check the sides. The error rate is shared `among` so many."""
        if not labels:
            return {}
        deciding = structs.replace(self._deciding, threshold=threshold or 0.0)
        pairs, task = self._plan(base, head, deciding)
        task = attrs.evolve(
            task, times=threshold is not None, explains=explains, comparisons=among or len(labels)
        )
        found = {}

        def take(is_old: bool, _: Unit, record: Record) -> None:
            assert isinstance(record, Comparison)
            found[record.label] = record
            self._told(record, is_old)

        units = [pair for pair in pairs if pair[-1].label in labels]
        self._driver.run(units, task, *(functools.partial(take, old) for old in (False, True)))
        return found

    def probe(self, label: str) -> Compare:
        return functools.partial(self.one, label)

    def one(
        self, label: str, base: str, head: str, threshold: float | None, *, explains: bool = False
    ) -> Comparison:
        found = self.compare([label], base, head, threshold, explains=explains)[label]
        self._session.cache.supervisor.check()
        if found.exhausted:
            raise Exhausted(found.message)
        return found

    def restoring(self, label: str, good: str, bad: str, threshold: float) -> list[Cure]:
        """Return the flags with which a slow toolchain is as quick as a good one, if there are any.

        A short race picks among the device's own flags, and a comparison then has to agree.
        """
        base, head = (self.jobs(name)[label] for name in (good, bad))
        axes = backends.of(head.place.device.driver).tuning_axes
        choices = [tuple(f"--iree-{word}" for word in one.split()) for axis in axes for one in axis]
        unit = [base, *(attrs.evolve(head, flags=(*head.flags, *flags)) for flags in choices)]
        task = Race(seconds=_RACE_SECONDS, limit=self._deciding.budget, skips_errors=True)
        (standings,) = Driver(self._session).ask([unit], task)
        samples = standings.samples_ms if isinstance(standings, Standings) else {}
        times = {place: score(own) for place, own in samples.items() if own}
        near = [p for p in times if p and times[p] < (1 + threshold) * times.get(UNTUNED, 0)]
        for flags in sorted((choices[place - 1] for place in near), key=len)[:2]:
            deciding = structs.replace(self._deciding, threshold=threshold)
            sides = SideOptions(good), SideOptions(bad, flags=flags)
            pairs, compare = plan(self._session, *sides, deciding, timed_calls=True)
            (found,) = self._driver.ask(pairs, attrs.evolve(compare, explains=False))
            if isinstance(found, Comparison) and found.verdict in ("same", "faster"):
                return [Cure(flags=list(flags))]
        return []

    def locate(self, labels: Collection[str], toolchain: str, task: Locator) -> dict[str, Location]:
        jobs = self.jobs(toolchain) if labels else {}
        units = [(job,) for label, job in jobs.items() if label in labels]
        return {r.label: r for r in self._driver.ask(units, task) if isinstance(r, Location)}

    def _plan(
        self, base: str, head: str, deciding: CompareOptions
    ) -> tuple[list[Unit], Comparator]:
        return plan(self._session, SideOptions(base), SideOptions(head), deciding, timed_calls=True)
