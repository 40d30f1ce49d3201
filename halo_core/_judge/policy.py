"""Which reference a job gets, and how much work the judge may spend. It needs no NumPy."""

import math
from collections.abc import Mapping

from halo_core._values.jobs import Job
from halo_core._values.references import INTERPRETER, NO_REFERENCE
from halo_core._values.results import FINITE

# The interpreter's budgets, in elementwise operations: a few seconds, a few minutes, and no limit.
QUICK, PATIENT, THOROUGH = 3e7, 3e9, math.inf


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
