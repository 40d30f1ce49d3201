"""halo's jobs as pytest items. `pytest_halo` imports this only when `--halo` is given."""

import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import pytest

from halo_core import _api, _history
from halo_core._cli import options
from halo_core._errors import HaloError
from halo_core._options import Options
from halo_core._plan import Job
from halo_core._records import Record
from halo_core._reports import figures
from halo_core._session import Session

_ROOT = "halo"
_GOALS = {"compile": "compile", "check": "check", "bench": "measure"}
# As markers these would act, where a tag only selects.
_RESERVED = {"skip", "skipif", "xfail", "parametrize", "usefixtures", "filterwarnings", "timeout"}


def _parse(argv: Sequence[str]) -> Options:
    @click.command(add_help_option=False)
    @options.job
    @options.measuring
    def command(**values: Any) -> Options:
        return options.parse(values)

    try:
        parsed: Options = command.main(list(argv), "halo", standalone_mode=False)
    except click.ClickException as error:
        raise pytest.UsageError(f"halo: {error.format_message()}") from None
    return parsed


def _warn(text: str) -> None:
    warnings.warn_explicit(figures.printable(text), UserWarning, _ROOT, 0)


class Plugin:
    """One for each process. halo's own locks keep the measurements of xdist's workers apart."""

    def __init__(self, config: pytest.Config, argv: Sequence[str]) -> None:
        self._options = _parse(argv)
        self._goal = _GOALS[config.getoption("halo_command")]
        self._run: str = getattr(config, "workerinput", {}).get("halo_run") or _history.new_run()
        self._session: Session | None = None
        self._skipped: list[bool] = []
        config.add_cleanup(self._close)
        config.addinivalue_line("markers", f"{_ROOT}: a job of halo's")
        if config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args = []  # The jobs stand in for the tests in this folder.

    def _open(self) -> Session:
        self._session = self._session or Session(self._options, _api.Forwarder(_warn))
        return self._session

    def _close(self) -> None:
        if self._session:
            self._session.close()
        self._session = None

    def plan(self) -> list[Job]:
        return self._open().plan(runs=self._goal != "compile")

    def run(self, job: Job) -> Record:
        try:
            (record,) = _api.run(self._open(), [job], self._goal, self._run)
        except BaseException:
            self._close()  # An interrupt, such as a test's timeout, ends a session for good.
            raise
        return record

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
        """A wholly skipped selection is never green."""
        is_worker = hasattr(session.config, "workerinput")
        if self._skipped and all(self._skipped) and not session.exitstatus and not is_worker:
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED


class Jobs(pytest.Collector):
    def __init__(self, *, plugin: Plugin, **arguments: Any) -> None:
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


def _tags(job: Job) -> set[str]:
    """Those that `halo -m` goes by."""
    device_tags = () if job.case.device else job.place.device.tags
    return {_ROOT, job.case.edition, *job.case.tags, *device_tags} - {""}


def _can_mark(tag: str) -> bool:
    return tag not in _RESERVED and re.fullmatch(r"[^\W_][\w.+-]*", tag) is not None


class JobItem(pytest.Item):
    def __init__(self, *, job: Job, plugin: Plugin, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._job = job
        self._plugin = plugin
        self.extra_keyword_matches.update(tags := _tags(job))
        for tag in sorted(filter(_can_mark, tags)):
            self.add_marker(tag)
        if job.skip:
            self.add_marker(pytest.mark.skip(reason=f"{job.label}: {job.skip}"))

    def runtest(self) -> None:
        record = self._plugin.run(self._job)
        self.user_properties += [(name, m["value"]) for name, m in record["metrics"].items()]
        label, outcome = self._job.label, record["outcome"]
        for text in record["warnings"]:
            _warn(f"{label}: {text}")
        if outcome == "pass":
            return
        text = figures.printable(record.get("log") or record["message"])
        if outcome == "xfail":
            # Not a marker, which would also excuse a failure at another stage, or a lost download.
            pytest.xfail(text.partition("\n")[0])
        prefix = "[XPASS(strict)] " if outcome == "xpass" else ""
        pytest.fail(f"{prefix}{label}: {text}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / _ROOT, 0, self.name
