import functools
import pkgutil
from pathlib import Path
from typing import Any

import click

from halo_core import _commands
from halo_core._console import options, output, reporting
from halo_core._history import record_files, runs
from halo_core._plan import shards
from halo_core._reports.digest import digest, distinct
from halo_core._values.errors import UsageError
from halo_core._values.records import UNAVAILABLE, JobRecord, Record, tag_of


@click.command("report")
@click.argument("files", nargs=-1, type=click.Path(exists=True, path_type=Path))
@reporting.formats
@options.history
def report_command(files: tuple[Path, ...], history: Path | None, **values: Any) -> None:
    """Make reports from saved records, merging any number of runs.

    FILES were written by --json, or are folders of such .jsonl files. With none, it takes the
    latest run in the history. The page's trends come from FILES and from --history. If a
    shard or some of its jobs are missing, the exit status is 3.
    """
    gaps: list[str] = []

    def missed(text: str) -> None:
        gaps.append(text)
        output.warn(text)

    paths = [
        path
        for given in files
        for path in (record_files.files_in(given, missed) if given.is_dir() else [given])
    ]
    if not files:
        history = runs.folder(history)
        paths = [runs.latest(history, output.warn)]
    elif history and not history.is_dir():
        raise UsageError(f"the history folder {history} does not exist.")
    reports = reporting.Reports.parse(values, paths)
    records = []
    for path in paths:
        before = len(gaps)
        records += (found := record_files.read([path], missed, _kind))
        if not found and len(gaps) == before:
            missed(f"{path} has no records.")
    if not (records := distinct(records)):
        raise UsageError("there are no records to report.")
    lacking = list(shards.gaps(records))
    for text, _ in lacking:
        missed(text)
    reports.publish(
        digest(records, reports.bins, gaps), lambda: reporting.series_of(records, history)
    )
    if any(is_sharded for _, is_sharded in lacking):
        raise click.exceptions.Exit(UNAVAILABLE)


@functools.cache
def _kind(tag: str) -> type[Record]:
    """Return the class of any command's records, by its tag."""
    if tag == tag_of(JobRecord):
        return JobRecord
    names = (name for command in _commands.every().values() for name in command.records)
    kinds: list[type[Record]] = [*map(pkgutil.resolve_name, names)]
    return {tag_of(kind): kind for kind in kinds}[tag]
