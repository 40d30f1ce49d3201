"""Finding the dispatch, or the compiler's phase, at which a job goes wrong."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import attrs
from msgspec import UNSET, structs

from halo_core._build.programs import build
from halo_core._cache.leases import Leases
from halo_core._commands.locate import compile_faults, run_faults
from halo_core._commands.locate.inquiry import Inquiry
from halo_core._commands.locate.record import Location
from halo_core._iree import diagnostics
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import recording, trials
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._run.trials import Trial
from halo_core._system.faults import as_halo_error
from halo_core._system.folders import data_folder
from halo_core._values.cases import CHECK
from halo_core._values.errors import Failure, Hang, Unavailable
from halo_core._values.jobs import Job
from halo_core._values.records import Fault, Record, now


def plan(session: Session, folder: Path | None) -> tuple[list[Unit], "Locator"]:
    """Return the selected jobs, and the task that locates each one's fault."""
    # A compile failure needs no card, so a missing one matters only once the job compiles.
    jobs = [job for job in session.plan(runs=True) if not job.skip]
    if not jobs or any(job.place.problem for job in jobs):
        jobs = [session.only_job("locate", runs=False)]
    home = (folder or data_folder() / "faults").absolute()
    naming = "unique" if not folder else "by job" if len(jobs) > 1 else "as it is"
    return [(job,) for job in jobs], Locator(folder=home, naming=naming)


@attrs.frozen(kw_only=True)
class Locator(Task):
    record: ClassVar[type[Record]] = Location

    goal: str = "check"
    naming: str = "unique"  # Of a job's own folder in `folder`; or "by job", or "as it is".

    @property
    def settings(self) -> object:
        return type(self).__name__

    @property
    def wave(self) -> int:
        return 1

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        return trials.unstarted(job, self.goal, leases, registry)

    def measures(self, prepared: Sequence[Trial]) -> bool:
        return False

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        (trial,) = prepared
        job, found = trial.job, Location(verdict="unjudged")
        try:
            if trial.error:
                raise trial.error
            found = self.find(trial, registry)
        except Exception as error:
            recording.set_error(found, as_halo_error(error))
        found.case, found.device = job.case.name, job.place.device.name
        found.variant, found.time, found.machine = job.variant.name, now(), trial.runner.describe()
        return found

    def find(self, trial: Trial, registry: Registry) -> Location:
        return locate(trial.job, trial.leases, registry, self.folder_for(trial.job))

    def folder_for(self, job: Job) -> Path:
        assert self.folder
        if self.naming == "as it is":
            return self.folder
        unique = f"-{os.urandom(4).hex()}" if self.naming == "unique" else ""
        return self.folder / f"{job.file_name}{unique}"


def locate(job: Job, leases: Leases, registry: Registry, folder: Path) -> Location:
    """Return where a job goes wrong, and leave a reproducer in `folder`."""
    job = attrs.evolve(job.without_goldens(), deep=False)
    if not job.reference and CHECK not in job.case.tags and not policy.has_expected(job):
        case = job.case if policy.reference(job) else attrs.evolve(job.case, checks={}, finite=True)
        job = attrs.evolve(job, case=case)
    has_device = job.place.device.is_cpu or job.place.card is not None
    goal = "check" if has_device else "compile"
    trial = trials.check(job, goal, leases, registry, keep_results=True, traces=False)
    if isinstance(trial.error, Hang) and trial.build.workload is None:
        built = build(job, "compile", leases, compiles=False)
        trial = structs.replace(trial, build=built, stage="compile")
    elif isinstance(trial.error, Failure) and trial.build.workload is None:
        # Random inputs need the signature, and so a part of the compile.
        trial = trials.check(job, "compile", leases, registry)
    # A reference that cannot be computed still leaves each dispatch to be judged.
    has_run = trial.results is not None and isinstance(trial.error, Unavailable)
    if trial.error and not isinstance(trial.error, Failure) and not has_run:
        raise trial.error
    if not trial.error and not trial.ran:
        raise Unavailable(f"{job.label} compiles, but cannot run here, so nothing was judged.")
    with trial.runner.sharing():
        find = run_faults.find if trial.build.program else compile_faults.find
        found = find(Inquiry(trial, registry, folder))
    found.reference = trial.findings.reference or UNSET
    if found.kind:
        own = trial.fault or Fault(symptom="wrong", signature="")
        found.fault = diagnostics.in_dispatch(own, found.dispatch)
    found.__post_init__()
    return found
