from typing import Any

import click

from halo_core._console import options
from halo_core._console.reporting import width
from halo_core._console.running import running
from halo_core._plan import shards
from halo_core._reports.table import columns
from halo_core._run.session import Session
from halo_core._values.cases import Case
from halo_core._values.errors import Unavailable


@click.command("list")
@options.selection
@click.option("--matrix", is_flag=True, help="A row for each job: on every device, or those given.")
@options.shard
@options.json_file
@click.option("--offline", is_flag=True, help="Use no network at all.")
def list_command(**values: Any) -> None:
    """List cases, in every edition."""
    values["matrix"] |= values["shard"] is not None
    with running(values) as console:
        rows = listing(console.session, matrix=values["matrix"])
        for row in rows:
            console.write(row)
    if values["json_file"] != "-":
        keys = (
            ["case", "device", "variant"] if values["matrix"] else ["case", "tags", "description"]
        )
        cells = ([_text(row[key]) for key in keys] for row in rows)
        click.echo(columns([keys, *cells], width=width(to_stderr=False)))


def _text(value: str | list[str]) -> str:
    return value if isinstance(value, str) else " ".join(value)


def listing(session: Session, *, matrix: bool) -> list[dict[str, Any]]:
    catalogue = session.catalogue
    if matrix:
        jobs = session.plan(runs=False, every_edition=True)
        if problem := next((job.place.problem for job in jobs if job.place.problem), None):
            raise Unavailable(problem)
        rows = [
            {**_row(job.case), "device": job.place.device.name, "variant": job.variant.name}
            for job in (jobs[number] for number in shards.split(jobs, session.options.shard))
            if not job.skip
        ]
    else:
        names = session.options.devices or session.registry.devices
        cases = catalogue.selection.all_editions(
            [session.place(n, runs=False).device for n in names]
        )
        catalogue.report_strays(cases)
        for text in (f"{case.name}: {text}" for case in cases for text in case.warnings):
            session.warn(text)
        rows = list(map(_row, cases))
    if not rows:
        raise catalogue.why_empty()
    return rows


def _row(case: Case) -> dict[str, Any]:
    return {
        "case": case.name,
        "tags": sorted(case.tags),
        "requires": sorted(case.requires),
        "description": case.description,
    }
