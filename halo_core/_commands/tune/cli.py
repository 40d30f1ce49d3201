import shlex
import time
from pathlib import Path
from typing import Any

import click

from halo_core._commands.tune import report
from halo_core._commands.tune.record import Candidate
from halo_core._console import options, output, reporting
from halo_core._console.running import running
from halo_core._system import ownership
from halo_core._values.errors import UsageError
from halo_core._values.options import CompareOptions
from halo_core._values.records import exit_status


@click.command("tune")
@options.many(
    "--try",
    "tries",
    "FLAGS",
    "One axis to search: '--iree-opt-level={O1,O3}', or tuning specs; default the device's own.",
)
@click.option(
    "--budget",
    type=options.POSITIVE,
    default=300.0,
    metavar="SECONDS",
    help="The time for all of it, compiles included; default 300.",
)
@options.threshold("2%")
@click.option(
    "-o", "--output", "flag_file", metavar="FILE", help="Write the flags, for --flag=@FILE."
)
@options.job
@options.benchmark_flags
@options.anywhere
@options.resume
@options.json_file
@reporting.comparison_formats
def tune_command(**values: Any) -> None:
    """Find the compiler flags that make a case fastest.

    Each candidate is checked before it is timed. The best is then compared with the untuned case
    on fresh samples, and that ratio is the result.
    """
    end = time.monotonic() + values["budget"]
    from halo_core._commands.tune.search import tune

    file, how = values["flag_file"], options.take(CompareOptions, values)
    path = None if file in (None, "-") else Path(file)
    with ownership.claimed(path), running(values) as console:
        if path and not ownership.is_replaceable(path):
            raise UsageError(f"{path} was not written by halo tune, or was edited. Name another.")

        def told(candidate: Candidate, is_resumed: bool) -> None:
            note = " (from the interrupted search)" * is_resumed
            console.observer.say(f"{report.name(candidate.flags)}: {candidate.outcome}{note}")

        found = tune(console.session, values["tries"], how, end, told, console.keep)
        for text in found.warnings:
            console.observer.warning(f"{found.label}: {text}")
        if file is not None and found.outcome == "pass":
            output.write(file, "".join(f"{shlex.quote(flag)}\n" for flag in found.flags))
            if path:
                ownership.vouch(path)
    raise click.exceptions.Exit(exit_status([found]))
