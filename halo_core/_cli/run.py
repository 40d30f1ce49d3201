"""What `fetch`, `compile`, `check` and `bench` share: they differ in how far they take a job."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import click

from halo_core import _api
from halo_core._cache.urls import redact
from halo_core._cli import options, output, reporting
from halo_core._cli.progress import progress
from halo_core._history import runs
from halo_core._run.driver import execute
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._values.devices import Card
from halo_core._values.errors import HaloError
from halo_core._values.records import JobRecord, Record, Step, exit_status

# The options of every command that makes a record for each job.
recording = options.group(
    options.job, options.shard, options.json_file, options.keeping, reporting.formats
)

# The options that a command to repeat one job leaves out, or gives values of its own.
_NOT_REPEATED = {"targets", "devices", "variants", "tags", "names", "jobs", "deadline", "refresh"}
_NOT_REPEATED |= {"json_file", "labels", "shard", "resume", "quiet"}
_NOT_REPEATED |= {"csv_append", "bins", "evidence", "trace", "pack", *reporting.FORMATS}


def run(goal: str, values: dict[str, Any]) -> NoReturn:
    records = drive(values, lambda session: _api.plan(session, goal))
    raise click.exceptions.Exit(exit_status(records, needs_check=goal != "measure"))


def drive(
    values: dict[str, Any],
    plan: Callable[[Session], tuple[list[Unit], Task]],
    text: Callable[[Sequence[Record]], str] | None = None,
    again: Sequence[str] = (),
) -> list[Record]:
    """Run what `plan` returns, and write the reports however it ends. `text` is the table.

    `again` is the command that repeats a job, with its options, if that is not the present one.
    """
    verb = again[0] if again else click.get_current_context().command.name or ""
    chosen = options.parse(values)
    resumed, json_file = chosen.resume, values["json_file"]
    if resumed and json_file and Path(json_file).resolve() == resumed.resolve():
        values["json_file"] = None
    inputs = [*chosen.plugins, *chosen.expectations, *([resumed] if resumed else [])]
    reports = reporting.Reports.parse(values, inputs)
    reports.clear()
    records: list[Record] = []
    units: list[Unit] = []
    gaps = ["the run was stopped before its end."]
    try:
        with progress() as observer, _api.open_session(chosen, observer) as session:
            units, task = plan(session)
            cards = {unit[-1].label: unit[-1].place.card for unit in units}

            def keep(record: Record) -> None:
                records.append(_lean(record, records[-1:]))
                observer.finished(record)

            def repeat(record: Record) -> list[str]:
                given = again[1:] if again else repeated(session)
                words = [*_job(record, session, chosen.variants, cards.get(record.label)), *given]
                record.directory = reporting.directory_for(words)
                return ["halo", verb, *words]

            with output.json_lines(values["json_file"]) as write:
                execute(units, [write, keep], session, task, repeat)
            gaps = []
    finally:
        if records := _api.in_order(records, units):
            home = runs.folder(chosen.history)
            try:
                shown = text(records) if text else None
                reports.publish(records, gaps, lambda: reporting.series_of(records, home), shown)
            except (HaloError, OSError) as error:
                if not gaps and not exit_status(records, needs_check=False):
                    raise
                output.warn(str(error))  # What went wrong with the jobs matters more.
    return records


def _lean(record: Record, before: Sequence[Record]) -> Record:
    """Keep only what the reports need, sharing equal parts, so that a long sweep stays small."""
    if isinstance(record, JobRecord):
        record.steps = [Step(name="all", seconds=sum(step.seconds for step in record.steps))]
        record.plugins = {}
        for other in before:
            for name in record.__struct_fields__:
                if getattr(other, name, None) == getattr(record, name):
                    setattr(record, name, getattr(other, name, None))
    return record


def _job(record: Record, session: Session, variants: Sequence[str], card: Card | None) -> list[str]:
    """Return the arguments that select one job. A case that was read from a path needs it."""
    case, targets = record.case, session.catalogue.targets
    is_named = case in targets or not any(map(os.path.exists, targets))
    argv = [case] if is_named else [*targets, "-k", f"^{re.escape(case)}$"]
    variant = [f"--variant={record.variant}"] if variants and record.variant != "default" else []
    number = f":{card.number}" if card and card.number and not session.options.cluster else ""
    return [*argv, f"--device={record.device}{number}", *variant]


def repeated(session: Session) -> list[str]:
    """Return this command's options, as far as they bear on a single job."""
    context, argv = click.get_current_context(), []
    values = context.params
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
        if is_given and name not in _NOT_REPEATED:
            for value in values[name] if isinstance(values[name], tuple) else [values[name]]:
                given = session.named(value) if name in ("iree", "base", "head") else value
                argv.append(option.opts[0] if given is True else f"{option.opts[0]}={given}")
    return [redact(word) for word in argv]
