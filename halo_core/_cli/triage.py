from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from halo_core import _api
from halo_core._cli import bisect, options, output, reporting
from halo_core._cli.progress import progress
from halo_core._iree.toolchains import LATEST
from halo_core._values.options import Deciding
from halo_core._values.records import Comparison

if TYPE_CHECKING:
    from halo_core._values.changes import Findings


@click.command("triage")
@options.one(
    "--good",
    metavar="VERSION_OR_PATH",
    help="Where to start; default: where this selection's last triage on this machine ended.",
)
@options.one("--bad", metavar="VERSION_OR_PATH", help="Where to end; default --iree, or latest.")
@bisect.candidates
@options.threshold("5%")
@options.budget
@click.option("--always-measure", is_flag=True, help="Time the sides even if they are identical.")
@click.option("--compile-only", is_flag=True, help="Find what broke or was fixed in compiling.")
@options.folder("folder", "Where to put a folder for each group; default the data folder.")
@options.job
@options.cluster
@options.json_file
@reporting.file_options("markdown", "html")
def command(**values: Any) -> None:
    """Find what changed between two toolchains, and write bug reports.

    Each change is bisected, traced to a dispatch, and grouped with others of its cause. The exit
    status is 1 if anything broke or slowed, and otherwise 3 if a job is undecided.
    """
    from halo_core._investigate import watch
    from halo_core._investigate.bisect import Candidates, symptom_of

    chosen, deciding = options.parse(values), options.take(Deciding, values)
    reports = reporting.Reports.parse(values, [*chosen.plugins, *chosen.expectations])
    reports.clear()
    found: list[tuple[Findings, Path | None]] = []
    try:
        with progress() as observer, _api.open_session(chosen, observer) as session:

            def told(record: Comparison, reused: bool) -> None:
                for text in record.warnings:
                    session.warn(text)
                if symptom_of(record):
                    observer.say(f"{record.label}, {bisect.probe_line(record, reused)}")

            watch.triage(
                session,
                deciding,
                good=values["good"],
                bad=values["bad"] or chosen.iree or LATEST,
                candidates=Candidates(session, values["via"], nights=values["nightlies"]),
                output=values["folder"],
                told=told,
                say=observer.say,
                ended=lambda *result: found.append(result),
            )
    finally:
        for findings, folder in found:
            _publish(findings, folder, reports, values["json_file"])
    raise click.exceptions.Exit(found[0][0].status)


def _publish(
    found: "Findings", folder: Path | None, reports: reporting.Reports, json_file: str | None
) -> None:
    from halo_core._reports import triage

    with output.json_lines(json_file) as write:
        for change in found.changes:
            write(change)
    texts = {"html": triage.as_page(found), "markdown": triage.as_markdown(found)}
    reporting.add_to_github_summary(lambda room: triage.as_markdown(found, room))
    for name, file in reports.files.items():
        if not reporting.is_github_summary(name, file):
            output.write(file, texts[name])
    if folder and found.changes:  # The next night's run replaces the files that were named.
        output.write(str(folder / "triage.html"), texts["html"])
        output.write(str(folder / "triage.md"), texts["markdown"])
    click.echo(triage.text(found, output.paint), err=reports.takes_stdout)
