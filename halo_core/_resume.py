"""`--resume`: which records of an interrupted run still stand, and which jobs are left."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from halo_core import _ingredients, _record_files
from halo_core._errors import HaloError, UsageError
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._reports import figures
from halo_core._session import Session


def sort_out(
    path: Path, session: Session, jobs: Sequence[Job], goal: str, stamp: Record
) -> tuple[list[Record], list[Job]]:
    """A record stands if it gave a verdict on the very same job. Another run's file is refused."""
    earlier: dict[str, list[Record]] = {}
    labels = {job.label for job in jobs}
    for record in _read(path, session):
        if "members" in record:  # A corpus's mean, which is made anew.
            continue
        is_same_run = all(record.get(key) == stamp.get(key) for key in ("selection", "shard"))
        if not is_same_run or figures.label(record) not in labels:
            raise UsageError(
                f"{path} is from another run, and is left as it is. Give --resume the command, "
                "targets and options that wrote it."
            )
        if record["outcome"] not in ("error", "skip"):
            earlier.setdefault(figures.label(record), []).append(record)
    kept, left = [], []
    for job in jobs:
        if not earlier.get(job.label):
            left.append(job)
        elif (record := earlier[job.label].pop(0)).get("job") == _identity(job, goal, session):
            kept.append(record)
        else:
            session.warn(f"{job.label} runs again: its files, options or toolchain have changed.")
            left.append(job)
    return kept, left


def _identity(job: Job, goal: str, session: Session) -> str:
    with contextlib.suppress(HaloError, OSError):  # Running the job reports the cause.
        return _ingredients.identity(job, goal, session.shop, session.registry)
    return "unknown"


def _read(path: Path, session: Session) -> list[Record]:
    if not path.exists():
        session.warn(f"{path} does not exist yet, so every job runs.")
        return []
    problems: list[str] = []
    records = _record_files.read([path], problems.append)
    with path.open("rb") as file:
        is_ours = bool(records) or b'{"format": '.startswith(file.read(11))
    for problem in problems:
        if not (is_ours and problem.endswith(f"{_record_files.CUT_SHORT}.")):
            raise UsageError(f"cannot resume, since the file would lose a line: {problem}")
    return records
