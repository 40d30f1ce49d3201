"""Running a triage: its two ends, its output folder, and the mark that the next one starts from."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from halo_core._build.compiling import toolchain_digest
from halo_core._cache.store import fingerprint
from halo_core._commands.bisect.candidates import Candidates
from halo_core._commands.bisect.probes import Probes
from halo_core._commands.compare.record import Comparison
from halo_core._commands.locate.record import Location
from halo_core._commands.triage.record import Triage, Triaged
from halo_core._commands.triage.search import TriageSearch
from halo_core._iree import releases
from halo_core._iree.toolchains import is_release
from halo_core._run.journal import Journal
from halo_core._run.session import Session
from halo_core._system.folders import data_folder
from halo_core._values.errors import Exhausted, Stopped, UsageError
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions, Options
from halo_core._values.records import plain

# The options that say which jobs there are, and how they are compiled and judged.
_IN_ANY_ORDER = ("targets", "devices", "variants", "plugins", "dims")
_FOR_A_FILE = ("function", "inputs", "expected", "parameters", "dependencies")
_IN_ORDER = ("tags", "names", "sku", "flags", "tuning_spec", "reference", "run_flags", *_FOR_A_FILE)


def triage(
    session: Session,
    deciding: CompareOptions,
    *,
    good: str | None,
    bad: str,
    candidates: Candidates,
    output: Path | None,
    told: Callable[[Comparison, bool], None],
    say: Callable[[str], None],
    ended: Callable[[Triage, Path | None], None],
) -> None:
    """Triage the selection. Once that has begun, `ended` gets the findings however it ends."""
    on = session.options.on
    selection = _selection(session.options, deciding.compile_only, *filter(None, [on]))
    journal = Journal(
        data_folder() / "triaged" / f"{selection}.json", [Triaged, Comparison, Location]
    )
    bad, is_new = _name(session, bad), True
    behind: dict[str, str] = {}
    if good is None:
        good, behind = _last(session, journal)
        if is_release(good) and is_release(bad) and candidates.is_before(bad, good):
            bad = good
        if not (is_new := _whole(good) != _whole(bad)) and not behind:
            return ended(Triage(good=bad, bad=bad), None)
    good = _name(session, good)
    candidates.check(good, bad)
    question, home = fingerprint(selection, good, bad)[:8], data_folder() / "triages"
    ends = re.sub(r"[^\w.]+", "-", f"{Path(good).name} to {Path(bad).name} {question}")
    work, output = home / f".{question}", (output or home / ends).absolute()
    probes = Probes(session, structs.replace(deciding, evidence=work), journal, told)
    jobs = _jobs(session, probes, good, bad)
    goods = {label: behind.get(label, good) for label in jobs if is_new or label in behind}
    if not goods:
        return ended(Triage(good=bad, bad=bad), None)
    run = TriageSearch(
        probes=probes,
        candidates=candidates,
        jobs=jobs,
        goods=goods,
        bad=bad,
        threshold=deciding.threshold,
        times=not deciding.compile_only,
        work=work,
        output=output,
        check=session.cache.supervisor.check,
        say=say,
    )
    gap = "the run was stopped before its end."
    try:
        run.run()
        gap = ""
    except (Stopped, Exhausted) as error:
        gap = str(error)
    finally:
        found = run.findings(good if is_new else next(iter(goods.values())), gap)
        ended(found, output)
    if not gap:
        undecided = (change for change in found.changes if change.change == "undecided")
        behind = {change.label: _whole(change.good) for change in undecided}
        journal.replace(
            [Triaged(toolchain=_whole(bad), digest=_digest(session, bad), behind=behind)]
        )
        shutil.rmtree(work, ignore_errors=True)
    return None


def _last(session: Session, journal: Journal) -> tuple[str, dict[str, str]]:
    """Return where the selection's last triage ended, and where its undecided jobs began."""
    if not (mark := next((one for one in journal.records if isinstance(one, Triaged)), None)):
        why = "this selection has not been triaged on this machine"
        if journal.is_damaged:
            why = f"{journal.path}, which says where the last triage ended, was damaged"
        raise UsageError(f"{why}, so say where to start: --good VERSION.")
    if not is_release(mark.toolchain) and mark.digest != _digest(session, mark.toolchain):
        raise UsageError(f"{mark.toolchain} has changed since it was triaged; give --good.")
    return mark.toolchain, mark.behind


def _jobs(session: Session, probes: Probes, good: str, bad: str) -> dict[str, Job]:
    """Return the jobs that are not skipped, by their labels."""
    try:
        session.find_toolchain(good)  # Before any plan, since a cluster's workers must have both.
        jobs = list(probes.jobs(bad).values())
    except Stopped:  # The deadline came during an install, which leaves them all undecided.
        jobs = session.plan(runs=False)
    if all(job.skip for job in jobs):
        raise UsageError(f"nothing would run. {jobs[0].label}: {jobs[0].skip}")
    return {job.label: job for job in jobs if not job.skip}


def _name(session: Session, choice: str) -> str:
    name = session.named(choice)
    return releases.normalised(name) if is_release(name) else name


def _whole(name: str) -> str:
    return name if is_release(name) else str(Path(name).expanduser().absolute())


def _digest(session: Session, name: str) -> str:
    return toolchain_digest(session.cache.store, session.find_toolchain(name))


def _selection(options: Options, *more: object) -> str:
    """Return a name for what the options select, wherever the command is run from."""

    def whole(value: object) -> str:
        is_file = os.path.isfile(str(value))  # noqa: PTH113
        return str(Path(str(value)).resolve() if is_file else value)

    sets = [sorted(set(map(whole, getattr(options, name)))) for name in _IN_ANY_ORDER]
    ordered = [plain(getattr(options, name)) for name in _IN_ORDER]
    return fingerprint(sets, ordered, whole(options.config), more)[:16]
