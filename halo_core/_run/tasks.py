"""What the driver does with jobs: the task of `fetch`, `compile`, `check` and `bench`."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

import attrs

from halo_core._cache.leases import Leases
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import recording, trials
from halo_core._run.timing import LAUNCHES
from halo_core._run.trials import Trial
from halo_core._values.cases import reaches
from halo_core._values.jobs import Job
from halo_core._values.programs import Program
from halo_core._values.records import JobRecord, Record

# The jobs that make one record, which is named after the last: one job, or a base and a head.
Unit = Sequence[Job]


class Launches(NamedTuple):
    """What `conclude` will time, for a machine that has to know it ahead, as a pack's does."""

    programs: Sequence[Program]
    paired_for: float | None = None  # Seconds in which two take turns. Else each is timed alone.


@attrs.frozen(kw_only=True)
class Task:
    """Takes each job to `goal`. A command with records of its own overrides the methods.

    A task can be pickled, so that it runs on a cluster as it does here.
    """

    record: ClassVar[type[Record]] = JobRecord

    goal: str
    launches: int | None = None
    folder: Path | None = None  # Where it writes files for the user, besides the data folder.

    def traits(self, unit: Unit, baseline: str | None) -> Sequence[object]:
        """Return what the shards of one run must agree on, besides their jobs."""
        return [self.goal, self.launches, baseline]

    @property
    def settings(self) -> object:
        """All that decides a record besides its jobs, as JSON values. None is for plain runs."""
        return None

    @property
    def wave(self) -> int:
        """How many units a thread prepares at a go: a long sweep must hold little."""
        return 16 if self.goal == "measure" else 64

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        """Do the part of the work that may run beside other jobs."""
        budget = policy.QUICK if self.goal == "measure" else policy.THOROUGH
        return trials.check(job, self.goal, leases, registry, budget=budget)

    def measures(self, prepared: Sequence[Trial]) -> bool:
        """Tell whether `conclude` needs the machine alone, and so should wait for the others."""
        return all(trial.is_sound and reaches(trial.goal, "measure") for trial in prepared)

    def to_launch(self, prepared: Sequence[Trial]) -> Launches:
        (built,) = (trial.build for trial in prepared)
        return Launches([built.runnable(), *built.timed_calls().values()])

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        """Do the rest, and return the unit's record."""
        (trial,) = prepared
        if self.measures(prepared):
            trial = trials.measure(trial, self.launches or LAUNCHES, registry)
        return recording.record(trial, registry)
