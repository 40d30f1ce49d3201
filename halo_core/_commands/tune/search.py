"""`halo tune`: the search over flags, that for a spec, or one after the other.

A search picks among many noisy times, so none of them counts in the verdict.
"""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import attrs

from halo_core._cache.leases import Leases
from halo_core._commands.tune import report, space
from halo_core._commands.tune.arena import Arena, Search, with_flags
from halo_core._commands.tune.excerpts import SEPARATOR, Excerpts
from halo_core._commands.tune.flag_search import FlagSearch
from halo_core._commands.tune.record import Candidate, Tuning
from halo_core._commands.tune.spec_search import SpecSearch
from halo_core._iree import flags as iree_flags
from halo_core._iree import specs
from halo_core._run.driver import Driver, Sink
from halo_core._run.journal import Journal
from halo_core._run.session import Session
from halo_core._run.tasks import Task
from halo_core._system import ownership
from halo_core._system.folders import data_folder
from halo_core._values.errors import UsageError
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions
from halo_core._values.records import Record, now

_FOR_FLAGS = 0.4  # Of the budget, where a spec is to follow.


def tune(
    session: Session,
    tries: Sequence[str] | None,
    spec: Path | None,
    deciding: CompareOptions,
    end: float,
    keep: Sink,
    say: Callable[[str], None],
) -> Tuning:
    """Return the verdict. However it ends, `keep` gets the distinct candidates, and then that.

    With no `tries`, no flags are searched; with none in it, the device's own are. `end` is when the
    budget runs out, on the monotonic clock.
    """
    axes = space.from_tries(tries or ())
    # An xfail must not excuse a candidate, and a golden must not refuse one.
    job = attrs.evolve(session.only_job("tune", runs=True).without_goldens(), xfails=())
    only_checks = tries is None and job.place.is_emulated
    if (job.case.last_stage != "measure" or job.place.is_emulated) and not only_checks:
        raise UsageError(f"{job.label} is never timed, so there is nothing to tune.")
    leases = session.enter_context(Leases(session.cache, job.label))
    if tries is not None and not tries:
        axes = space.default(job, leases, session.registry)
    has_specs = any(iree_flags.names_spec(f) for p in axes.singles() for f in space.flags_of(p))
    if has_specs and any(map(job.spec, job.modules)):
        session.warn("the job has a tuning spec already, which overrides those to be tried.")
    folder = (
        data_folder().absolute()
        / "tunes"
        / f"{Driver(session).identity([job], Task(goal='check'))}"
    )
    search = Search(session, _journal(session, job, folder), deciding.threshold, end, say)

    def told(candidate: Candidate, is_resumed: bool) -> None:
        note = " (from the interrupted search)" * is_resumed
        say(f"{report.name(candidate.flags)}: {candidate.outcome}{note}")

    # With no clock, only the candidates are worth the simulator's time.
    whole = (
        attrs.evolve(job, case=attrs.evolve(job.case, last_stage="compile"))
        if job.place.is_emulated
        else job
    )
    arena, of_dispatches = Arena(search, whole, told), list[Candidate]()
    try:
        arena.screen([()], end)
        found = Tuning(**arena.untuned.shared_fields())
        found.job, found.warnings = None, list(found.warnings)  # A verdict is never recalled.
        if arena.untuned.outcome == "skip":
            found.outcome, found.message = "pass", "the untuned job took the whole --budget."
        elif arena.untuned.outcome == "pass":
            if tries is not None:
                own = search._replace(end=end - (1 - _FOR_FLAGS) * search.left * bool(spec))
                FlagSearch(own, arena, axes).run(found, Excerpts(own, job, leases, folder))
            if spec:
                # Data tiling and a spec are rivals. The whole model's time decides between them.
                flags = [flag for flag in found.flags if not specs.is_excluded_by(flag)]
                found.flags_ratio = found.ratio if found.flags else None
                excerpts = Excerpts(search, with_flags(job, flags), leases, folder)
                SpecSearch(search, arena, excerpts, of_dispatches).run(found, spec)
                found.flags = flags if found.spec else found.flags
    finally:
        for candidate in (*arena.listing(), *of_dispatches):
            keep(candidate)
    found.time, found.seconds = now(), round(time.monotonic() - end + deciding.budget, 1)
    keep(found)
    if session.options.resume:
        search.journal.replace([*arena.listing(), *of_dispatches, found])
    else:
        search.journal.discard()
    shutil.rmtree(folder, ignore_errors=True)
    return found


@contextlib.contextmanager
def claimed(path: Path | None) -> Iterator[None]:
    """Have a file for a result alone, unless it is somebody's own work."""
    with ownership.claimed(path):
        if path and not ownership.is_replaceable(path):
            raise UsageError(f"{path} was not written by halo tune, or was edited. Name another.")
        yield


def _journal(session: Session, job: Job, folder: Path) -> Journal:
    def belongs(record: Record) -> bool:
        is_own = record.label == job.label or record.case.startswith(job.case.name + SEPARATOR)
        return isinstance(record, Candidate | Tuning) and is_own

    resumed = session.options.resume
    path = resumed or folder.with_suffix(".jsonl")
    return Journal(path, [Candidate, Tuning], belongs if resumed else None)
