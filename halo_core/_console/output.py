"""Where a command's results go."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

import click

from halo_core._reports.figures import printable
from halo_core._system.files import writing
from halo_core._values.errors import UsageError
from halo_core._values.records import to_line

FLAG_FILES = "halo.flag_files"  # In a click context: the `--flagfile` options that were given.
_MODELS = (".mlir", ".mlirbc", ".mlir.xz", ".mlirbc.xz", ".mlir.txt", ".vmfb", ".onnx")
_INPUTS = (*_MODELS, ".toml", ".py", ".npy", ".npz", ".bin", ".safetensors", ".irpa", ".gguf")
_COLOURS = {"pass": "green", "xfail": "yellow", "skip": "yellow", "unchecked": "yellow"}
_COLOURS |= dict.fromkeys(("fail", "xpass", "error", "slower", "broken"), "red")


def paint(cell: str) -> str:
    return click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell


def tell(text: str) -> None:
    """Write to standard error. A reader that has gone must not end the run."""
    try:
        click.echo(printable(text), err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def warn(text: str) -> None:
    tell(f"warning: {text}")


def check_writable(option: str, file: str) -> None:
    """Refuse a file that cannot be written, or that looks like the command's next argument."""
    if file == "-":
        return
    path = Path(file)
    endings = {"--json": _INPUTS, "--spec": ()}.get(option, (*_INPUTS, ".jsonl"))
    if file.startswith("--") or path.name.lower().endswith(endings):
        hint = f" For standard output, write --json - {file}" if option == "--json" else ""
        raise UsageError(f"{option} needs a file of its own, and will not overwrite {file}.{hint}")
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if existing.is_dir() == (existing is path) or not os.access(existing, os.W_OK):
        raise UsageError(f"cannot write {file} for {option}.")


def write(file: str, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if file == "-":
        click.echo(data, nl=False)
    else:
        Path(file).parent.mkdir(parents=True, exist_ok=True)
        with writing(Path(file)):
            Path(file).write_bytes(data)


@contextlib.contextmanager
def json_lines(file: str | None) -> Iterator[Callable[[object], None]]:
    """Yield a function that writes one object and flushes it, so that a crash loses none.

    The file is opened for the first one.
    """
    path = Path(file or "")
    with contextlib.ExitStack() as stack:

        @functools.cache
        def stream() -> TextIO:
            if file == "-":
                return sys.stdout
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                return stack.enter_context(path.open("w", encoding="utf-8"))
            except OSError as error:
                raise UsageError(f"cannot write {file}: {error.strerror}.") from None

        def write_line(record: object) -> None:
            if file is not None:
                with writing(path):
                    stream().write(to_line(record))
                    stream().flush()

        yield write_line
