"""One run of a command: its session, its progress, and its reports however it ends."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from halo_core._cache.urls import redact
from halo_core._console import options, output, reporting
from halo_core._console.progress import Lines, progress
from halo_core._history import runs
from halo_core._plan.overlap import Outputs, Overlap
from halo_core._remote.sessions import open_session
from halo_core._reports.digest import Digest, digest
from halo_core._run.driver import SelectionRun, in_order
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._values.devices import Card
from halo_core._values.errors import HaloError
from halo_core._values.records import JobRecord, Record, Step, exit_status

# The options that a command to repeat one job leaves out, or gives values of its own.
_NOT_REPEATED = {"targets", "devices", "variants", "tags", "names", "jobs", "deadline", "refresh"}
_NOT_REPEATED |= {"json_file", "labels", "shard", "resume", "quiet"}
_NOT_REPEATED |= {"csv_append", "bins", "evidence", "trace", "pack", *reporting.FORMATS}


class Console:
    """A command's session, and where its records go."""

    def __init__(self, session: Session, observer: Lines, write: Callable[[object], None]) -> None:
        self.session, self.observer, self.write = session, observer, write
        self.records: list[Record] = []  # For the reports.
        self.digest: Digest | None = None  # A command's own, in place of the records'.

    def keep(self, record: Record) -> None:
        """Write a record's JSON, and keep it for the reports."""
        self.write(record)
        self.records.append(_lean(record, self.records[-1:]))

    def command(self, record: Record, again: Sequence[str], card: Card | None = None) -> list[str]:
        """Return a command for a record's job, and note in the record where that must run."""
        words = [*_job(record, self.session, card), *again[1:]]
        record.directory = reporting.directory_for(words)
        return ["halo", again[0], *words]

    def drive(self, units: Sequence[Unit], task: Task, again: Sequence[str] = ()) -> None:
        """Run a selection. `again` is the command that repeats a job, if not the present one."""
        session, cards = self.session, {unit[-1].label: unit[-1].place.card for unit in units}
        verb, *given = again or [click.get_current_context().command.name or "", *repeated(session)]

        def repeat(record: Record) -> list[str]:
            return self.command(record, [verb, *given], cards.get(record.label))

        try:
            SelectionRun(
                units, [self.keep, self.observer.finished], session, task, repeat
            ).execute()
        finally:
            self.records = in_order(self.records, units)


@contextlib.contextmanager
def running(
    values: dict[str, Any], inputs: Iterable[Path] = (), *, tells_steps: bool = False
) -> Iterator[Console]:
    """Take the shared options out of `values`. No file is written until it is known to be no input.

    With `tells_steps`, a log hears now and then what a long job is doing.
    """
    chosen = options.parse(values)
    resumed, json_file = chosen.resume, values.get("json_file")
    if resumed and json_file and Path(json_file).resolve() == resumed.resolve():
        values["json_file"] = None
    own = [*chosen.plugins, *chosen.expectations, *([resumed] if resumed else [])]
    reports = reporting.Reports.parse(values, [*inputs, *own])
    clear = functools.cache(reports.clear)
    outputs, console = Outputs(reports.written, clear), None
    gaps = ["the run was stopped before its end."]
    try:
        with (
            progress(tells_steps=tells_steps) as observer,
            open_session(chosen, observer, outputs=outputs) as session,
            output.json_lines(values.get("json_file")) as write,
        ):

            def write_line(record: object) -> None:
                clear()
                write(record)

            yield (console := Console(session, observer, write_line))
            clear()  # A command may end before it has planned a job.
        gaps = []
    except BaseException as error:
        if not isinstance(error, Overlap):
            clear()
        raise
    finally:
        if console and (console.records or console.digest):
            records, home = console.records, runs.folder(chosen.history)
            try:
                found = console.digest or digest(records, reports.bins, gaps)
                reports.publish(found, lambda: reporting.series_of(records, home))
            except (HaloError, OSError) as error:
                if not gaps and not (records and exit_status(records, needs_check=False)):
                    raise
                output.warn(str(error))  # What went wrong with the jobs matters more.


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


def _job(record: Record, session: Session, card: Card | None) -> list[str]:
    """Return the arguments that select one job. A case that was read from a path needs it."""
    case, targets = record.case, session.catalogue.targets
    is_named = case in targets or not any(map(os.path.exists, targets))
    argv = [case] if is_named else [*targets, "-k", f"^{re.escape(case)}$"]
    is_varied = session.options.variants
    variant = [f"--variant={record.variant}"] if is_varied and record.variant != "default" else []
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
