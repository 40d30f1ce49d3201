from typing import Any

import click

from halo_core._cli import options, output
from halo_core._cli.progress import Lines
from halo_core._errors import Unavailable, UsageError
from halo_core._records import Record
from halo_core._reports.table import columns
from halo_core._session import Session
from halo_core._values import Case


@click.command("list")
@options.selection
@click.option("--matrix", is_flag=True, help="A row for each job: on every device, or those given.")
@options.json_file
@click.option("--offline", is_flag=True, help="Use no network at all.")
def command(**values: Any) -> None:
    """List cases, in every edition."""
    chosen = options.parse(values)
    with Session(chosen, Lines()) as session:
        rows = _jobs(session) if values["matrix"] else _cases(session)
        if not rows:
            raise UsageError(session.why_empty())
    with output.json_lines(values["json_file"]) as write:
        for row in rows:
            write(row)
    if values["json_file"] != "-":
        keys = (
            ["case", "device", "variant"] if values["matrix"] else ["case", "tags", "description"]
        )
        cells = ([_text(row[key]) for key in keys] for row in rows)
        click.echo(columns([keys, *cells]))


def _text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else " ".join(value)


def _row(case: Case) -> Record:
    return {
        "case": case.name,
        "tags": sorted(case.tags),
        "requires": sorted(case.requires),
        "description": case.description,
    }


def _cases(session: Session) -> list[Record]:
    return [_row(case) for case in session.listed()]


def _jobs(session: Session) -> list[Record]:
    jobs = session.plan(runs=False, every_edition=True)
    if problem := next((job.place.problem for job in jobs if job.place.problem), None):
        raise Unavailable(problem)
    return [
        {**_row(job.case), "device": job.place.device.name, "variant": job.variant.name}
        for job in jobs
        if not job.skip
    ]
