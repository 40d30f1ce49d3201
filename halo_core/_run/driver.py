"""The one driver, under every command, the API and pytest: from a stream of jobs to records."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import UNSET

from halo_core._build.fingerprint import is_unpinned
from halo_core._cache.store import fingerprint
from halo_core._history import runs
from halo_core._plan import shards
from halo_core._run.executor import Take
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._values.errors import HaloError, Stopped
from halo_core._values.records import UNEXPECTED, JobRecord, Record
from halo_core._values.simulations import SIMULATOR

if TYPE_CHECKING:
    from halo_core._run.baseline import Baselines
    from halo_core._run.journal import Journal

# Gets each record once, as soon as it is made.
Sink = Callable[[Record], None]
# Returns the command that repeats a record's job.
Repeat = Callable[[Record], list[str]]

_AT_A_TIME = 4096  # Of a stream's units.


class Driver:
    """Makes a record of each unit, here or wherever the session's jobs go.

    A unit is known by its fingerprint. One whose record is in the journal is not run again.
    """

    def __init__(self, session: Session, journal: "Journal | None" = None) -> None:
        self.session, self.journal = session, journal
        self.name = session.run_name or runs.new_run()
        self._fingerprints = session.fingerprints()

    def identity(self, unit: Unit, task: Task) -> str | None:
        """Return a digest of all that decides a unit's record, if its files can be read."""
        if not any(job.skip or job.place.problem for job in unit):
            with contextlib.suppress(HaloError, OSError):  # Running the job reports the cause.
                parts = [self._fingerprints.of(job, task.goal) for job in unit]
                return parts[0] if task.settings is None else fingerprint(parts, task.settings)[:32]
        return None

    def run(
        self, units: Iterable[Unit], task: Task, take: Take, recalled: Take | None = None
    ) -> None:
        """Give `take` each unit with its record, in any order. `recalled` gets the journal's."""
        stream = iter(units)
        while part := list(itertools.islice(stream, _AT_A_TIME)):
            self._run(part, task, take, recalled or take)

    def ask(self, units: Sequence[Unit], task: Task) -> list[Record]:
        """Return each unit's record, in order."""
        found: dict[int, Record] = {}
        self.run(units, task, lambda unit, record: found.update({id(unit): record}))
        return [found[id(unit)] for unit in units]

    def _run(self, units: Sequence[Unit], task: Task, take: Take, recalled: Take) -> None:
        # The task's own job may be another value, so each is known by its label and its flags.
        waiting: dict[object, tuple[Unit, str | None]] = {}
        for unit in units:
            identity = self.identity(unit, task)
            if self.journal and (kept := self.journal.recall(identity)):
                recalled(unit, kept)
            else:
                waiting[unit[-1].label, unit[-1].flags] = unit, identity

        def finished(done: Unit, record: Record) -> None:
            unit, record.job = waiting[done[-1].label, done[-1].flags]
            record.runner = SIMULATOR if unit[-1].place.is_simulated else UNSET
            if any(map(is_unpinned, unit)):  # What such a URL holds is known only now.
                record.job = self.identity(unit, task)
            if task.record is not JobRecord and self._has_ended():
                record.job = None  # It may lack its last part.
            self.emit(record)
            take(unit, record)

        if waiting:
            self.session.executor.run([unit for unit, _ in waiting.values()], task, finished)

    def emit(self, record: Record) -> None:
        """Complete a new record, and add it to the journal."""
        record.run, record.labels = self.name, list(self.session.options.labels)
        if self.journal:
            self.journal.append(record)

    def _has_ended(self) -> bool:
        with contextlib.suppress(Stopped):
            self.session.cache.supervisor.check()
            return False
        return True


class SelectionRun(Driver):
    """The run of a whole selection: it takes the shard, resumes, and keeps the history.

    A caller such as pytest picks the units one by one; any other calls `execute`.
    """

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
        super().__init__(session)
        options, named = session.options, [unit[-1] for unit in units]
        self._sinks, self._task, self._repeat = sinks, task, repeat
        self.units = [units[number] for number in shards.split(named, options.shard)]
        self._selection = shards.selection(named, task.traits(units[0], options.baseline))
        self._is_stamped = is_whole or options.resume is not None
        self._shard = options.shard and "{}/{}".format(*shards.parse(options.shard))
        self._home, name = runs.folder(options.history), name or runs.new_run()
        # A resumed run keeps its name, in a history file of its own that has the whole of it.
        self._keep, self.name = (
            runs.keeper(self._home, name, session.warn),
            session.run_name or name,
        )
        self._baselines = self._load_baselines() if options.baseline else None
        self._kept = self._resume() if options.resume else []

    def execute(self) -> None:
        """Make a record of each unit, and give it to every sink."""
        self.session.observer.started(len(self.units), len(self._kept))
        self.execute_some(self.units)
        self.finish()

    def execute_some(self, units: Sequence[Unit]) -> None:
        if self._baselines:
            units = [(*unit[:-1], self._baselines.equip(unit[-1])) for unit in units]
        self.run(units, self._task, lambda _, record: self._publish(record))

    def finish(self) -> None:
        """Make the records that depend on several others: each corpus's mean, for a baseline."""
        host = next((unit[-1].place.host for unit in self.units if unit[-1].place.host), None)
        for record in self._baselines.corpus_records(self._rerun, host) if self._baselines else ():
            self.emit(record)
            self._publish(record)

    def emit(self, record: Record) -> None:
        if not (isinstance(record, JobRecord) and record.members):
            record.selection = self._selection if self._is_stamped else UNSET
            record.shard = self._shard or UNSET
        if self._baselines:
            record.warnings += self._baselines.remarks(record)
        if self._repeat and record.outcome in (*UNEXPECTED, "unchecked"):
            record.command = self._repeat(record)
        super().emit(record)

    def _publish(self, record: Record) -> None:
        if isinstance(record, JobRecord):
            self._keep(record)
            if self._baselines:
                self._baselines.note(record)
        for sink in self._sinks:
            sink(record)

    def _resume(self) -> list[Record]:
        """Open the user's journal, and leave in it the verdicts on the very same jobs."""
        from halo_core._run.journal import Journal

        path, warn = self.session.options.resume, self.session.warn
        assert path
        by_label = {unit[-1].label: unit for unit in self.units}

        def belongs(record: Record) -> bool:
            is_same_run = (record.selection, record.shard or None) == (self._selection, self._shard)
            is_mean = isinstance(record, JobRecord) and record.members  # It is made anew.
            return bool(is_mean or (is_same_run and record.label in by_label))

        if not path.exists():
            warn(f"{path} does not exist yet, so every job runs.")
        self.journal = journal = Journal(path, [self._task.record], belongs)
        kept = []
        for label in dict.fromkeys(r.label for r in journal.records if journal.recall(r.job)):
            if found := journal.recall(self.identity(by_label[label], self._task)):
                kept.append(found)
            else:
                warn(f"{label} runs again: its files, options or toolchain have changed.")
        journal.replace(kept)
        self.name = next((record.run for record in kept), "") or self.name
        return kept

    def _load_baselines(self) -> "Baselines":
        from halo_core._history.series import Collector
        from halo_core._run.baseline import Baselines

        warn = self.session.warn
        return Baselines(Collector("latency").read(runs.files(self._home, warn), warn).series())

    def _rerun(self, members: Sequence[JobRecord]) -> list[JobRecord]:
        labels = {record.label for record in members}
        units = [[u[-1].without_goldens()] for u in self.units if u[-1].label in labels]
        again = Driver(self.session).ask(units, self._task)
        return [record for record in again if isinstance(record, JobRecord)]


def in_order(found: Sequence[Record], units: Sequence[Unit]) -> list[Record]:
    order = {unit[-1].label: number for number, unit in enumerate(units)}
    return sorted(found, key=lambda record: order.get(record.label, len(order)))


def records_of(session: Session, units: Sequence[Unit], task: Task) -> list[Record]:
    """Run a selection, and return its records in its order."""
    found: list[Record] = []
    SelectionRun(units, [found.append], session, task).execute()
    return in_order(found, units)
