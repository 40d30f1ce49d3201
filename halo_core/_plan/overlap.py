"""Refusing an output that is also an input, before anything is written."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from halo_core._build import fingerprint
from halo_core._cache.leases import Cache
from halo_core._iree import flags as iree_flags
from halo_core._values.artifacts import File, Url
from halo_core._values.errors import UsageError
from halo_core._values.jobs import Job
from halo_core._values.options import Options


class Overlap(UsageError):
    """A file that a run would write is one that it reads."""


class Outputs:
    """The files that a run writes. Each is known by its inode, so a link does not hide it."""

    def __init__(
        self,
        files: Mapping[str, str | Path] = {},
        when_safe: Callable[[], None] = lambda: None,
    ) -> None:
        """`files` is by option. `when_safe` is called once jobs are planned that read none."""
        self._files: dict[tuple[int, int], str] = {}
        self._when_safe = when_safe
        for option, file in files.items():
            self.add(f"{option} {file}", file)

    def add(self, name: str, file: str | Path) -> None:
        if identity := _identity(file):
            self._files.setdefault(identity, name)

    def add_options(self, options: Options) -> None:
        """Add the options' own outputs, and refuse those that other options name as inputs."""
        for text in (text for text in options.outputs if text.startswith(("@", "+"))):
            self.add(f"--output={text}", Path(text[1:]).expanduser())
        given = structs.asdict(structs.replace(options, outputs=(), resume=None, labels=()))
        self.refuse(named_in(given.values()))

    def refuse(self, inputs: Iterable[str | Path]) -> None:
        for path in inputs if self._files else ():
            if name := self._files.get(_identity(path) or (0, 0)):
                raise Overlap(f"{name} is also an input, and would be lost. Name another file.")

    def clear_with(self, jobs: Sequence[Job], cache: Cache) -> None:
        """Refuse the files that jobs read, with the compiler's dumps among the outputs."""
        for flag in {flag for job in jobs for flag in iree_flags.expand(job.flags)}:
            if iree_flags.writes_files(flag):
                self.add(flag, flag.rpartition("=")[2])
        with self.watching():
            self.refuse(path for job in jobs for path in _read_by(job, cache))
        self._when_safe()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Refuse whatever is opened meanwhile, as a plugin's manifest or a nested flag file is."""
        opened: list[Any] = []
        listeners = [opened.append]

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event == "open" and listeners and not isinstance(arguments[0], int):
                listeners[0](arguments[0])

        if self._files:
            sys.addaudithook(hear)  # It cannot be removed, only silenced.
        try:
            yield
        finally:
            listeners.clear()
            self.refuse(opened)


def named_in(values: Iterable[object]) -> Iterator[str]:
    """Yield each part of some options' values that could be a path, as in `4xf32=@x.bin`."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from named_in(value)
        elif isinstance(value, str | Path) and not iree_flags.writes_files(text := str(value)):
            starts = re.finditer(r"^|[=@*+]", text[:4096])
            yield from (os.path.expanduser(text[start.end() :]) for start in starts)  # noqa: PTH111


def _identity(file: str | Path) -> tuple[int, int] | None:
    with contextlib.suppress(OSError, ValueError):
        if (path := Path(os.fsdecode(file))).is_file():
            return path.stat().st_dev, path.stat().st_ino
    return None


def _read_by(job: Job, cache: Cache) -> Iterator[str | Path]:
    for found in fingerprint.artifacts([job, fingerprint.companions(job, cache)]):
        if isinstance(found, File):
            yield found.path
        elif isinstance(found, Url) and (path := cache.network.local_path(found.url)):
            yield path
    own = (flags for module in job.modules for flags in module.flags.values())
    every = [*own, job.variant.flags, job.flags, fingerprint.runtime_flags(job)]
    yield from named_in([*every, *([*iree_flags.expand(flags)] for flags in every)])
