"""Which reference a job gets, and how much work the judge may spend. It needs no NumPy."""

import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path

from halo_core._cache.store import fingerprint
from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.results import FINITE

# The interpreter's budgets, in elementwise operations: a few seconds, a few minutes, and no limit.
QUICK, PATIENT, THOROUGH = 3e7, 3e9, math.inf

_JUDGING = ("_judge", "_interpreter", "_ir", "_builtin", "_build", "_run", "_iree", "_values")


def has_expected(job: Job) -> bool:
    return any(value is not None for value in job.case.expected)


def reference(job: Job) -> str | None:
    """Return the reference to compute. A case that asks only for finite results gets none."""
    if job.reference:
        return None if job.reference == NO_REFERENCE else job.reference
    case = job.case
    tables = [case.checks] if isinstance(case.checks, Mapping) else case.checks
    is_finite_only = {name for table in tables for name in table} == {FINITE}
    return None if has_expected(job) or is_finite_only or not case.finite else INTERPRETER


@functools.cache
def code_digest() -> str:
    """Return what tells this judge from any other, for the keys of what it has decided."""
    core = Path(__file__).parents[1]
    files = (entry for name in _JUDGING for entry in os.scandir(core / name) if entry.is_file())
    return fingerprint(sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in files))
