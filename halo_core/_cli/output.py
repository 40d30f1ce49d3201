"""Where a command's results go."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import click

from halo_core._errors import UsageError
from halo_core._records import Record, to_line

_COLOURS = {"pass": "green", "xfail": "yellow", "skip": "yellow"}
_COLOURS |= dict.fromkeys(("fail", "xpass", "error"), "red")


def paint(cell: str) -> str:
    return click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell


@contextlib.contextmanager
def json_lines(file: str | None) -> Iterator[Callable[[Record], None]]:
    """A function that writes one object and flushes it, so that a crash keeps what came before."""
    if file is None:
        yield lambda _: None
        return
    with contextlib.ExitStack() as stack:
        stream = sys.stdout
        if file != "-":
            path = Path(file)
            if path.suffix in (".mlir", ".mlirbc"):
                raise UsageError(f"--json {file} would overwrite a module. Write --json - {file}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                stream = stack.enter_context(path.open("w", encoding="utf-8"))
            except OSError as error:
                raise UsageError(f"cannot write {file}: {error.strerror}.") from None

        def write(record: Record) -> None:
            stream.write(to_line(record))
            stream.flush()

        yield write
