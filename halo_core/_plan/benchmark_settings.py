"""What a job's place changes about how it is timed."""

import attrs

from halo_core._iree import runtime
from halo_core._values.jobs import Job


def to_place(job: Job) -> Job:
    """Return the job untimed under an emulator and, if it is a `full` one on a GPU, with the
    caching allocator that IREE's own benchmarks use.
    """
    case, device = job.case, job.place.device
    if job.place.is_emulated:
        return attrs.evolve(job, case=attrs.evolve(case, last_stage=job.reach("check")))
    flags = (*device.run_flags, *case.run_flags, *case.benchmark_flags, *job.benchmark_flags)
    if device.is_cpu or case.edition != "full" or any(runtime.ALLOCATOR in flag for flag in flags):
        return job
    return attrs.evolve(job, benchmark_flags=(f"{runtime.ALLOCATOR}=caching", *job.benchmark_flags))
