from typing import Any

import click

from halo_core._commands.profile.chrome_trace import chrome_trace
from halo_core._commands.profile.record import Profile
from halo_core._console import options, output, reporting
from halo_core._console.running import running
from halo_core._system.ownership import claimed
from halo_core._values.errors import UsageError
from halo_core._values.records import exit_status


@click.command("profile")
@click.option("--trace", metavar="FILE", help="Write one call as a trace that Perfetto opens.")
@options.folder("evidence", "A new or empty folder for the top dispatches, to give halo bench.")
@click.option(
    "--top", type=click.IntRange(1), default=5, metavar="N", help="How many -o writes; default 5."
)
@options.job
@options.measuring
@options.anywhere
@options.resume
@options.json_file
@reporting.comparison_formats
def profile_command(**values: Any) -> None:
    """Show which dispatches take a case's time.

    The case is checked first. Its dispatches are timed inside the real run or, where the runtime
    cannot do that, each one alone.
    """
    from halo_core._commands.profile.task import plan

    folder, trace = values["evidence"], values["trace"]
    if trace == "-":
        raise UsageError("--trace needs a file of its own.")
    with claimed(folder, must_be_empty=not options.resumes(values)), running(values) as console:
        console.drive(*plan(console.session, folder, values["top"], traces=trace is not None))
    if trace is not None:
        profiled = [r for r in console.records if isinstance(r, Profile) and r.method]
        output.write(trace, chrome_trace(profiled))
    raise click.exceptions.Exit(exit_status(console.records, needs_check=False))
