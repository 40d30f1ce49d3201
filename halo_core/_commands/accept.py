from collections.abc import Sequence
from pathlib import Path

import click

from halo_core._console import options, output
from halo_core._console.reporting import width
from halo_core._history import accept as _accept
from halo_core._history import accept_config, record_files, runs
from halo_core._reports import failures, figures, table
from halo_core._system.files import replace
from halo_core._values.errors import UsageError
from halo_core._values.records import FAILED, JobRecord

_MOST_SHOWN = 10


@click.command("accept")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--expectations",
    type=options.FILE,
    metavar="FILE",
    help="The file to change, or to make.",
)
@click.option(
    "--config",
    type=options.FILE,
    metavar="FILE",
    help="In its place, an operator suite's config, whose lists of failures are to change.",
)
@options.history
def accept_command(
    files: tuple[Path, ...], expectations: Path | None, config: Path | None, history: Path | None
) -> None:
    """Make a run's figures the goldens, or its failures a config's.

    FILES were written by --json. With none, it takes the latest run in the history. Times go
    under the SKU, and counts and sizes under the device.
    """
    if bool(expectations) == bool(config):
        raise click.UsageError("Name the file to change, with --expectations or with --config.")
    if not files:
        files = (runs.latest(runs.folder(history), output.warn),)
        click.echo(figures.printable(f"From the latest run, {files[0]}"), err=True)

    def refuse(text: str) -> None:
        raise UsageError(f"{text} Nothing is accepted from a damaged run.")

    records = [r for r in record_files.read(files, refuse) if isinstance(r, JobRecord)]
    if expectations:
        _stop_at([record for record in records if _accept.is_obstacle(record)])
        _goldens(records, expectations)
    if config:
        _stop_at([record for record in records if record.outcome == "error"])
        _failures(records, config)


def _stop_at(obstacles: Sequence[JobRecord]) -> None:
    if obstacles:
        for message in map(failures.describe, failures.distinct(obstacles)[:_MOST_SHOWN]):
            click.echo(f"{message}\n", err=True)
        tally = figures.tally(obstacles)
        click.echo(f"halo: nothing is accepted from a run that went wrong: {tally}.", err=True)
        raise click.exceptions.Exit(FAILED)


def _failures(records: Sequence[JobRecord], config: Path) -> None:
    old, new = accept_config.lists(records, config)
    rows = [
        [test, key, word]
        for key in new
        for word, has, lacks in (("added", new, old), ("removed", old, new))
        for test in has[key]
        if test not in lacks[key]
    ]
    if rows:
        replace(config, accept_config.rewritten(config, new))
        click.echo(
            table.columns([["test", "list", "change"], *sorted(rows)], width=width(to_stderr=False))
        )
    added = sum(word == "added" for *_, word in rows)
    summary = f"{config}: {added} added, {len(rows) - added} removed."
    click.echo(figures.printable(summary), err=True)


def _goldens(records: Sequence[JobRecord], expectations: Path) -> None:
    if not (edits := _accept.edits(records, expectations)):
        raise UsageError("there is nothing to accept: no job of that run compiled and passed.")
    for text in _accept.doubts(records):
        output.warn(text)
    changed = [edit for edit in edits if edit.old != edit.golden.value]
    if changed:
        replace(expectations, _accept.rewritten(expectations, [e.golden for e in changed]))
        heading = ["case", "variant", "golden", "old", "new", "change"]
        click.echo(table.columns([heading, *map(_row, changed)], width=width(to_stderr=False)))
    summary = f"{expectations}: {len(changed)} written, {len(edits) - len(changed)} unchanged."
    click.echo(figures.printable(summary), err=True)


def _row(edit: _accept.Edit) -> list[str]:
    golden, unit = edit.golden, "" if edit.unit == "count" else f" {edit.unit}"
    return [
        golden.case,
        golden.variant,
        f"{golden.on}.{golden.metric}",
        figures.NO_GOLDEN if edit.old is None else f"{edit.old}{unit}",
        f"{golden.value}{unit}",
        figures.change(golden.value, edit.old, edit.unit),
    ]
