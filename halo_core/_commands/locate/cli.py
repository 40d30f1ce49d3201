from typing import Any

import click

from halo_core._console import options, reporting
from halo_core._console.running import running
from halo_core._system.ownership import claimed
from halo_core._values.records import exit_status


@click.command("locate")
@options.folder("evidence", "A new or empty folder for the reproducer; default the data folder.")
@options.job
@options.anywhere
@options.resume
@options.json_file
@reporting.comparison_formats
def locate_command(**values: Any) -> None:
    """Name the dispatch, or the compiler's phase, at which a case goes wrong.

    Each dispatch is judged alone, on the inputs that it really had.
    """
    from halo_core._commands.locate.task import plan

    folder = values["evidence"]
    with (
        claimed(folder, must_be_empty=not options.resumes(values)),
        running(values, tells_steps=True) as console,
    ):
        console.drive(*plan(console.session, folder))
    raise click.exceptions.Exit(exit_status(console.records))
