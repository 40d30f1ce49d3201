"""Finding the dispatch, or the compiler's phase, at which a job goes wrong."""

from pathlib import Path

import attrs
from msgspec import UNSET, structs

from halo_core._cache.leases import Leases
from halo_core._investigate import compile_faults, run_faults
from halo_core._investigate.search import Search
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import trials
from halo_core._values.cases import CHECK
from halo_core._values.errors import Failure, Unavailable
from halo_core._values.jobs import Job
from halo_core._values.records import Location, now

__all__ = ["Location", "locate"]


def locate(job: Job, leases: Leases, registry: Registry, folder: Path | None = None) -> Location:
    """Return where a job goes wrong, and leave a reproducer in `folder` or in the data folder."""
    job = attrs.evolve(job.without_goldens(), deep=False)
    if not job.reference and CHECK not in job.case.tags and not policy.has_expected(job):
        case = job.case if policy.reference(job) else attrs.evolve(job.case, checks={}, finite=True)
        job = attrs.evolve(job, case=case)
    has_device = job.place.device.is_cpu or job.place.card is not None
    goal = "check" if has_device else "compile"
    trial = trials.check(job, goal, leases, registry, keep_results=True, traces=False)
    if isinstance(trial.error, Failure) and trial.build.workload is None:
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
        found = find(Search(trial, registry, folder))
    first = found.dispatches[0] if found.dispatches else None
    found.__post_init__()
    return structs.replace(
        found,
        case=job.case.name,
        device=job.place.device.name,
        variant=job.variant.name,
        reference=trial.findings.reference or UNSET,
        time=now(),
        dispatch=first,
    )
