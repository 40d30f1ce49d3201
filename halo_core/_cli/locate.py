import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from halo_core._cache.leases import Leases
from halo_core._cli import options, output
from halo_core._cli.progress import Lines, progress
from halo_core._reports import figures
from halo_core._run import recording
from halo_core._run.session import Session
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.records import Record, exit_status

if TYPE_CHECKING:
    from halo_core._investigate.locate import Location

_TELL_EVERY = 3.0  # Seconds between lines of progress in a log.


@click.command("locate")
@options.folder("folder", "A new or empty folder for the reproducer; default the data folder.")
@options.job
@options.json_file
def command(**values: Any) -> None:
    """Name the dispatch, or the compiler's phase, at which a case goes wrong.

    Each dispatch is judged alone, on the inputs that it really had.
    """
    from halo_core._investigate.locate import locate

    folder = values["folder"]
    if folder and folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; name a new folder.")
    shown = progress()
    with (
        _Steps() if type(shown) is Lines else shown as observer,
        Session(options.parse(values), observer) as session,
        output.json_lines(values["json_file"]) as write,
    ):
        # A compile failure needs no card, so a missing one matters only once the job compiles.
        jobs = [job for job in session.plan(runs=True) if not job.skip]
        if not jobs or any(job.place.problem for job in jobs):
            jobs = [session.only_job("locate", runs=False)]
        texts, records = [], []
        try:
            for job in jobs:
                own = folder / job.file_name if folder and len(jobs) > 1 else folder
                try:
                    with Leases(session.cache, job.label) as leases:
                        found = locate(job, leases, session.registry, own)
                except (Unavailable, UsageError) as error:
                    if len(jobs) == 1:
                        raise
                    texts.append(f"{job.label}: error\n  {error}")
                    recording.set_error(failed := Record(case=job.case.name), error)
                    records.append(failed)
                    continue
                write(found)
                records.append(found)
                texts += [f"{job.label}: {found.verdict}", *describe(found)]
        finally:
            if texts:
                click.echo(figures.printable("\n".join(texts)), err=values["json_file"] == "-")
    status = exit_status(records)
    if status:
        raise click.exceptions.Exit(status)


class _Steps(Lines):
    """It tells a log what a long search is doing."""

    def __init__(self) -> None:
        super().__init__()
        self._told = time.monotonic()

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        if done:
            super().activity(job, text, done, total)
        elif time.monotonic() - self._told > _TELL_EVERY:
            self._told = time.monotonic()
            self.say(f"{job}: {text}")


def describe(found: "Location") -> Iterator[str]:
    if found.phase:
        yield f"  kind: {found.kind}, phase: {found.phase}"
    yield from (f"  dispatch: {name}" for name in found.dispatches)
    yield from (f"  {line[:300]}" for line in found.message.splitlines()[:12])
    yield from (f"  not judged: {name}: {reason}" for name, reason in found.left_out.items())
    if found.folder:
        yield f"  reproducer: {found.folder}"
