"""What `fetch`, `compile`, `check` and `bench` share: they differ in how far they take a job."""

from typing import Any, NoReturn

import click

from halo_core._cli import options, output
from halo_core._cli.progress import progress
from halo_core._records import Record, exit_status
from halo_core._reports import figures, table
from halo_core._session import Session

# The options of every command that makes records.
recording = options.group(options.job, options.json_file)


def run(goal: str, values: dict[str, Any]) -> NoReturn:
    chosen = options.parse(values)
    json_file = values["json_file"]
    records: list[Record] = []
    order: dict[str, int] = {}
    try:
        with progress() as observer, Session(chosen, observer) as session:
            jobs = session.plan(runs=goal in ("check", "measure"))
            order = {job.label: number for number, job in enumerate(jobs)}
            observer.total = len(jobs)
            with output.json_lines(json_file) as write:

                def emit(record: Record) -> None:
                    write(record)
                    records.append(record)
                    label = figures.label(record)
                    for text in record["warnings"]:
                        observer.warning(f"{label}: {text}")
                    observer.finished(len(records), f"{label}: {record['outcome']}")

                session.run(jobs, goal, emit)
    finally:
        if records:
            records.sort(key=lambda record: order[figures.label(record)])
            _show(records, to_stderr=json_file == "-")
    raise click.exceptions.Exit(exit_status(records))


def _show(records: list[Record], *, to_stderr: bool) -> None:
    click.echo(table.table(records, output.paint), err=to_stderr)
    for message in table.messages(records):
        click.echo(f"\n{message}", err=True)
    if all(record["outcome"] == "skip" for record in records):
        click.echo("\nhalo: nothing ran, since every job was skipped.", err=True)
    elif len(records) > 1:
        click.echo(f"\n{figures.tally(records)}", err=True)
