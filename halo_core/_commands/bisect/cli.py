import functools
from pathlib import Path
from typing import Any

import click

from halo_core._commands.compare.record import Comparison
from halo_core._console import options, reporting
from halo_core._console.running import repeated, running
from halo_core._values.options import CompareOptions
from halo_core._values.records import OK, WRONG_USAGE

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
@click.option(
    "--repo", type=click.Path(path_type=Path), metavar="DIR", help="A git repository of IREE."
)
@click.option(
    "--build", metavar="COMMAND", help="Search its commits: this builds one in $HALO_BUILD_DIR."
)
@options.deciding
@options.job
@options.anywhere
@options.json_file
@reporting.comparison_formats
def bisect_command(**values: Any) -> None:
    """Find where a case became slow, wrong or uncompilable.

    The two ends show which it is. If they do not differ, the exit status is 2.
    """
    from halo_core._commands.bisect.candidates import Candidates
    from halo_core._commands.bisect.commits import Repository
    from halo_core._commands.bisect.report import probe_line
    from halo_core._commands.bisect.task import bisect, list_commits

    how, ends = options.take(CompareOptions, values), (values["good"], values["bad"])
    via, build = values["via"], values["build"]
    if build and (not values["repo"] or via or values["nightlies"] or values["cluster"]):
        raise click.UsageError(
            "--build needs --repo, and takes no --via, --nightlies or --cluster."
        )
    with running(values) as console:
        session = console.session
        repository = values["repo"] and Repository(session, values["repo"])
        if build:
            good, *via, bad = commits = repository.between(*ends)
            session.builds = {
                one: functools.partial(repository.built, build, one) for one in commits
            }
            ends = good, bad

        def told(record: Comparison, reused: bool) -> None:
            console.write(record)
            for text in record.warnings:
                console.session.warn(text)
            console.observer.say(probe_line(record, reused))

        between = Candidates(session, via, nights=values["nightlies"])
        found = bisect(session, ends, between, how, told)
        if repository and not build and found.steps:
            list_commits(found, repository, session.warn)
        found.command = console.command(found, ["bisect", *repeated(session)])
        console.keep(found)
    raise click.exceptions.Exit(OK if found.steps else WRONG_USAGE)
