from pathlib import Path
from typing import Any

import click

from halo_core._cli import compare, options, output
from halo_core._cli.progress import progress
from halo_core._cli.run import repeated
from halo_core._reports import failures, figures
from halo_core._run.session import Session
from halo_core._system.files import files_under
from halo_core._values.errors import UsageError
from halo_core._values.options import Deciding, Setup
from halo_core._values.records import WRONG_USAGE, Record, exit_status


@click.command("pack")
@options.folder("pack", "The folder to write.", required=True)
@click.option(
    "--arch",
    type=click.Choice(["x86_64", "aarch64"]),
    help="The architecture of a GPU's machine; default this one's.",
)
@options.job
@options.json_file
@options.shard
@options.measuring
@options.baseline
@click.option("--deep", is_flag=True, help="Trace each dispatch too, for collect to judge.")
@compare.sides
def command(pack: Path, arch: str | None, json_file: str | None, **values: Any) -> None:
    """Write a folder that runs cases on a machine with no Python.

    It holds the programs, IREE's runtime and run.sh. Run that there, and `halo collect` here.
    With any --base or --head option, the pack is a comparison's.
    """
    from halo_core._remote import manifest
    from halo_core._remote.pack import write

    (base, head, deciding), chosen = compare.parse(values), options.parse(values)
    compares = (base, head) != (Setup(), Setup()) or deciding.always_measure
    if compares and (chosen.launches or chosen.baseline):
        raise UsageError("a comparison's pack takes --budget, and no --launches or --baseline.")
    if not compares and deciding != Deciding():
        raise UsageError("--budget and --threshold need a --base or a --head option.")
    records: list[Record] = []
    with (
        progress() as observer,
        Session(chosen, observer) as session,
        output.json_lines(json_file) as write_line,
    ):

        def take(record: Record) -> None:
            records.append(record)
            write_line(record)
            observer.finished(record)

        sides = manifest.Sides(base, head, deciding) if compares else None
        verb = "compare" if compares else "check" if chosen.deep else "bench"
        root = click.get_current_context().find_root()
        assert isinstance(root.command, click.Group)
        takes = root.command.get_command(root, verb) or command
        known = {name for option in takes.params for name in option.opts}
        again = [word for word in repeated(session) if word.partition("=")[0] in known]
        request = manifest.request(session, sides, arch, [verb, *again])
        is_written = write(session, request, pack, take)
    for group in failures.distinct(record for record in records if record.outcome != "pass"):
        output.tell(f"\n{failures.describe(group)}")
    if not is_written:
        output.tell("halo: no job has a program to run, so there is no pack.")
        raise click.exceptions.Exit(exit_status(records) or WRONG_USAGE)
    size = figures.size(sum(file.stat().st_size for file in files_under(pack)))
    count = sum(record.outcome == "pass" for record in records)
    summary = f"{pack}: {count} of {len(records)} job(s), {size}. Run {pack / 'run.sh'} there."
    click.echo(summary, err=json_file == "-")
    raise click.exceptions.Exit(exit_status(records))
