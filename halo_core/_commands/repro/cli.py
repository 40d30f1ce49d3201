from pathlib import Path
from typing import Any

import click

from halo_core._cache.leases import Leases
from halo_core._commands.repro import script as repro
from halo_core._console import options
from halo_core._console.running import running
from halo_core._system.ownership import claimed
from halo_core._values.errors import UsageError


@click.command("repro")
@options.folder("folder", "A new or empty folder.", required=True)
@options.job
def repro_command(**values: Any) -> None:
    """Write a folder that repeats one job without halo.

    It holds the job's files, and run.sh, a script of plain IREE commands.
    """
    folder: Path = values["folder"]
    with claimed(folder, must_be_empty=True), running(values) as console:
        session = console.session
        job = session.only_job("repro", runs=False)
        try:
            leases = session.enter_context(Leases(session.cache, job.label))
            job = repro.with_reference(job, leases, session.registry)
        except UsageError as error:
            session.warn(f"run.sh compares nothing: {job.reference} cannot be computed: {error}")
        script = repro.write(job, session.cache, folder)
    click.echo(script)
