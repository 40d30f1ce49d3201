import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from halo_core import _api
from halo_core._cache.store import fingerprint
from halo_core._cli import options, output
from halo_core._cli.locate import describe
from halo_core._cli.progress import progress
from halo_core._investigate.answers import Answers
from halo_core._reports import figures
from halo_core._run.session import Session
from halo_core._system.folders import data_folder
from halo_core._values.options import Deciding
from halo_core._values.records import WRONG_USAGE, Bisection, Boundary, Comparison, now

if TYPE_CHECKING:
    from halo_core._investigate.bisect import Search
    from halo_core._investigate.probes import Probes

candidates = options.group(
    options.many(
        "--via",
        "via",
        "VERSION_OR_PATH",
        "A toolchain between the two; repeat it, in order. Default: every release between.",
    ),
    click.option("--nightlies", is_flag=True, help="Narrow a release to the night that did it."),
)


@click.command("bisect")
@options.one("--good", required=True, metavar="VERSION_OR_PATH", help="Where the case is fine.")
@options.one("--bad", required=True, metavar="VERSION_OR_PATH", help="Where it is not.")
@candidates
@options.deciding
@options.job
@options.cluster
@options.json_file
def command(**values: Any) -> None:
    """Find where a case became slow, wrong or uncompilable.

    The two ends show which it is. If they do not differ, the exit status is 2.
    """
    from halo_core._investigate.bisect import Candidates, Search
    from halo_core._investigate.probes import Probes

    chosen, deciding = options.parse(values), options.take(Deciding, values)
    with (
        progress() as observer,
        _api.open_session(chosen, observer) as session,
        output.json_lines(values["json_file"]) as write,
    ):

        def told(record: Comparison, reused: bool) -> None:
            write(record)
            for text in record.warnings:
                session.warn(text)
            observer.say(probe_line(record, reused))

        good, bad = session.named(values["good"]), session.named(values["bad"])
        between = Candidates(session, values["via"], nights=values["nightlies"])
        between.check(good, bad)
        for end in (good, bad):  # A cluster's workers must have both.
            session.find_toolchain(end)
        label = session.only_job("bisect", runs=True).label
        folder = data_folder() / "bisects" / fingerprint(label, good, bad)[:32]
        probes = Probes(session, deciding, Answers(folder), told)
        names = between.names(good, bad)
        search = Search(names, probes.probe(label), deciding.threshold, between.nights)
        ends, steps = search.steps()
        record = Bisection(
            case=ends.case,
            device=ends.device,
            variant=ends.variant,
            time=now(),
            symptom=search.symptom,
            steps=steps,
            skipped=search.skipped,
            last_good=steps[0].last_good if steps else None,
            first_bad=steps[0].first_bad if steps else None,
        )
        cause = _explain(record, session, probes, deciding.threshold) if steps else []
        probes.answers.discard()
        write(record)
    text = "\n".join([*_conclusion(search, ends, steps), *cause])
    click.echo(figures.printable(text), err=values["json_file"] == "-")
    if not steps:
        raise click.exceptions.Exit(WRONG_USAGE)


def probe_line(record: Comparison, reused: bool) -> str:
    timed = record.ratio is not None or record.verdict == "broken"
    result = f"{record.verdict} {figures.ratio(record)}" if timed else record.outcome
    if record.outcome == "skip":  # A side fails, or needs another device.
        result = f"{record.base.outcome} to {record.head.outcome}"
    sides = f"{record.base.label} to {record.head.label}"
    return f"{sides}: {result.strip()}{' (from the interrupted run)' * reused}"


def _explain(record: Bisection, session: Session, probes: "Probes", threshold: float) -> list[str]:
    """Give the record the dispatch and the folder of its first step, and return them in words."""
    from halo_core._investigate.probes import Locator, blamed

    step, label = record.steps[0], record.label
    if record.symptom == "slow":
        found = probes.one(label, step.last_good, step.first_bad, threshold, explains=True)
        record.dispatch, record.folder = blamed(found)[1], found.folder or None
        facts = {"dispatch": record.dispatch, "for a bug report": record.folder}
        return [f"  {name}: {fact}" for name, fact in facts.items() if fact]
    located = probes.locate([label], step.first_bad, Locator(folder=data_folder() / "faults"))[
        label
    ]
    if located.outcome == "error":
        session.warn(f"the fault in {step.first_bad} was not located: {located.message}")
    record.dispatch, record.folder = located.location.dispatch, located.location.folder
    return list(describe(located.location))


def _conclusion(search: "Search", ends: Comparison, steps: Sequence[Boundary]) -> Iterator[str]:
    label = ends.label
    if not steps:
        found = f"{ends.verdict} {figures.ratio(ends)}. {ends.message}".strip()
        if ends.verdict == "inconclusive":
            yield f"{label}: the two ends do not differ clearly: {found}"
        else:
            yield f"{label}: the two ends do not differ for the worse: {found}"
        return
    for name, reason in search.skipped.items():
        yield f"skipped {name}: {reason.splitlines()[0]}"
    first = steps[0]
    yield f"{label} became {search.symptom} in {first.first_bad}, after {first.last_good}."
    if ends.ratio:
        how = "more than one step" if len(steps) > 1 else "one clear step"
        yield f"The loss, {ends.ratio:.2f}x in all, comes in {how}:"
    for step in steps:
        size = f": {step.ratio:.2f}x" if step.ratio else ""
        doubt = f" (it may lie in {', '.join(step.between)})" if step.between else ""
        yield f"  {step.last_good} to {step.first_bad}{size}{doubt}"
    sides = shlex.join(["--base", first.last_good, "--head", first.first_bad])
    yield f"To see why, run halo compare on the same target with {sides}"
