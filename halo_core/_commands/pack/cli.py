import contextlib
from pathlib import Path
from typing import Any

import click

from halo_core._commands.compare import cli as compare
from halo_core._console import options, output, reporting
from halo_core._console.running import repeated, running
from halo_core._reports import failures, figures
from halo_core._system.files import files_under
from halo_core._system.ownership import claimed
from halo_core._values.errors import UsageError
from halo_core._values.options import CompareOptions, SideOptions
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
def pack_command(pack: Path, arch: str | None, **values: Any) -> None:
    """Write a folder that runs cases on a machine with no Python.

    It holds the programs, IREE's runtime and run.sh. Run that there, and `halo collect` here.
    With any --base or --head option, the pack is a comparison's.
    """
    from halo_core._commands.pack import manifest

    base, head, deciding = compare.parse(values)
    compares = (base, head) != (SideOptions(), SideOptions()) or deciding.always_measure
    if compares and (values["launches"] or values["baseline"]):
        raise UsageError("a comparison's pack takes --budget, and no --launches or --baseline.")
    if not compares and deciding != CompareOptions():
        raise UsageError("--budget and --threshold need a --base or a --head option.")
    records: list[Record] = []
    with claimed(pack), running(values) as console:
        session = console.session

        def take(record: Record) -> None:
            records.append(record)
            console.write(record)
            console.observer.finished(record)

        sides = manifest.Sides(base, head, deciding) if compares else None
        verb = "compare" if compares else "check" if session.options.deep else "bench"
        root = click.get_current_context().find_root()
        assert isinstance(root.command, click.Group)
        takes = root.command.get_command(root, verb) or pack_command
        known = {name for option in takes.params for name in option.opts}
        again = [word for word in repeated(session) if word.partition("=")[0] in known]
        request = manifest.request(session, sides, arch, [verb, *again])
        is_written = manifest.write(session, request, pack, take)
    for group in failures.distinct(record for record in records if record.outcome != "pass"):
        output.tell(f"\n{failures.describe(group)}")
    if not is_written:
        output.tell("halo: no job has a program to run, so there is no pack.")
        raise click.exceptions.Exit(exit_status(records) or WRONG_USAGE)
    size = figures.size(sum(file.stat().st_size for file in files_under(pack)))
    count = sum(record.outcome == "pass" for record in records)
    summary = f"{pack}: {count} of {len(records)} job(s), {size}. Run {pack / 'run.sh'} there."
    click.echo(summary, err=values["json_file"] == "-")
    raise click.exceptions.Exit(exit_status(records))


@click.command("collect")
@click.argument("pack", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.json_file
@options.keeping
@reporting.formats
@options.baseline
@options.many(
    "--expectations", "expectations", "FILE", "Load these goldens too.", type=options.FILE
)
@options.one("--sku", metavar="NAME", help="Take the card to be this SKU, such as mi300x.")
@compare.strict
@click.option("--trust", is_flag=True, help="Load the plugins and tools of a pack made elsewhere.")
@options.limits
def collect_command(pack: Path, trust: bool, **values: Any) -> None:
    """Judge, gate and record the results in a pack, as bench or compare would have."""
    from halo_core._commands.pack import manifest

    name, made = manifest.read(pack, trusted=trust)
    request = made.request
    if request.sides and (values["baseline"] or values["csv"] or values["roofline"]):
        raise UsageError("a comparison's pack has no --baseline, --csv or --roofline.")
    # The jobs are planned where they were packed, and the user's own paths must not move.
    for key in ("json_file", "resume", "history", "second_cache", *reporting.FORMATS):
        if (path := values[key]) and path != "-" and "://" not in str(path):
            values[key] = type(path)(Path(path).expanduser().absolute())
    values["expectations"] = tuple(path.absolute() for path in values["expectations"])
    values = manifest.with_packed_options(values, request)
    pack, is_strict = pack.absolute(), values["strict"]
    inputs = [pack / manifest.NAME, pack / "run.sh", *files_under(pack / "results")]
    with (
        contextlib.chdir(request.directory if request.directory.is_dir() else Path()),
        running(values, inputs) as console,
    ):
        console.drive(*manifest.plan_collected(console.session, pack, name, made), request.again)
    if request.sides:
        raise click.exceptions.Exit(compare.status(console.records, is_strict=is_strict))
    raise click.exceptions.Exit(exit_status(console.records, needs_check=request.options.deep))
