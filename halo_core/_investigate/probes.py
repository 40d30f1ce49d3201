"""The questions that a search asks of toolchains, with answers that outlast an interruption."""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import attrs
import msgspec
from msgspec import structs

from halo_core._build.fingerprint import Fingerprints
from halo_core._build.programs import build
from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint
from halo_core._investigate import dispatch_times, repro
from halo_core._investigate.answers import Answers, R
from halo_core._investigate.bisect import Probe
from halo_core._investigate.compare import Comparator, plan
from halo_core._investigate.locate import Location, locate
from halo_core._plan.registry import Registry
from halo_core._run import deep, recording, trials
from halo_core._run.driver import execute
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._run.trials import Trial
from halo_core._system.faults import as_halo_error
from halo_core._values.errors import Exhausted, HaloError, Stopped
from halo_core._values.jobs import Job
from halo_core._values.options import Deciding, Setup
from halo_core._values.records import Comparison, Record


def blamed(found: Comparison) -> tuple[str | None, str | None]:
    """Return the base's and the head's name for the dispatch behind a slowdown, if one is."""
    if found.verdict != "slower" or not found.dispatch:
        return None, None
    return found.dispatches[0].base, found.dispatches[0].head


class Located(Record, kw_only=True):
    location: Location = msgspec.field(default_factory=Location)


@attrs.frozen(kw_only=True)
class Locator(Task):
    """`locate` as a task, so that it runs where the job's device is."""

    goal: str = "check"

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        return trials.unstarted(job, self.goal, leases, registry)

    def measures(self, prepared: Sequence[Trial]) -> bool:
        return False

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        (trial,) = prepared
        job = trial.job
        record = Located(case=job.case.name, device=job.place.device.name, variant=job.variant.name)
        try:
            if trial.error:
                raise trial.error
            record.location = self.find(trial, registry)
        except Exception as error:
            recording.set_error(record, as_halo_error(error))
        return record

    def find(self, trial: Trial, registry: Registry) -> Location:
        """Return what `locate` finds. Where it leaves no reproducer, the whole job is one."""
        assert self.folder
        self.folder.mkdir(parents=True, exist_ok=True)
        job, leases = trial.job, trial.leases
        folder = Path(tempfile.mkdtemp(prefix=f"{job.file_name}-", dir=self.folder))
        try:
            found = locate(job, leases, registry, folder)
        except (Stopped, Exhausted):
            raise
        except HaloError as error:
            found = Location(verdict="unexplained", message=f"It was not located: {error}")
        if not found.folder:
            repro.write(job, leases.cache, folder)
        return structs.replace(found, folder=str(folder))


@attrs.frozen(kw_only=True)
class Tracer(Locator):
    """Names the first dispatch at fault, and writes no reproducer."""

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        trial = super().prepare(job, leases, registry)
        try:
            with trial.runner.sharing():
                built = build(job, self.goal, leases) if trial.is_sound else trial.build
        except Exception as error:
            return trial.failed(error)
        return structs.replace(trial, build=built, error=trial.error or built.error)

    def find(self, trial: Trial, registry: Registry) -> Location:
        with trial.runner.sharing():
            trace = deep.trace(trial.build, trial.runner, trial.leases).trace
        faults = trace.unfinished or trace.faults
        return Location(dispatch=faults[0].dispatch if faults else None)


@attrs.frozen(kw_only=True)
class Lister(Tracer):
    """Names a job's dispatch, if it has no other."""

    def find(self, trial: Trial, registry: Registry) -> Location:
        names = [dispatch.name for dispatch in dispatch_times.listed(trial)]
        return Location(dispatch=names[0] if len(names) == 1 else None)


@attrs.define(slots=False)
class Probes:
    """Compares and locates the selected jobs, by their labels, here or on the cluster.

    A job that the end of the run cuts off gets an error for its answer.
    """

    _session: Session
    _deciding: Deciding
    answers: Answers
    _told: Callable[[Comparison, bool], None]  # Hears each comparison, and if it is an old one.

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
        question = [base, head, threshold, explains, task.times and task.settings]
        units = [pair for pair in pairs if pair[-1].label in labels]
        return self._answers(units, task, question, Comparison, self._told)

    def probe(self, label: str) -> Probe:
        return functools.partial(self.one, label)

    def one(
        self, label: str, base: str, head: str, threshold: float | None, *, explains: bool = False
    ) -> Comparison:
        found = self.compare([label], base, head, threshold, explains=explains)[label]
        self._session.cache.supervisor.check()
        if found.exhausted:
            raise Exhausted(found.message)
        return found

    def locate(self, labels: Collection[str], toolchain: str, task: Locator) -> dict[str, Located]:
        jobs = self.jobs(toolchain) if labels else {}
        units = [(job,) for label, job in jobs.items() if label in labels]
        return self._answers(units, task, type(task).__name__, Located, lambda *_: None)

    def _plan(self, base: str, head: str, deciding: Deciding) -> tuple[list[Unit], Comparator]:
        return plan(self._session, Setup(base), Setup(head), deciding, timed_calls=True)

    @functools.cached_property
    def _fingerprints(self) -> Fingerprints:
        return self._session.fingerprints()

    def _answers(
        self,
        units: Sequence[Unit],
        task: Task,
        question: object,
        kind: type[R],
        told: Callable[[R, bool], None],
    ) -> dict[str, R]:
        keys = self._keys(units, task.goal, question)
        found: dict[str, R] = {}
        for label, key in keys.items():
            if kept := self.answers.recall(key, kind):
                found[label] = kept
                told(kept, True)

        def take(record: Record) -> None:
            assert isinstance(record, kind)
            found[record.label] = record
            with contextlib.suppress(Stopped):  # What ends with the run may lack its last part.
                self._session.cache.supervisor.check()
                if record.outcome != "error" and record.label in keys:
                    self.answers.keep(keys[record.label], record)
            told(record, False)

        if left := [unit for unit in units if unit[-1].label not in found]:
            execute(left, [take], self._session, task)
        return found

    def _keys(self, units: Sequence[Unit], goal: str, question: object) -> Mapping[str, str]:
        """Return the key of each unit's answer, by its label."""
        keys = {}
        for unit in units:
            if not any(job.skip or job.place.problem for job in unit):
                with contextlib.suppress(HaloError, OSError):  # Running the job reports the cause.
                    jobs = [self._fingerprints.of(job, goal) for job in unit]
                    keys[unit[-1].label] = fingerprint(question, jobs)[:32]
        return keys
