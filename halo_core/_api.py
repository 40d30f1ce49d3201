"""What `halo list`, `check`, `bench` and `compare` do, from Python. See docs/python.md."""

import logging
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import attrs

from halo_core import _history, _shards
from halo_core._errors import Unavailable, UsageError, nearest
from halo_core._options import Options
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._session import Session
from halo_core._targets import OneOff
from halo_core._values import Case
from halo_core._workshop import Observer

Target = str | os.PathLike[str] | Case

_LISTS = {"devices", "variants", "flags", "benchmark_flags", "mirrors"}
_LISTS |= {"inputs", "expected", "parameters"}
_PATH_LISTS = {"plugins", "expectations"}
_POSITIVE = {"timeout", "deadline", "jobs", "launches", "budget", "threshold"}


def list_cases(*targets: Target, matrix: bool = False, **options: Any) -> list[Record]:
    """The rows of `halo list --json`: one for each case or, with `matrix`, for each job."""
    with _open(targets, options) as session:
        return listing(session, matrix=matrix or session.options.shard is not None)


def check(*targets: Target, **options: Any) -> list[Record]:
    """Run cases and judge their results. A job that fails gives a record, and raises nothing."""
    return _records("check", targets, options)


def bench(*targets: Target, **options: Any) -> list[Record]:
    """Check cases, then time those that are right."""
    return _records("measure", targets, options)


def compare(
    *targets: Target,
    base: str | os.PathLike[str] | None = None,
    head: str | os.PathLike[str] | None = None,
    base_variant: str | None = None,
    head_variant: str | None = None,
    base_flags: Sequence[str] = (),
    head_flags: Sequence[str] = (),
    **options: Any,
) -> list[Record]:
    """The objects of `halo compare --json`, one for each job."""
    from halo_core import _compare

    names = ("threshold", "budget", "always_measure", "compile_only", "evidence")
    given = {name: options.pop(name) for name in names if options.get(name) is not None}
    settings = _compare.Settings(
        base=_compare.Side(_value("base", base), base_variant, base_flags),
        head=_compare.Side(_value("head", head), head_variant, head_flags),
        **{name: _value(name, value) for name, value in given.items()},
    )
    records: list[Record] = []
    with _open(targets, options) as session:
        _compare.compare(session, settings, records.append)
    return records


def listing(session: Session, *, matrix: bool) -> list[Record]:
    if matrix:
        jobs = session.plan(runs=False, every_edition=True)
        if problem := next((job.place.problem for job in jobs if job.place.problem), None):
            raise Unavailable(problem)
        if session.options.shard is not None:
            jobs, _ = select(session, jobs, "list")
        rows = [
            {**_row(job.case), "device": job.place.device.name, "variant": job.variant.name}
            for job in jobs
            if not job.skip
        ]
    else:
        rows = [_row(case) for case in session.listed()]
    if not rows:
        raise UsageError(session.why_empty())
    return rows


def _row(case: Case) -> Record:
    return {
        "case": case.name,
        "tags": sorted(case.tags),
        "requires": sorted(case.requires),
        "description": case.description,
    }


def select(
    session: Session, jobs: Sequence[Job], goal: str, baseline: str | None = None
) -> tuple[list[Job], Record]:
    """The jobs of the options' shard, and the keys that place their records in the selection."""
    options = session.options
    chosen, stamp = _shards.split(jobs, options.shard, goal, options.launches, baseline)
    return [jobs[number] for number in chosen], stamp


def run(session: Session, jobs: Sequence[Job], goal: str, name: str, **stamp: Any) -> list[Record]:
    """The jobs' records in the jobs' order, which the history keeps as the run `name`."""
    keep = _history.keeper(_history.folder(None), name, session.warn)
    records: dict[tuple[str, str, str], list[Record]] = {
        (job.case.name, job.place.device.name, job.variant.name): [] for job in jobs
    }

    def emit(record: Record) -> None:
        record |= {"run": name, "labels": [], **stamp}
        keep(record)
        records[record["case"], record["device"], record["variant"]].append(record)

    session.run(jobs, goal, emit)
    return [record for same in records.values() for record in same]


def _records(goal: str, targets: Sequence[Target], options: dict[str, Any]) -> list[Record]:
    with _open(targets, options) as session:
        jobs, stamp = select(session, session.plan(runs=True), goal)
        if all(job.skip for job in jobs):
            raise UsageError(f"nothing would run. {jobs[0].label}: {jobs[0].skip}")
        return run(session, jobs, goal, _history.new_run(), **stamp)


class Forwarder(Observer):
    """Hands on the warnings that belong to no record."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self._warn = warn

    def warning(self, text: str) -> None:
        self._warn(text)


def _open(targets: Sequence[Target], given: dict[str, Any]) -> Session:
    for target in targets:
        if not isinstance(target, str | os.PathLike | Case):
            raise UsageError(f"a target is a name, a path or a Case, not {target!r}.")
    one_off, shared = attrs.fields_dict(OneOff), attrs.fields_dict(Options)
    known = (one_off.keys() | shared.keys()) - {"targets", "one_off"}
    for name in given.keys() - known:
        raise UsageError(f"there is no option {name!r}.{nearest(name, known)}")
    values = {name: _value(name, value) for name, value in given.items() if value is not None}
    options = Options(
        targets=[t.name if isinstance(t, Case) else os.fspath(t) for t in targets],
        one_off=OneOff(**{name: values.pop(name) for name in one_off if name in values}),
        **values,
    )
    cases = [target for target in targets if isinstance(target, Case)]
    return Session(options, Forwarder(logging.getLogger("halo_core").warning), cases)


def _value(name: str, value: Any) -> Any:
    """An option as the command line would give it. One item stands for a list of one."""
    if name in _LISTS | _PATH_LISTS:
        items = [value] if isinstance(value, str | os.PathLike) else value
        return [Path(item) if name in _PATH_LISTS else str(item) for item in items]
    if name in _POSITIVE and not (isinstance(value, int | float) and 0 < value < math.inf):
        raise UsageError(f"{name} is a number above 0, not {value!r}.")
    if name == "evidence":
        return Path(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value
