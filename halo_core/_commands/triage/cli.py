from pathlib import Path
from typing import Any

import click

from halo_core._commands.bisect.cli import candidates
from halo_core._commands.compare.record import Comparison
from halo_core._commands.triage.record import Triage
from halo_core._console import options, output, reporting
from halo_core._console.running import running
from halo_core._iree.toolchains import LATEST
from halo_core._system.ownership import claimed
from halo_core._values.errors import UsageError
from halo_core._values.options import CompareOptions

_PAGE, _SUMMARY = "triage.html", "triage.md"


@click.command("triage")
@options.one(
    "--good",
    metavar="VERSION_OR_PATH",
    help="Where to start; default: where this selection's last triage on this machine ended.",
)
@options.one("--bad", metavar="VERSION_OR_PATH", help="Where to end; default --iree, or latest.")
@candidates
@options.threshold("5%")
@options.budget
@click.option("--always-measure", is_flag=True, help="Time the sides even if they are identical.")
@click.option("--compile-only", is_flag=True, help="Find what broke or was fixed in compiling.")
@options.folder("folder", "Where to put a folder for each group; default the data folder.")
@options.job
@options.anywhere
@options.json_file
@reporting.file_options("markdown", "html")
def triage_command(**values: Any) -> None:
    """Find what changed between two toolchains, and write bug reports.

    Each change is bisected, traced to a dispatch, and grouped with others of its cause. The exit
    status is 1 if anything broke or slowed, and otherwise 3 if a job is undecided.
    """
    from halo_core._commands.bisect.candidates import Candidates
    from halo_core._commands.bisect.report import probe_line
    from halo_core._commands.bisect.search import symptom_of
    from halo_core._commands.triage import report, watch

    how, chosen, statuses = options.take(CompareOptions, values), values["folder"], []
    for path in (chosen / name for name in (_PAGE, _SUMMARY) if chosen):
        if (
            path.exists()
            and path.stat().st_size
            and b"halo triage: " not in path.read_bytes()[:999]
        ):
            raise UsageError(f"{path} is not halo's, and would be lost. Name another -o.")
    with claimed(chosen), running(values) as console:
        session = console.session

        def told(record: Comparison, reused: bool) -> None:
            for text in record.warnings:
                session.warn(text)
            if symptom_of(record):
                console.observer.say(f"{record.label}, {probe_line(record, reused)}")

        def ended(found: Triage, folder: Path | None) -> None:
            console.digest = digest = report.digest_of(found)
            statuses.append(found.status)
            for change in found.changes:
                console.write(change)
            if folder and found.changes:  # The next night's run replaces the files that were named.
                output.write(str(folder / _PAGE), reporting.as_page(digest, ()))
                output.write(str(folder / _SUMMARY), reporting.as_markdown(digest))

        watch.triage(
            session,
            how,
            good=values["good"],
            bad=values["bad"] or session.options.iree or LATEST,
            candidates=Candidates(session, values["via"], nights=values["nightlies"]),
            output=chosen,
            told=told,
            say=console.observer.say,
            ended=ended,
        )
    raise click.exceptions.Exit(statuses[0])
