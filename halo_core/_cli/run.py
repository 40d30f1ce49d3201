"""What `fetch`, `compile`, `check` and `bench` share: they differ in how far they take a job."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import attrs
import click

from halo_core import _api, _history
from halo_core._cli import options, output, reporting
from halo_core._cli.progress import progress
from halo_core._errors import UsageError
from halo_core._plan import Job
from halo_core._records import Record, exit_status, to_line
from halo_core._reports import figures
from halo_core._session import Session
from halo_core._urls import redact

# The options of every command that makes records.
recording = options.group(
    options.job,
    options.shard,
    options.json_file,
    click.option(
        "--resume",
        type=options.FILE,
        metavar="FILE",
        help="Finish the run that wrote this --json file, given the same targets and options.",
    ),
    reporting.formats,
    reporting.history,
    options.many("--label", "labels", "TEXT", "Mark this run's records, say with a commit."),
)

# The options that a command to repeat one job leaves out, or gives values of its own.
_NOT_REPEATED = {"targets", "devices", "variants", "tags", "names", "jobs", "deadline", "refresh"}
_NOT_REPEATED |= {"json_file", "labels", "shard", "resume"}
_NOT_REPEATED |= {"csv_append", "bins", *reporting.FORMATS}


def run(goal: str, values: dict[str, Any]) -> NoReturn:
    repeated = _repeated(values)
    chosen = options.parse(values)
    resumed: Path | None = values["resume"]
    if resumed and values["json_file"] and Path(values["json_file"]).resolve() == resumed.resolve():
        values["json_file"] = None
    inputs = [*chosen.plugins, *chosen.expectations, *([resumed] if resumed else [])]
    reports = reporting.Reports.parse(values, inputs)
    home, name = _history.folder(values["history"]), _history.new_run()
    verb = click.get_current_context().command.name
    records: list[Record] = []
    order: dict[str, int] = {}
    gaps = ["the run was stopped before its end."]
    try:
        with progress() as observer, Session(chosen, observer) as session:
            jobs = session.plan(runs=goal in ("check", "measure"))
            jobs, stamp = _api.select(session, jobs, goal, values.get("baseline"))
            order = {job.label: number for number, job in enumerate(jobs)}
            observer.total = len(jobs)
            kept, left = _take_up(resumed, session, jobs, goal, stamp) if resumed else ([], jobs)
            # A resumed run keeps its name, in a history file of its own that has the whole of it.
            keep = _history.keeper(home, name, observer.warning)
            own = {"run": kept[0].get("run", name) if kept else name, "labels": [*values["labels"]]}
            with (
                output.json_lines(values["json_file"]) as write,
                output.json_lines(str(resumed) if resumed else None, append=True) as add,
            ):

                def show(record: Record) -> None:
                    write(record)
                    keep(record)
                    records.append(_lean(record, records[-1:], session))

                def emit(record: Record) -> None:
                    label = figures.label(record)
                    record |= own | (stamp if label in order else {})
                    if record["outcome"] in figures.UNEXPECTED:
                        record["command"] = ["halo", verb, *_job(record, session), *repeated]
                    add(record)
                    show(record)
                    for text in record["warnings"]:
                        observer.warning(f"{label}: {text}")
                    if label in order:
                        observer.finished(len(records), f"{label}: {record['outcome']}")

                for record in kept:
                    show(record)
                if values.get("baseline"):
                    _against_history(session, jobs, left, kept, home, emit)
                else:
                    session.run(left, goal, emit)
                gaps = []
    finally:
        if records:
            records.sort(key=lambda record: order.get(figures.label(record), len(order)))
            try:
                reports.publish(records, gaps, lambda: reporting.series_of(records, home))
            except (UsageError, OSError) as error:
                if not gaps and not exit_status(records):
                    raise
                output.warn(str(error))  # What went wrong with the jobs matters more.
    raise click.exceptions.Exit(exit_status(records))


def _take_up(
    path: Path, session: Session, jobs: Sequence[Job], goal: str, stamp: Record
) -> tuple[list[Record], list[Job]]:
    """Leave in the file only the records that stand."""
    from halo_core import _resume

    kept, left = _resume.sort_out(path, session, jobs, goal, stamp)
    output.replace(path, "".join(map(to_line, kept)).encode())
    click.echo(f"{len(kept)} of {len(jobs)} jobs are done already.", err=True)
    return kept, left


def _lean(record: Record, before: Sequence[Record], session: Session) -> Record:
    """What the reports need of a record, sharing equal parts, to keep a long sweep small."""
    steps = [{"seconds": sum(step["seconds"] for step in record["steps"])}]
    lean = {**record, "steps": steps, "plugins": {}}
    case = session.cases.get(record["case"])
    for other in (*before, {"info": case and case.info}):
        lean |= {key: value for key, value in other.items() if key in lean and lean[key] == value}
    return lean


def _job(record: Record, session: Session) -> list[str]:
    """The arguments that select one job. A case that was read from a path needs that path."""
    case, targets = record["case"], session.targets
    is_named = case in targets or not any(map(os.path.exists, targets))
    argv = [case] if is_named else [*targets, "-k", f"^{re.escape(case)}$"]
    variant = [] if record["variant"] == "default" else [f"--variant={record['variant']}"]
    return [*argv, f"--device={record['device']}", *variant]


def _repeated(values: dict[str, Any]) -> list[str]:
    """This command's options, as far as they bear on a single job."""
    context, argv = click.get_current_context(), []
    for option in context.command.params:
        name = option.name or ""
        is_given = context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
        if is_given and name not in _NOT_REPEATED:
            for value in values[name] if option.multiple else [values[name]]:
                argv.append(option.opts[0] if value is True else f"{option.opts[0]}={value}")
    return [redact(word) for word in argv]


def _against_history(
    session: Session,
    jobs: Sequence[Job],
    left: Sequence[Job],
    kept: Sequence[Record],
    home: Path,
    emit: Callable[[Record], None],
) -> None:
    from halo_core import _baseline, _series

    collector = _series.Collector("latency").read(_history.files(home, session.warn), session.warn)
    baselines = _baseline.Baselines(collector.series())
    in_corpora = [record for record in kept if _series.corpus_of(record)]

    def remark(record: Record) -> None:
        record["warnings"] += _baseline.remarks(record)
        emit(record)
        if _series.corpus_of(record):
            in_corpora.append({**record, "steps": []})

    def rerun(members: Sequence[Record]) -> list[Record]:
        labels = {figures.label(record) for record in members}
        again: list[Record] = []
        bare = [attrs.evolve(job, goldens=()) for job in jobs if job.label in labels]
        session.run(bare, "measure", again.append)
        return again

    session.run([baselines.equip(job) for job in left], "measure", remark)
    for record in baselines.corpus_records(in_corpora, rerun):
        remark(record)
