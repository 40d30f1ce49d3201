"""A bug's folder: its files, a script of plain IREE commands, and an issue for IREE's tracker."""

import contextlib
import itertools
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from msgspec import structs

from halo_core._build.programs import Build
from halo_core._build.recipes import Recipe
from halo_core._iree import compiler, cpus
from halo_core._run.trials import Trial
from halo_core._system import files, ownership
from halo_core._system.progress import shown
from halo_core._values.jobs import Job
from halo_core._values.programs import LocalFile, Program, RawValue

SOURCE = "repro.mlir"

_MOST_LINES, _MOST_CHARACTERS = 200, 40_000  # Of IR in an issue.
_START = '#!/bin/sh\n# IREE\'s tools are taken from PATH.\nset -eu\ncd "$(dirname "$0")"\n'


class BugFolder:
    """Collects files and the lines of `run.sh`."""

    def __init__(self, path: Path) -> None:
        self.path, self._lines = path, list[str]()
        self.prefix: Sequence[str] = ()  # Of each command, such as a time limit.
        path.mkdir(parents=True, exist_ok=True)

    @classmethod
    @contextlib.contextmanager
    def drafted(cls, path: Path) -> Iterator[Self]:
        """Yield an empty folder. One that holds what halo did not write gets a numbered sibling."""
        names = (path.with_name(f"{path.name}-{n}") for n in itertools.count(2))
        folder = cls(next(filter(ownership.is_replaceable, itertools.chain([path], names))))
        folder.clear()
        try:
            yield folder
        finally:
            ownership.vouch(folder.path)

    def clear(self) -> None:
        self._lines.clear()
        for path in files.files_under(self.path):
            if path.stat().st_size:  # An empty one may be a report that this run is to write.
                path.unlink()

    def write(self, name: str, text: str) -> None:
        (self.path / name).write_text(text, "utf-8")

    def comment(self, text: str) -> None:
        self._lines += ["", *(f"# {line}" for line in text.splitlines())]

    def line(self, text: str) -> None:
        self._lines.append(text)

    def command(self, argv: Sequence[str], within: Path = Path()) -> None:
        argv = [*self.prefix, *argv]
        words = [*map(shlex.quote, shown(argv))]
        text = (" \\\n  " if len(words) > 3 else " ").join(words).replace(" -o \\\n  ", " -o ")
        self.line(f"(cd {within} && {text})" if within.name else text)

    def add_sources(self, recipe: Recipe, place: Path, source: str) -> None:
        """Copy a compile's files, under the names that its flags give them."""
        (self.path / place).mkdir(exist_ok=True)
        for name, local in recipe.files.items():
            target = self.path / place / (source if name == recipe.source else name)
            compiler.stage(local.path, target)
            if target.is_symlink():
                target.unlink()
                (shutil.copytree if local.path.is_dir() else shutil.copyfile)(local.path, target)

    def add_compiles(self, built: Build, source: str = "") -> list[str]:
        """Add each module's compile, and return the modules. `source` renames their MLIR.

        The one that is called lies in the folder itself, and each other in a folder of its own.
        """
        (tool, workload), modules = built.whole(), []
        for number, recipe in enumerate(workload.recipes):
            place = Path() if recipe is workload.recipes[-1] else Path(f"module{number}")
            name = recipe.source if recipe.is_compiled else source or recipe.source
            binary = str(Path(name).with_suffix(".vmfb"))
            self.add_sources(recipe, place, name)
            if not recipe.is_compiled:
                self.command(
                    ["iree-compile", name, *tool.spelled(recipe.flags), "-o", binary], place
                )
            modules.append(str(place / binary))
        return modules

    def copy(self, file: LocalFile, name: str) -> LocalFile:
        """Return a file as the script names it."""
        shutil.copyfile(file.path, self.path / name)
        return LocalFile(Path(name), file.digest, name)

    def add_value(self, value: RawValue, name: str) -> RawValue:
        return structs.replace(value, data=value.data and self.copy(value.data, f"{name}.bin"))

    def add_data(self, program: Program, modules: Sequence[str]) -> Program:
        """Copy a program's weights and inputs, and return it as the script calls it."""
        weights = enumerate(program.parameters)
        return structs.replace(
            program,
            modules=tuple(LocalFile(Path(name), "", name) for name in modules),
            parameters=tuple(
                (s, self.copy(f, f"weights{n}{f.path.suffix}")) for n, (s, f) in weights
            ),
            inputs=tuple(self.add_value(v, f"input{n}") for n, v in enumerate(program.inputs)),
        )

    def write_script(self) -> Path:
        self.write("run.sh", _START + "\n".join(self._lines) + "\n")
        (self.path / "run.sh").chmod(0o755)
        return self.path / "run.sh"

    def write_issue(
        self,
        trial: Trial,
        title: str,
        text: str,
        sections: Iterable[tuple[str, str]] = (),
        releases: str = "",
    ) -> None:
        """`sections` are headings with their Markdown. `releases` tells which others were tried."""
        ir = ""
        if (self.path / SOURCE).exists():
            with (self.path / SOURCE).open(encoding="utf-8", errors="replace") as file:
                ir = file.read(_MOST_CHARACTERS)
        fits = len(ir) < _MOST_CHARACTERS and 0 < ir.count("\n") <= _MOST_LINES and "\0" not in ir
        commands = "\n".join(self._lines)
        parts = [
            f"# {title}",
            f"### What happened?\n\n{fenced(f'{trial.job.label}:{chr(10)}{text}')}",
            *(f"### {heading}\n\n{body}" for heading, body in sections),
            "### Steps to reproduce",
            *([f"`{SOURCE}`:\n\n```mlir\n{ir.rstrip()}\n```"] if fits else []),
            f"With the files of the attached folder, `run.sh` does this:\n\n```sh\n{commands}\n```",
            f"### Version\n\n{_versions(trial)} {releases}".rstrip(),
        ]
        self.write("issue.md", "\n\n".join(parts) + "\n")


def toolchain_name(job: Job) -> str:
    return f"IREE {job.toolchain.version}" if job.toolchain.version else "a local build"


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip(chr(10))}\n{fence}"


def _versions(trial: Trial) -> str:
    """Return the compiler's release and commit, and the CPU that `host` stands for."""
    tool, workload = trial.build.whole()
    commit = compiler.commit(trial.leases.cache.supervisor, trial.job.toolchain)
    cpu = cpus.name(tool.host(workload.recipes))
    sentence = f"{toolchain_name(trial.job)}{f', commit {commit}' if commit else ''}."
    return f"{sentence} `host` is the CPU `{cpu}`." if cpu else sentence
