"""Progress on standard error: live in a terminal, and a line for each finished job in a log."""

import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Self

import click

from halo_core._console.output import tell
from halo_core._reports.figures import printable, size
from halo_core._system.progress import Observer
from halo_core._values.records import Record

if TYPE_CHECKING:
    from rich.progress import TaskID

_LOG_EVERY, _STEP_EVERY = 60.0, 3.0  # Seconds between lines about a download, and about a search.


class Lines(Observer):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: dict[str, float] = {}
        self.total = self._count = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def say(self, text: str) -> None:
        with self._lock:
            tell(text)

    def warning(self, text: str) -> None:
        self.say(f"warning: {text}")

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        """Only a long download gets lines, so that a log does not look hung."""
        now = time.monotonic()
        if not done:
            self._last[job] = now
        elif now - self._last.setdefault(job, now) > _LOG_EVERY:
            self._last[job] = now
            self.say(f"{job}: {text}{_amount(done, total)}")

    def idle(self, job: str) -> None:
        self._last.pop(job, None)

    def started(self, total: int, done: int) -> None:
        self.total, self._count = total, 0
        if done:
            self.say(f"{done} of {total} jobs are done already.")

    def finished(self, record: Record) -> None:
        for text in record.warnings:
            self.warning(f"{record.label}: {text}")
        if self._count < self.total:  # A corpus's mean comes after the jobs.
            self._count += 1
            self._advance(self._count, f"{record.label}: {record.word}")

    def _advance(self, count: int, text: str) -> None:
        if self.total > 1:
            self.say(f"[{count}/{self.total}] {text}")


class Steps(Lines):
    """It tells a log what a long search is doing."""

    def __init__(self) -> None:
        super().__init__()
        self._told = time.monotonic()

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        if done:
            super().activity(job, text, done, total)
        elif time.monotonic() - self._told > _STEP_EVERY:
            self._told = time.monotonic()
            self.say(f"{job}: {text}")


class Quiet(Lines):
    """It gives only warnings."""

    def say(self, text: str) -> None:
        pass

    def warning(self, text: str) -> None:
        super().say(f"warning: {text}")


class Live(Lines):
    """It redraws only twice a second, to stay out of the way of measurements."""

    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        self._tasks: dict[str, TaskID] = {}
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._display.stop()

    def say(self, text: str) -> None:
        self._display.console.out(printable(text), highlight=False)

    def activity(self, job: str, text: str, done: int = 0, total: int | None = None) -> None:
        self._show(job, f"{job}: {text}{_amount(done, total)}", done, total)

    def idle(self, job: str) -> None:
        with self._lock:
            if job in self._tasks:
                self._display.remove_task(self._tasks.pop(job))

    def _advance(self, count: int, text: str) -> None:
        self._show("", f"{count} of {self.total} done", count, self.total)

    def _show(self, key: str, text: str, done: int, total: int | None) -> None:
        with self._lock:
            if key not in self._tasks:
                self._tasks[key] = self._display.add_task("", total=None)
            task = self._tasks[key]
            self._display.update(task, description=printable(text), completed=done, total=total)


def _amount(done: int, total: int | None) -> str:
    return "" if not done else f", {size(done)}" + (f" of {size(total)}" if total else "")


def progress(*, tells_steps: bool = False) -> Lines:
    """Return the observer that suits the present command and its standard error."""
    if click.get_current_context().params.get("quiet"):
        return Quiet()
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return Live()
    return Steps() if tells_steps else Lines()
