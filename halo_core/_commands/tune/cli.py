import re
import shlex
import time
from pathlib import Path
from typing import Any

import click

from halo_core._console import options, output, reporting
from halo_core._console.running import running
from halo_core._iree import backends
from halo_core._run.session import Session
from halo_core._system import ownership
from halo_core._system.progress import Observer
from halo_core._values.options import CompareOptions
from halo_core._values.records import exit_status
from halo_core._values.simulations import SIMULATOR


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
@click.option(
    "--spec",
    type=options.FILE,
    metavar="FILE",
    help="Tune the dispatches and write this tuning spec; with --try or -o, after the flags.",
)
@options.threshold("2%")
@click.option("-o", "--output", "flag_file", metavar="FILE", help="Write the flags, one a line.")
@options.job
@options.benchmark_flags
@options.anywhere
@options.resume
@options.json_file
@reporting.comparison_formats
def tune_command(**values: Any) -> None:
    """Find the compiler flags, or the tuning spec, that make a case fastest.

    Each candidate is checked before it is timed. The best is then compared with the untuned case
    on fresh samples, and that ratio is the result.
    """
    end = time.monotonic() + values["budget"]
    from halo_core._commands.tune.search import claimed, tune

    file, how = values["flag_file"], options.take(CompareOptions, values)
    path = None if file in (None, "-") else Path(file)
    spec = values["spec"]
    tries = values["tries"] if values["tries"] or file or not spec else None
    if tries is None and not values["on"] and not values["cluster"] and _lacks_card(values):
        values["on"] = SIMULATOR
    with running(values) as console, claimed(path), claimed(spec):
        found = tune(console.session, tries, spec, how, end, console.keep, console.observer.say)
        for text in found.warnings:
            console.observer.warning(f"{found.label}: {text}")
        if file is not None and found.outcome == "pass":
            output.write(file, "".join(f"{_line(flag)}\n" for flag in found.flags))
            if path:
                ownership.vouch(path)
    raise click.exceptions.Exit(exit_status([found]))


def _line(flag: str) -> str:
    """A flag file has no quotes. `@FILE`, all that iree-compile reads, needs them for a blank."""
    return shlex.quote(flag) if re.search(r"[\s'\"\\]", flag) else flag


def _lacks_card(values: dict[str, Any]) -> bool:
    """Tell whether the one device is a GPU that this machine lacks and the simulator has."""
    chosen = options.parse(dict(values))
    if len(chosen.devices) != 1:
        return False
    with Session(chosen, Observer()) as session:
        place = session.place(chosen.devices[0], runs=True)
    return bool(place.problem and backends.of(place.device.driver).usual_chip)
