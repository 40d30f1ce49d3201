"""halo's jobs as pytest items. `pytest_halo` imports this only when `--halo` is given."""

import contextlib
import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import pytest

from halo_core import _api
from halo_core._commands.run.planning import plan
from halo_core._console import options
from halo_core._history import runs as _history
from halo_core._remote.sessions import open_session
from halo_core._reports import figures
from halo_core._run.driver import SelectionRun
from halo_core._values.errors import HaloError
from halo_core._values.jobs import Job
from halo_core._values.options import Options
from halo_core._values.records import JobRecord, Record

_ROOT = "halo"
_GOALS = {"compile": "compile", "check": "check", "bench": "measure"}
# As markers these would act, where a tag only selects.
_RESERVED = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout"}


def _parse(argv: Sequence[str]) -> Options:
    @click.command(add_help_option=False)
    @options.job
    @options.measuring
    @options.keeping
    @options.baseline
    def command(**values: Any) -> Options:
        return options.parse(values)

    try:
        parsed: Options = command.main(list(argv), "halo", standalone_mode=False)
    except click.ClickException as error:
        raise pytest.UsageError(f"halo: {error.format_message()}") from None
    return parsed


def _warn(text: str) -> None:
    warnings.warn_explicit(figures.printable(text), UserWarning, _ROOT, 0)


class JobsPlugin:
    """One for each process. halo's own locks keep the measurements of xdist's workers apart."""

    def __init__(self, config: pytest.Config, argv: Sequence[str]) -> None:
        self._options = _parse(argv)
        self._goal = _GOALS[config.getoption("halo_command")]
        self.needs_check = self._goal == "check"
        self._run: str = getattr(config, "workerinput", {}).get("halo_run") or _history.new_run()
        self._stack = contextlib.ExitStack()
        self._driver: SelectionRun | None = None
        self._records: dict[str, Record] = {}
        self._skipped: list[bool] = []
        config.add_cleanup(self._close)
        config.addinivalue_line("markers", f"{_ROOT}: a job of halo's")
        if config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []  # The jobs stand in for the tests in this folder.

    def _open(self) -> SelectionRun:
        if self._driver is None:
            session = self._stack.enter_context(open_session(self._options, _api.Forwarder(_warn)))
            units, task = plan(session, self._goal)
            self._driver = SelectionRun(
                units, [self._note], session, task, name=self._run, is_whole=False
            )
        return self._driver

    def _note(self, record: Record) -> None:
        self._records[record.label] = record

    def _close(self) -> None:
        self._stack.close()
        self._driver = None

    def plan(self) -> list[Job]:
        return [unit[-1] for unit in self._open().units]

    @property
    def judges_corpora(self) -> bool:
        return self._options.baseline is not None

    def run(self, jobs: Sequence[Job]) -> list[Record]:
        """Return the jobs' records, running those that have none yet."""
        try:
            driver = self._open()
            for job in (job for job in jobs if job.label not in self._records):
                driver.execute_some([(job,)])
        except BaseException:
            self._close()  # An interrupt, such as a test's timeout, ends a session for good.
            raise
        return [self._records[job.label] for job in jobs]

    def forget(self, job: Job) -> None:
        self._records.pop(job.label, None)

    def means(self, members: Sequence[Job]) -> list[Record]:
        """Return the record of each corpus's mean."""
        self.run(members)
        before = set(self._records)
        self._open().finish()
        return [record for label, record in self._records.items() if label not in before]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["halo_run"] = self._run

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result.append(Jobs.from_parent(collector, name=_ROOT, nodeid=_ROOT, plugin=self))
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "setup" and report.nodeid.startswith(f"{_ROOT}::"):
            self._skipped.append(report.skipped)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Keep a wholly skipped selection from being green."""
        is_worker = hasattr(session.config, "workerinput")
        if self._skipped and all(self._skipped) and not session.exitstatus and not is_worker:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


class Jobs(pytest.Collector):
    def __init__(self, *, plugin: JobsPlugin, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._plugin = plugin

    def collect(self) -> Iterator[pytest.Item]:
        try:
            jobs = self._plugin.plan()
        except (HaloError, OSError) as error:
            raise self.CollectError(figures.printable(f"halo: {error}")) from None
        marks = {tag for job in jobs for tag in _tags(job) if _can_mark(tag)}
        for tag in sorted(marks):
            self.config.addinivalue_line("markers", f"{tag}: a tag of halo's")
        for job in jobs:
            variant = "" if job.variant.name == "default" else f"-{job.variant.name}"
            name = f"{job.case.name}[{job.place.device.name}{variant}]"
            yield JobItem.from_parent(self, name=name, job=job, plugin=self._plugin)
        members = [job for job in jobs if job.case.info.get("corpus")]
        if members and self._plugin.judges_corpora:
            yield MeansItem.from_parent(self, name="means", members=members, plugin=self._plugin)


def _tags(job: Job) -> set[str]:
    """Return the tags that `halo -m` goes by."""
    device_tags = () if job.case.device else job.place.device.tags
    return {_ROOT, job.case.edition, *job.case.tags, *device_tags} - {""}


def _can_mark(tag: str) -> bool:
    return tag not in _RESERVED and re.fullmatch(r"[^\W_][\w.+-]*", tag) is not None


class JobItem(pytest.Item):
    def __init__(self, *, job: Job, plugin: JobsPlugin, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._job = job
        self._plugin = plugin
        self.extra_keyword_matches.update(tags := _tags(job))
        for tag in sorted(filter(_can_mark, tags)):
            self.add_marker(tag)
        if job.skip:
            self.add_marker(pytest.mark.skip(reason=f"{job.label}: {job.skip}"))

    def runtest(self) -> None:
        self._plugin.forget(self._job)  # A plugin may run a test again.
        (record,) = self._plugin.run([self._job])
        assert isinstance(record, JobRecord)
        self.user_properties += [(name, metric.value) for name, metric in record.metrics.items()]
        _report(record, needs_check=self._plugin.needs_check)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / _ROOT, 0, self.name


class MeansItem(pytest.Item):
    """Holds each corpus's mean against the history, which its members have no gate on."""

    def __init__(self, *, members: Sequence[Job], plugin: JobsPlugin, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._members, self._plugin = members, plugin

    def runtest(self) -> None:
        for record in self._plugin.means(self._members):
            _report(record)


def _report(record: Record, *, needs_check: bool = False) -> None:
    for text in record.warnings:
        _warn(f"{record.label}: {text}")
    text = figures.printable(record.full_message)
    if record.outcome == "xfail":
        # Not a marker, which would also excuse a failure at another stage, or a lost download.
        pytest.xfail(text.partition("\n")[0])
    if record.outcome == "unchecked" and not needs_check:
        _warn(f"{record.label} is unchecked: {text}")
    elif record.outcome != "pass":
        prefix = "[XPASS(strict)] " if record.outcome == "xpass" else ""
        pytest.fail(f"{prefix}{record.label}: {text}", pytrace=False)
