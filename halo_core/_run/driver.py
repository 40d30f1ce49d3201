"""The one driver, under the command line, the API, pytest and the cluster.

It picks the shard, resumes, applies baselines, keeps the history, and hands out the records.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET

from halo_core._build.fingerprint import is_unpinned
from halo_core._cache.store import fingerprint
from halo_core._history import runs
from halo_core._plan import shards
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._values.errors import HaloError
from halo_core._values.records import UNEXPECTED, JobRecord, Record

if TYPE_CHECKING:
    from halo_core._run.baseline import Baselines

# Gets each record once, as soon as it is made.
Sink = Callable[[Record], None]
# Returns the command that repeats a record's job.
Repeat = Callable[[Record], list[str]]


def execute(
    units: Sequence[Unit],
    sinks: Sequence[Sink],
    session: Session,
    task: Task,
    repeat: Repeat | None = None,
) -> None:
    """Make a record of each unit, as the session's options say, and give it to every sink."""
    run = Run(units, sinks, session, task, repeat)
    session.observer.started(len(run.units), len(run.kept))
    for record in run.kept.values():
        run.publish(record)
    run.execute([unit for unit in run.units if unit[-1].label not in run.kept])
    run.finish()


class Run:
    """The parts of `execute`, for a caller that picks the units one by one, as pytest does."""

    def __init__(
        self,
        units: Sequence[Unit],
        sinks: Sequence[Sink],
        session: Session,
        task: Task,
        repeat: Repeat | None = None,
        *,
        name: str | None = None,
        is_whole: bool = True,
    ) -> None:
        """Without `is_whole`, the records do not claim to be all of their selection."""
        options, named = session.options, [unit[-1] for unit in units]
        self._session, self._sinks, self._task, self._repeat = session, sinks, task, repeat
        self.units = [units[number] for number in shards.split(named, options.shard)]
        self._selection = shards.selection(named, task.traits(units[0], options.baseline))
        self._is_stamped = is_whole or options.resume is not None
        self._shard = options.shard and "{}/{}".format(*shards.parse(options.shard))
        self._fingerprints = session.fingerprints()
        self._name = name or runs.new_run()
        self._home = runs.folder(options.history)
        # A resumed run keeps its name, in a history file of its own that has the whole of it.
        self._keep = runs.keeper(self._home, self._name, session.warn)
        self._name = session.run_name or self._name
        self._baselines = self._load_baselines() if options.baseline else None
        self.kept: dict[str, Record] = {}  # What an interrupted run left, by job.
        if options.resume:
            from halo_core._run import resume

            self.kept = resume.take_up(
                options.resume,
                self.units,
                self._identity,
                self._selection,
                self._shard,
                session.warn,
            )
            self._name = next((record.run for record in self.kept.values()), "") or self._name

    def execute(self, units: Sequence[Unit]) -> None:
        identities = {unit[-1].label: self._identity(unit) for unit in units}

        def take(unit: Unit, record: Record) -> None:
            # What an unpinned URL holds is known only once it is downloaded.
            is_settled = not any(map(is_unpinned, unit))
            record.job = identities[unit[-1].label] if is_settled else self._identity(unit)
            record.selection = self._selection if self._is_stamped else UNSET
            record.shard = self._shard or UNSET
            self._emit(record)

        if self._baselines:
            units = [(*unit[:-1], self._baselines.equip(unit[-1])) for unit in units]
        self._session.executor.run(units, self._task, take)

    def finish(self) -> None:
        """Make the records that depend on several others: each corpus's mean, for a baseline."""
        host = next((unit[-1].place.host for unit in self.units if unit[-1].place.host), None)
        for record in self._baselines.corpus_records(self._rerun, host) if self._baselines else ():
            self._emit(record)

    def publish(self, record: Record) -> None:
        """Give a finished record to the history and the sinks."""
        if isinstance(record, JobRecord):
            self._keep(record)
            if self._baselines:
                self._baselines.note(record)
        for sink in self._sinks:
            sink(record)

    def _emit(self, record: Record) -> None:
        options = self._session.options
        record.run, record.labels = self._name, list(options.labels)
        if self._baselines:
            record.warnings += self._baselines.remarks(record)
        if self._repeat and record.outcome in (*UNEXPECTED, "unchecked"):
            record.command = self._repeat(record)
        if options.resume:
            from halo_core._run import resume

            resume.append(options.resume, record)
        self.publish(record)

    def _identity(self, unit: Unit) -> str | None:
        """Return a digest of all that decides a unit's record, if its files can be read."""
        if not any(job.skip or job.place.problem for job in unit):
            with contextlib.suppress(HaloError, OSError):  # Running the job reports the cause.
                parts = [self._fingerprints.of(job, self._task.goal) for job in unit]
                settings = self._task.settings
                return parts[0] if settings is None else fingerprint(parts, settings)[:32]
        return None

    def _load_baselines(self) -> "Baselines":
        from halo_core._history.series import Collector
        from halo_core._run.baseline import Baselines

        warn = self._session.warn
        return Baselines(Collector("latency").read(runs.files(self._home, warn), warn).series())

    def _rerun(self, members: Sequence[JobRecord]) -> list[JobRecord]:
        labels, again = {record.label for record in members}, []
        units = [[u[-1].without_goldens()] for u in self.units if u[-1].label in labels]
        self._session.executor.run(units, self._task, lambda _, record: again.append(record))
        return [record for record in again if isinstance(record, JobRecord)]
