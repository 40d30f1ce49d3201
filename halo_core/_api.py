"""What `halo list`, `check`, `bench` and the other commands do, from Python. See docs/python.md."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from halo_core._commands.run import planning
from halo_core._remote.sessions import open_session
from halo_core._run.driver import records_of
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._system import ownership
from halo_core._system.progress import Observer
from halo_core._values import records
from halo_core._values.cases import Case
from halo_core._values.errors import UsageError, nearest
from halo_core._values.options import CompareOptions, Options, SideOptions
from halo_core._values.schema import convert

PathLike = str | os.PathLike[str]
Target = PathLike | Case
Row = dict[str, Any]
S = TypeVar("S", bound=msgspec.Struct)


def list_cases(*targets: Target, matrix: bool = False, **options: Any) -> list[Row]:
    """Return the rows of `halo list --json`: one for each case or, with `matrix`, for each job."""
    from halo_core._commands.list_cases import listing

    with _open(targets, options) as session:
        return listing(session, matrix=matrix or session.options.shard is not None)


def check(*targets: Target, **options: Any) -> list[Row]:
    """Run cases and judge their results. A job that fails gives a record, and raises nothing."""
    return _records("check", targets, options)


def bench(*targets: Target, **options: Any) -> list[Row]:
    """Check cases, then time those that are right."""
    return _records("measure", targets, options)


def compare(
    *targets: Target,
    base: PathLike | None = None,
    head: PathLike | None = None,
    base_variant: str | None = None,
    head_variant: str | None = None,
    base_flags: Sequence[str] = (),
    head_flags: Sequence[str] = (),
    **options: Any,
) -> list[Row]:
    """Return the objects of `halo compare --json`, one for each job."""
    from halo_core._commands.compare.task import plan

    given = {
        name: options.pop(name) for name in CompareOptions.__struct_fields__ if name in options
    }
    deciding = _checked(CompareOptions, given)
    old = _checked(SideOptions, {"iree": base, "variant": base_variant, "flags": base_flags})
    new = _checked(SideOptions, {"iree": head, "variant": head_variant, "flags": head_flags})
    with ownership.claimed(deciding.evidence), _open(targets, options) as session:
        return _collect(session, *plan(session, old, new, deciding, timed_calls=True))


def locate(*targets: Target, folder: PathLike | None = None, **options: Any) -> list[Row]:
    """Return the objects of `halo locate --json`, one for each job. `folder` is its `-o`."""
    from halo_core._commands.locate.task import plan

    with _claimed(folder, options) as path, _open(targets, options) as session:
        return _collect(session, *plan(session, path))


def profile(
    *targets: Target, folder: PathLike | None = None, top: int = 5, **options: Any
) -> list[Row]:
    """Return the objects of `halo profile --json`, one for each job. `folder` is its `-o`."""
    from halo_core._commands.profile.task import plan

    with _claimed(folder, options) as path, _open(targets, options) as session:
        return _collect(session, *plan(session, path, top))


def tune(
    target: Target,
    *,
    tries: Sequence[str] = (),
    spec: str | Path | None = None,
    budget: float = 300.0,
    **options: Any,
) -> list[Row]:
    """Return the objects of `halo tune --json`: each distinct candidate, and then the result."""
    from halo_core._commands.tune import search

    how = _checked(CompareOptions, {"budget": budget, "threshold": options.pop("threshold", None)})
    end, found = time.monotonic() + budget, list[records.Record]()
    axes, path = [tries] if isinstance(tries, str) else tries, Path(spec) if spec else None
    with search.claimed(path), _open([target], options) as session:
        search.tune(
            session,
            axes if axes or not path else None,
            path,
            how,
            end,
            found.append,
            lambda _: None,
        )
    return list(map(records.to_dict, found))


@contextlib.contextmanager
def _claimed(folder: PathLike | None, options: Mapping[str, Any]) -> Iterator[Path | None]:
    path, resumed = None if folder is None else Path(folder), options.get("resume")
    with ownership.claimed(path, must_be_empty=not (resumed and Path(resumed).exists())):
        yield path


def _records(goal: str, targets: Sequence[Target], options: dict[str, Any]) -> list[Row]:
    with _open(targets, options) as session:
        units, task = planning.plan(session, goal)
        if all(job.skip for (job,) in units):
            raise UsageError(f"nothing would run. {units[0][0].label}: {units[0][0].skip}")
        return _collect(session, units, task)


def _collect(session: Session, units: Sequence[Unit], task: Task) -> list[Row]:
    return list(map(records.to_dict, records_of(session, units, task)))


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
    known = set(Options.__struct_fields__) - {"targets"}
    for name in given.keys() - known:
        raise UsageError(f"there is no option {name!r}.{nearest(name, known)}")
    names = [target.name if isinstance(target, Case) else target for target in targets]
    cases = [target for target in targets if isinstance(target, Case)]
    observer = Forwarder(logging.getLogger("halo_core").warning)
    return open_session(_checked(Options, {**given, "targets": names}), observer, cases)


def _checked(kind: type[S], given: Mapping[str, Any]) -> S:
    """Return options that the command line would take too. One item stands for a list of one."""
    values = {name: value for name, value in given.items() if value is not None}
    for name, value in values.items():
        if getattr(kind(), name) == ():
            values[name] = list(map(str, [value] if isinstance(value, str | Path) else value))
        else:
            values[name] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return convert(values, kind, "")
