from pathlib import Path
from typing import Any

import click

from halo_core._cache.leases import Leases
from halo_core._cli import options
from halo_core._cli.progress import progress
from halo_core._investigate import repro
from halo_core._run.session import Session
from halo_core._values.errors import UsageError


@click.command("repro")
@options.folder("folder", "A new or empty folder.", required=True)
@options.job
def command(**values: Any) -> None:
    """Write a folder that repeats one job without halo.

    It holds the job's files, and run.sh, a script of plain IREE commands.
    """
    folder: Path = values["folder"]
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name a new folder.")
    with progress() as observer, Session(options.parse(values), observer) as session:
        job = session.only_job("repro", runs=False)
        try:
            leases = session.enter_context(Leases(session.cache, job.label))
            job = repro.with_reference(job, leases, session.registry)
        except UsageError as error:
            session.warn(f"run.sh compares nothing: {job.reference} cannot be computed: {error}")
        script = repro.write(job, session.cache, folder)
    click.echo(script)
