from pathlib import Path
from typing import Any

import click

from halo_core import _repro
from halo_core._cli import options
from halo_core._cli.progress import progress
from halo_core._errors import Unavailable, UsageError
from halo_core._session import Session


@click.command("repro")
@click.option(
    "-o",
    "--output",
    "folder",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="A new or empty folder.",
)
@options.job
def command(**values: Any) -> None:
    """Write a folder that repeats one job without halo.

    It holds the job's files, and run.sh, a script of plain IREE commands.
    """
    folder: Path = values["folder"]
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name a new folder.")
    with progress() as observer, Session(options.parse(values), observer) as session:
        job, *others = session.plan(runs=False)
        if others:
            raise UsageError(
                f"repro takes one job, and this selects {len(others) + 1}: "
                f"{job.label}; {others[0].label}; ..."
            )
        if job.skip:
            raise UsageError(f"{job.label}: {job.skip}")
        if job.place.problem:
            raise Unavailable(f"{job.label}: {job.place.problem}")
        script = _repro.write(job, session.shop, folder)
    click.echo(script)
