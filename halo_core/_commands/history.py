import fnmatch
from pathlib import Path

import click

from halo_core._console import options, output, reporting
from halo_core._history import outcomes, runs
from halo_core._history import series as _series
from halo_core._reports import trends
from halo_core._values.errors import UsageError, nearest


@click.command("history")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option("--metric", metavar="NAME", help="Default: latency, or dispatches if never timed.")
@options.history
@options.json_file
def history_command(
    targets: tuple[str, ...], metric: str | None, history: Path | None, json_file: str | None
) -> None:
    """Show earlier runs' times and outcomes, and where they changed.

    A series is one workload on one SKU. A TARGET is a case, a corpus, a prefix or a glob.
    """
    home = runs.folder(history)
    collector, by_job = _series.Collector(metric), outcomes.OutcomeCollector()
    reports = reporting.Reports.parse(
        {"json_file": json_file}, paths := runs.files(home, output.warn)
    )
    collector.read(paths, output.warn, by_job.add)
    series, jobs = collector.series(), by_job.troubled()
    if not series and metric and collector.metrics_seen:
        hint = nearest(metric, collector.metrics_seen)
        raise UsageError(f"no run in {home} has the metric {metric}.{hint}")
    if not series and not jobs:
        raise UsageError(f"there is no series in {home} yet. Each halo bench adds to it.")
    names = {one.key.name for one in series}
    names |= {name for job in jobs for name in (job.key.name, job.corpus) if name}
    chosen = set() if targets else names
    for target in targets:
        if not (found := {name for name in names if _matches(name, target)}):
            raise UsageError(f"no series matches {target!r}.{nearest(target, names)}")
        chosen |= found
    lines = reporting.analyse((one for one in series if one.key.name in chosen), output.warn)
    jobs = [job for job in jobs if chosen & {job.key.name, job.corpus}]
    reports.clear()
    if json_file is not None:
        with output.json_lines(json_file) as write:
            for fields in trends.as_json(lines, jobs):
                write(fields)
    text = trends.text(lines, jobs, by_job.shared_skus, reporting.width(json_file == "-"))
    click.echo(text, err=json_file == "-")


def _matches(name: str, target: str) -> bool:
    if name == target or name.startswith((f"{target}.", f"{target}@")):
        return True
    return any(fnmatch.fnmatchcase(form, target) for form in (name, name.partition("@")[0]))
