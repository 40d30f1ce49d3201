"""The report options, which live runs and `halo report` share, and the writing of each report."""

import functools
import hashlib
import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec import UNSET, Struct, UnsetType

from halo_core._console import options, output
from halo_core._history import runs
from halo_core._history.record_files import Warn, scan
from halo_core._iree import flags as iree_flags
from halo_core._plan.overlap import Outputs, named_in
from halo_core._reports import advice, corpus, failures, figures, table
from halo_core._reports.digest import Digest
from halo_core._system.files import replace
from halo_core._system.folders import data_folder
from halo_core._values.errors import HaloError, UsageError
from halo_core._values.records import JobRecord, Record

if TYPE_CHECKING:
    from halo_core._history.series import Series
    from halo_core._reports.trends import Trend

FORMATS = {
    "markdown": "Write a Markdown summary.",
    "junit": "Write JUnit XML.",
    "html": "Write a self-contained page.",
    "csv": "Write a row for each job.",
    "roofline": "Write a roofline plot, as SVG.",
}
_OTHER_FILES = {"json_file": "--json", "trace": "--trace", "flag_file": "-o", "spec": "--spec"}
_MOST_CORPUS_MESSAGES = 5
_NAMES_WIDTH = 160


def file_options(*names: str) -> Callable[[options.F], options.F]:
    return options.group(*(click.option(f"--{n}", metavar="FILE", help=FORMATS[n]) for n in names))


comparison_formats = file_options("markdown", "junit", "html")
formats = options.group(
    file_options(*FORMATS),
    click.option("--csv-append", is_flag=True, help="Keep the rows that the CSV file has."),
    click.option(
        "--bins",
        type=click.IntRange(1, corpus.MOST_BINS),
        default=corpus.BINS,
        metavar="N",
        help=f"Bins in a corpus's histogram; default {corpus.BINS}.",
    ),
)


class Reports(Struct, frozen=True):
    files: dict[str, str]  # By format; "-" is standard output.
    csv_append: bool
    bins: int
    takes_stdout: bool
    written: dict[str, str]  # Every file that the command writes, by its option.

    @classmethod
    def parse(cls, values: dict[str, Any], inputs: Iterable[Path] = ()) -> "Reports":
        """Refuse now what would otherwise be found only after a long run."""
        files = {name: values[name] for name in FORMATS if values.get(name) is not None}
        if (csv_append := values.get("csv_append", False)) and files.get("csv", "-") == "-":
            raise UsageError("--csv-append needs --csv FILE.")
        given = {f"--{name}": file for name, file in files.items()}
        given |= {option: values.get(name) for name, option in _OTHER_FILES.items()}
        written = {option: str(file) for option, file in given.items() if file is not None}
        taken = {str(path.resolve()): "an input" for path in inputs}
        for option, file in written.items():
            if (place := file if file == "-" else str(Path(file).resolve())) in taken:
                raise UsageError(f"{option} {file} is also {taken[place]}.")
            taken[place] = f"where {option} writes"
        for option, file in written.items():
            output.check_writable(option, file)
        others = (v for name, v in values.items() if name not in (*files, *_OTHER_FILES, "labels"))
        with (outputs := Outputs(written)).watching():
            flags = iree_flags.expand(click.get_current_context().meta.get(output.FLAG_FILES, ()))
            outputs.refuse([*inputs, *named_in(others), *named_in(flags)])
        bins = values.get("bins", corpus.BINS)
        reports = cls(files, csv_append, bins, "-" in written.values(), written)
        if csv_append:
            reports._csv([])
        return reports

    def clear(self) -> None:
        """Empty the reports of an earlier run, which must not pass for this one's."""
        kept = (self.csv_append and self.files["csv"], os.environ.get("GITHUB_STEP_SUMMARY"))
        for option, file in self.written.items():
            if option not in ("-o", "--spec") and file not in ("-", *kept) and Path(file).is_file():
                Path(file).write_bytes(b"")

    def publish(self, found: Digest, series: Callable[[], Iterable["Series"]] = tuple) -> None:
        """Show the records, and write each report. One that fails does not stop the others."""
        makers: dict[str, Callable[[], str | bytes]] = {
            "markdown": lambda: as_markdown(found),
            "junit": lambda: _junit(found),
            "html": lambda: as_page(found, series()),
            "csv": lambda: self._csv(found.as_saved),
            "roofline": lambda: _roofline(found),
        }
        add_to_github_summary(functools.partial(as_markdown, found))
        problem: Exception | None = None
        for name, file in self.files.items():
            try:
                if name == "csv" and self.csv_append:
                    replace(Path(file), self._csv(found.as_saved))
                elif not is_github_summary(name, file):
                    output.write(file, makers[name]())
            except (HaloError, OSError) as error:
                problem = problem or error
        _show(found, to_stderr=self.takes_stdout)
        _explain(found)
        if problem:
            raise problem

    def _csv(self, records: Sequence[JobRecord]) -> bytes:
        from halo_core._reports import sheet

        path = Path(self.files["csv"])
        earlier = path.read_bytes() if self.csv_append and path.exists() else b""
        return sheet.to_csv(records, earlier, str(path))


def _echo(text: str, *, to_stderr: bool) -> None:
    if to_stderr and not sys.stderr.isatty():
        output.tell(click.unstyle(text))
    else:
        click.echo(text, err=to_stderr)


def width(to_stderr: bool) -> int | None:
    """Return the columns of the terminal that a table goes to, or None for a file or a pipe."""
    stream = sys.stderr if to_stderr else sys.stdout
    return (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else None


def directory_for(words: Iterable[str]) -> str | UnsetType:
    """Return the working directory, if a command's arguments name a path relative to it."""
    parts = (word[start.end() :] for word in words for start in re.finditer("^|[=@]", word))
    is_needed = any(not os.path.isabs(part) and os.path.exists(part) for part in parts)  # noqa: PTH110, PTH117
    return str(Path.cwd()) if is_needed else UNSET


@functools.cache
def _accepts(name: str) -> set[str]:
    """Return the options of a command, and none if halo has no such command."""
    root = click.get_current_context().find_root()
    group = root.command
    if isinstance(group, click.Group) and name in group.list_commands(root):
        command = group.get_command(root, name)
        return {word for option in command.params for word in option.opts} if command else set()
    return set()


def _without(jobs: Sequence[JobRecord], others: Sequence[JobRecord]) -> list[JobRecord]:
    left_out = {*map(id, others)}
    return [job for job in jobs if id(job) not in left_out]


def _show(found: Digest, *, to_stderr: bool) -> None:
    room = width(to_stderr)
    rows = _without(found.singles, found.unfit)
    ungated = textwrap.fill(found.ungated, room) if room else found.ungated
    parts = [f"{table.table(rows, output.paint, room)}\n{ungated}".rstrip()] if rows else []
    parts += map(corpus.text, found.corpora)
    parts += filter(None, (section.text(output.paint, room) for section in found.sections))
    if parts:
        _echo("\n\n".join(parts), to_stderr=to_stderr)


def _explain(found: Digest) -> None:
    """Tell each distinct reason why a job did not pass, then the tally."""
    jobs = _without(found.singles, found.unfit)
    records: list[Record] = [job for job in jobs if job.outcome != "pass"]
    records += [job for job in found.unexpected if job.corpus]
    records += [record for section in found.sections for record in section.unexplained()]
    groups = failures.distinct(records)
    in_corpora = [group for group in groups if group[0].corpus]
    shown = [group for group in groups if not group[0].corpus] + in_corpora[:_MOST_CORPUS_MESSAGES]
    for group in shown:
        output.tell(f"\n{failures.describe(group)}")
        if any(map(failures.has_log, group)):
            output.tell(_save_log(failures.log(group)))
        if step := advice.next_step(group[0], _accepts):
            output.tell(f"{step.purpose}: {step.command}")
    if more := sum(map(len, in_corpora[_MOST_CORPUS_MESSAGES:])):
        output.tell(f"\nThe messages of {more} more are in the records: add --json FILE.")
    if unfit := [*dict.fromkeys(job.case for job in found.unfit)]:
        names = textwrap.shorten(", ".join(unfit), _NAMES_WIDTH, placeholder=" ...")
        output.tell(figures.printable(f"\nSkipped {len(unfit)} that need another device: {names}"))
    if found.jobs and all(job.outcome == "skip" for job in found.jobs):
        output.tell("\nhalo: nothing ran, since every job was skipped.")
    elif len(found.jobs) > 1:
        output.tell(f"\n{figures.tally(found.jobs)}")


def _save_log(text: str) -> str:
    """Write a log under a name that its content decides, and return the line that points to it."""
    path = data_folder() / "logs" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.log"
    try:
        output.write(str(path), text)
    except (HaloError, OSError):
        return "The whole log is in the record: add --json FILE."
    return f"The whole log: {path}"


def as_markdown(found: Digest, limit: int | None = None) -> str:
    from halo_core._reports import markdown

    return markdown.markdown(found, limit)


def is_github_summary(name: str, file: str) -> bool:
    return name == "markdown" and file == os.environ.get("GITHUB_STEP_SUMMARY")


def add_to_github_summary(within: Callable[[int], str]) -> None:
    """Add the Markdown that `within` makes for so many bytes.

    GitHub drops a step's whole summary if it is too large, so what is there already counts.
    """
    if not (file := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    from halo_core._reports import markdown

    try:
        with Path(file).open("ab") as stream:
            room = markdown.GITHUB_LIMIT - stream.tell() - 1
            if text := within(room):
                stream.write(f"\n{text}".encode())
            else:
                output.warn("GITHUB_STEP_SUMMARY is full, so this summary is left out.")
    except OSError as error:
        output.warn(f"cannot write GITHUB_STEP_SUMMARY, {file}: {error.strerror}.")


def _junit(found: Digest) -> str:
    from halo_core._reports import junit

    return junit.junit(found)


def _roofline(found: Digest) -> str:
    from halo_core._reports import roofline

    return roofline.roofline_svg(found.jobs)


def as_page(found: Digest, series: Iterable["Series"]) -> str:
    from halo_core._reports import page

    lines = analyse((one for one in series if len(one.points) > 1), output.warn)
    return page.page(found, lines, _accepts)


def analyse(series: Iterable["Series"], warn: Warn) -> list["Trend"]:
    from halo_core._history import changes
    from halo_core._reports.trends import Trend

    trends = [Trend(one, changes.find(one)) for one in series]
    if any(trend.changes is None for trend in trends):
        warn(changes.MISSING)
    return trends


def series_of(records: Sequence[Record], home: Path | None) -> list["Series"]:
    """The records' series, with what the history in `home` adds: times, and counts that moved."""
    from halo_core._history import series as _series

    own, times, counts = (_series.Collector(name) for name in (None, "latency", "dispatches"))

    def take(record: Record) -> None:
        times.add(record)
        counts.add(record)

    for path in runs.files(home, output.warn) if home else ():
        scan(path, take, output.warn)
    for record in records:
        own.add(record)
        take(record)
    moved = [one for one in counts.series() if len({point.value for point in one.points}) > 1]
    wanted = {one.key for one in own.series()}
    return [one for one in (*times.series(), *moved) if one.key in wanted]
