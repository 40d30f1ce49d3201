import contextlib
import functools
from pathlib import Path
from typing import Any

import click

from halo_core._cli import compare, options, reporting
from halo_core._cli.run import drive
from halo_core._values.errors import UsageError
from halo_core._values.records import exit_status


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
def command(pack: Path, trust: bool, **values: Any) -> None:
    """Judge, gate and record the results in a pack, as bench or compare would have."""
    from halo_core._remote import collect, manifest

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
    plan = functools.partial(collect.plan, folder=pack.absolute(), pack=name, made=made)
    with contextlib.chdir(request.directory if request.directory.is_dir() else Path()):
        if request.sides:
            compare.run(values, plan, request.again)
        records = drive(values, plan, again=request.again)
        raise click.exceptions.Exit(exit_status(records, needs_check=request.options.deep))
