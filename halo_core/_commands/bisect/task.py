"""One bisection, from its two ends to its record."""

from collections.abc import Callable, Sequence

from halo_core._cache.store import fingerprint
from halo_core._commands.bisect.candidates import Candidates
from halo_core._commands.bisect.commits import Repository
from halo_core._commands.bisect.probes import Probes, Reporter, Told, blamed
from halo_core._commands.bisect.record import Bisection
from halo_core._commands.bisect.search import ToolchainSearch, least_step
from halo_core._commands.compare import text as wording
from halo_core._commands.compare.record import Comparison
from halo_core._commands.locate.record import Location
from halo_core._run.journal import Journal
from halo_core._run.session import Session
from halo_core._system.folders import data_folder
from halo_core._values.errors import UsageError
from halo_core._values.options import CompareOptions
from halo_core._values.records import now

_RESTORED = 0.25


def bisect(
    session: Session, ends: Sequence[str], between: Candidates, how: CompareOptions, told: Told
) -> Bisection:
    """Return where the one selected job got worse, between a good end and a bad one."""
    good, bad = map(session.named, ends)
    between.check(good, bad)
    _, newest = map(session.find_toolchain, (good, bad))  # A cluster's workers must have both.
    label = session.only_job("bisect", runs=True, toolchain=newest).label
    path = data_folder() / "bisects" / f"{fingerprint(label, good, bad)[:32]}.jsonl"
    probes = Probes(session, how, journal := Journal(path, [Comparison, Location]), told)
    names = between.names(good, bad)
    search = ToolchainSearch(names, probes.probe(label), how.threshold, between.nights)
    whole, steps = search.steps()
    record = Bisection(
        case=whole.case,
        device=whole.device,
        variant=whole.variant,
        runner=whole.runner,
        time=now(),
        symptom=search.symptom,
        ratio=whole.ratio,
        steps=steps,
        skipped=search.skipped,
    )
    if steps:
        record.last_good, record.first_bad = steps[0].last_good, steps[0].first_bad
        _explain(record, session, probes, how.threshold)
    else:
        much = "clearly" if whole.verdict == "inconclusive" else "for the worse"
        found = f"{whole.verdict} {wording.ratio(whole)}. {whole.message}".strip()
        record.message = f"the two ends do not differ {much}: {found}"
    journal.discard()
    return record


def list_commits(record: Bisection, repository: Repository, warn: Callable[[str], None]) -> None:
    """Give the record the commits of its first step that touch its pass."""
    step = record.steps[0]
    try:
        if not record.pass_:
            raise UsageError("no pass was named.")
        record.commits = repository.touching(record.pass_, step.last_good, step.first_bad)
    except UsageError as error:
        warn(f"no commits are listed: {error}")


def _explain(record: Bisection, session: Session, probes: Probes, threshold: float) -> None:
    """Give the record the dispatch and the folder of its first step."""
    step, label = record.steps[0], record.label
    if record.symptom == "slow":
        found = probes.one(label, step.last_good, step.first_bad, threshold, explains=True)
        record.dispatch, record.folder = blamed(found)[1], found.folder or None
        # The time is restored if three quarters of the loss are gone, and little is left.
        left = max(least_step(step.ratio, threshold), min(((step.ratio or 1) - 1) / 4, _RESTORED))
        record.cures = probes.restoring(label, step.last_good, step.first_bad, left)
        return
    located = probes.locate([label], step.first_bad, Reporter(folder=data_folder() / "faults"))[
        label
    ]
    if located.outcome == "error":
        session.warn(f"the fault in {step.first_bad} was not located: {located.message}")
    else:
        record.dispatch, record.folder = located.dispatch, located.folder
        record.pass_, record.cures = located.pass_, located.cures
        record.fault, record.message = located.fault, located.message
