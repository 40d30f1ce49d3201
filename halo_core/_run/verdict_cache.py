"""Remembering the judge's findings on some bytes, so that a warm run needs no NumPy.

The program runs every time. Only the judging is skipped, when the same program's results are byte
for byte those that halo's own checks have judged against the same references.
"""

import contextlib
import json
from collections.abc import Sequence

import msgspec
from msgspec import structs

from halo_core._build.programs import Build
from halo_core._cache.leases import core_digest
from halo_core._cache.store import Store, make_key, sha256
from halo_core._iree import toolchains
from halo_core._iree.runtime import Ran
from halo_core._judge import policy
from halo_core._judge.findings import Findings
from halo_core._values.jobs import Job
from halo_core._values.records import CheckRow
from halo_core._values.references import INTERPRETER

_LARGEST = 1 << 20  # Hashing more takes as long as the checks of expected outputs do.
_OWN_CHECKS = {"allclose", "exact", "relative_rms", "cosine", "top_k", "finite", "rounding"}


def key(job: Job, budget: float, built: Build, ran: Ran, store: Store) -> str | None:
    """Return a key for all that decides the findings, or None if they must be made anew."""
    case, workload, reference = job.case, built.whole()[1], policy.reference(job)
    tables = case.checks if isinstance(case.checks, Sequence) else [case.checks]
    names = {name for table in tables for name in table}
    if job.deep or job.outputs or reference not in (None, INTERPRETER) or names - _OWN_CHECKS:
        return None
    is_slow = reference or case.deep or "rounding" in names
    if not is_slow and sum(result.path.stat().st_size for result in ran.results) > _LARGEST:
        return None
    results = [(sha256(result.path), result.type) for result in ran.results]
    expected = [value and (value.content, value.whole) for value in workload.expected]
    # They decide what a trace shows.
    binaries = [module.binary.digest for module in built.modules]
    runtime = [store.digest(file) for file in toolchains.runtime_files(job.toolchain)]
    rules = [
        repr(case.checks),
        case.finite,
        case.deep,
        job.reference,
        budget,
        repr(workload.made_up),
    ]
    program = [
        workload.fingerprint,
        binaries,
        runtime,
        job.place.device.name,
        job.place.is_simulated,
    ]
    return make_key("digest-of-findings", results, expected, rules, program, core_digest())


def recall(store: Store, key: str) -> Findings | None:
    with contextlib.suppress(ValueError):
        return Findings(**structs.asdict(msgspec.json.decode(store.recall(key) or "", type=_Kept)))
    return None


def remember(store: Store, key: str, found: Findings) -> None:
    """Keep findings, unless they have a picture, or a doubt that a later run might settle."""
    if not found.pictures and not found.doubts:
        kept = _Kept(found.rows, found.failures, found.warnings, found.reference)
        store.remember(key, json.dumps(msgspec.to_builtins(kept)))


class _Kept(msgspec.Struct):
    rows: list[CheckRow]
    failures: list[str]
    warnings: list[str]
    reference: str | None
