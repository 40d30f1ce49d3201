from typing import Any

import click

from halo_core._cli import options, output, reporting
from halo_core._cli.run import drive
from halo_core._reports.chrome_trace import Timeline, chrome_trace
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
@options.json_file
@reporting.comparison_formats
def command(**values: Any) -> None:
    """Show which dispatches take a case's time.

    The case is checked first. Its dispatches are timed inside the real run or, where the runtime
    cannot do that, each one alone.
    """
    from halo_core._investigate.profile import plan

    folder, trace = values["evidence"], values["trace"]
    if folder and folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name a new folder.")
    if trace is not None:
        output.check_writable("--trace", trace)
        if trace == "-" or trace in map(values.get, ("json_file", *reporting.FORMATS)):
            raise UsageError("--trace needs a file of its own.")
    timelines: list[Timeline] = []
    records = drive(values, lambda session: plan(session, folder, values["top"], timelines))
    if trace is not None:
        output.write(trace, chrome_trace(timelines))
    raise click.exceptions.Exit(exit_status(records, needs_check=False))
