"""What a plugin's own command is built from. docs/extending.md has an example."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from halo_core._commands.locate.record import Location
from halo_core._commands.locate.task import Locator
from halo_core._console import options, reporting
from halo_core._console.running import Console, running
from halo_core._reports.section import Section
from halo_core._run.driver import Driver
from halo_core._run.tasks import Task, Unit
from halo_core._system import ownership
from halo_core._system.folders import data_folder
from halo_core._values.cases import Case
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.records import JobRecord, Record

__all__ = ["JobRecord", "Location", "Record", "Section", "Workbench", "shared_options", "workbench"]

# Where and how jobs run, and where the records go.
shared_options = options.group(
    options.devices,
    options.iree,
    options.flags,
    options.plugins,
    options.expectations,
    options.limits,
    options.anywhere,
    options.resume,
    options.json_file,
    reporting.comparison_formats,
)


class Workbench:
    """Runs cases that a command makes as it goes, all in one session. Their names must differ."""

    def __init__(self, console: Console) -> None:
        self._console, self._session = console, console.session
        device, *others = self._session.options.devices or ["cpu"]
        if others:
            raise UsageError("this command takes one --device.")
        self._place = self._session.place(device, runs=True)
        if self._place.problem:
            raise Unavailable(self._place.problem)
        self.device_tags = self._place.device.tags

    def _units(self, cases: Sequence[Case], iree: str | None = None) -> list[Unit]:
        session = self._session
        session.cache.supervisor.check()
        toolchain = session.find_toolchain(iree) if iree else session.toolchain
        return [(session.catalogue.job(case, self._place, toolchain),) for case in cases]

    def check(self, cases: Sequence[Case], *, iree: str | None = None) -> list[JobRecord]:
        """Return the records of `halo check`, in order. `iree` names another toolchain."""
        found = Driver(self._session).ask(self._units(cases, iree), Task(goal="check"))
        return [record for record in found if isinstance(record, JobRecord)]

    def locate(self, cases: Sequence[Case], folder: Path) -> list[Location]:
        """Return the records of `halo locate`, in order. Each gets a folder within `folder`."""
        task = Locator(folder=folder.absolute(), naming="by job")
        found = Driver(self._session).ask(self._units(cases), task)
        return [record for record in found if isinstance(record, Location)]

    def folder(self, path: Path | None) -> Path:
        """Return an `-o`, which is this run's alone, or else a new folder in the data folder."""
        resumed = self._session.options.resume
        path = (path or data_folder() / "faults" / os.urandom(4).hex()).absolute()
        must_be_empty = not (resumed and resumed.exists())
        self._session.enter_context(ownership.claimed(path, must_be_empty=must_be_empty))
        return path

    def say(self, text: str) -> None:
        """Show a line of progress."""
        self._console.observer.say(text)

    def keep(self, record: Record) -> None:
        """Write a record to `--json`, and keep it for the reports."""
        self._console.keep(record)


@contextlib.contextmanager
def workbench(values: dict[str, Any]) -> Iterator[Workbench]:
    """Take the shared options out of a command's arguments. Write the reports at the end."""
    with running(values) as console:
        yield Workbench(console)
