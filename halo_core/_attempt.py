"""One job, through its stages, to its record."""

import contextlib
import datetime
import errno
import importlib
import shutil
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import attrs

from halo_core import _gates, _ingredients, _locks, _machine, _outcomes, _records
from halo_core._errors import Failure, HaloError, Stopped, Unavailable, UsageError
from halo_core._folders import data_folder
from halo_core._iree import runtime
from halo_core._plan import Job
from halo_core._registry import Registry, describe
from halo_core._results import Metric, Result, validate_checks
from halo_core._timing import Timer
from halo_core._urls import redact
from halo_core._values import STAGES
from halo_core._workload import Workload
from halo_core._workshop import Desk, Workshop, shown

if TYPE_CHECKING:
    from halo_core._judge import Array, Reference

_MESSAGE_LIMIT = 2000
_ADVICE = {
    errno.ENOSPC: ". Try `halo cache prune`, or another HALO_CACHE_DIR or TMPDIR.",
    errno.EROFS: ". halo writes to its cache; give one that is read-only as --second-cache.",
}

# Sees a job's results before they are judged.
Inspector = Callable[[list["Array"]], None]


class Attempt:
    """`prepare` does all that may run beside other jobs; `measure` has the machine alone."""

    def __init__(self, job: Job, goal: str, shop: Workshop, registry: Registry) -> None:
        self.job = job
        self.desk = Desk(shop, job.label)
        self.error: HaloError | None = None
        self.workload: Workload | None = None
        self._goal = job.reach(goal)
        self._registry = registry
        self._stage = "fetch"
        self._fingerprint: str | None = None
        self._identity: str | None = None
        self._ran: runtime.Ran | None = None
        self._timer: Timer | None = None
        self._checks: list[dict[str, Any]] = []
        self._gates: list[dict[str, Any]] = []
        self._metrics: dict[str, Metric] = {}
        self._pictures: list[str] = []

    def _wants(self, stage: str) -> bool:
        return STAGES.index(stage) <= STAGES.index(self._goal)

    @property
    def is_ready_to_measure(self) -> bool:
        return self._wants("measure") and not self.error and not self.job.skip

    def prepare(self, inspect: Inspector | None = None) -> None:
        if self.job.skip:
            return
        for text in self.job.case.warnings:
            self.desk.warn(text)
        with self._guard():
            self.desk.shop.supervisor.check()
            if problem := self.job.place.problem:
                advice = _outcomes.other_ways(self.job, self._registry.devices.values())
                raise Unavailable(problem + advice)
            with self.sharing():
                self._prepare(inspect)

    def abandon(self, error: HaloError | None) -> None:
        """In place of `prepare`, for a job that no worker could do."""
        if self.job.skip or self.job.place.problem:
            self.prepare()
        else:
            self.error = error

    def _prepare(self, inspect: Inspector | None) -> None:
        workload = self.workload = Workload(self.job, self.desk)
        self._identify()
        if self._wants("run"):
            validate_checks(self.job.case, self._registry.checks)
            workload.check_runtime_flags()
        workload.fetch_sources()
        if self._goal != "compile":
            workload.fetch_data()
        if _ingredients.is_unpinned(self.job):
            self._identify()
        self._fingerprint = workload.fingerprint
        if self._wants("compile"):
            self._stage = "compile"
            workload.compile()
        if self._wants("run"):
            self._stage = "run"
            workload.check_weights()
            self._run_and_check(workload, inspect)
        if not self._wants("measure"):
            self._gate()

    def _identify(self) -> None:
        self._identity = _ingredients.identity(self.job, self._goal, self.desk.shop, self._registry)

    def _run_and_check(self, workload: Workload, inspect: Inspector | None) -> None:
        job, desk, call = self.job, self.desk, workload.call()
        folder = desk.scratch()
        # NumPy takes about as long to import as a small model takes to run.
        threading.Thread(target=importlib.import_module, args=["numpy"]).start()
        with self._device():
            desk.say("running")
            ran = self._ran = runtime.run(
                desk.shop.supervisor,
                job.toolchain,
                call,
                workload.function()[1],
                folder,
                fits_npy=all(not e or not e.type or e.type.fits_npy for e in workload.expected),
                measure_memory=self._wants("measure"),
            )
        desk.step("run", ran.seconds, argv=shown(ran.argv))
        self._stage = "check"
        from halo_core import _judge

        results = [_judge.read_result(written) for written in ran.results]
        references = [_judge.read_reference(raw) if raw else None for raw in workload.expected]
        if inspect:
            inspect(results)
        verdict = _judge.judge(job.case, results, references, self._registry.checks)
        self._checks = verdict.rows
        for text in verdict.warnings:
            desk.warn(text)
        for number in verdict.failures:
            if number in job.case.images and references and (reference := references[number]):
                self._save_picture(number, results[number], reference)
        shutil.rmtree(folder)
        if verdict.failures and not job.case.finite and not any(references):
            desk.warn(verdict.message)
        elif verdict.failures:
            pictures = [f"Expected, actual and difference: {path}" for path in self._pictures]
            raise Failure("\n".join([verdict.message, *pictures]))

    def _save_picture(self, number: int, result: "Array", reference: "Reference") -> None:
        from halo_core import _pictures

        path = data_folder() / "pictures" / f"{self.job.file_name}-{number}.png"
        try:
            _pictures.save(path, result, reference)
            self._pictures.append(str(path))
        except OSError as error:
            self.desk.warn(f"cannot save a picture of output {number}: {error}.")

    def measure(self, launches: int) -> None:
        assert self.workload and self._ran
        self._stage = "measure"
        with self._guard(), self.alone():
            self.desk.say("measuring")
            timer = Timer(self.desk, self.job.toolchain, self.workload, self._ran.seconds)
            timer.launch(launches)
            self._timer = timer
            self._gate()

    def sharing(self) -> contextlib.AbstractContextManager[None]:
        """Keep measurements off the machine, as all other work must."""
        return _locks.machine(self._waiting, alone=False)

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Hold the machine and the device, as every measurement must."""
        with _locks.machine(self._waiting, alone=True), self._device():
            yield

    def _gate(self) -> None:
        def remeasure(launches: int) -> dict[str, Metric]:
            if self._timer:
                self._timer.launch(launches)
            return self._collect()

        again = remeasure if self._timer else None
        verdict = _gates.apply(self.job, self._fingerprint, self._collect(), again)
        self._gates = verdict.rows
        for text in verdict.warnings:
            self.desk.warn(text)
        if verdict.problem:
            raise verdict.problem

    def _collect(self) -> dict[str, Metric]:
        total: Callable[[str], Any] = self.workload.total if self.workload else lambda _: None
        result = Result(
            case=self.job.case,
            device=self.job.place.device,
            dispatches=total("dispatches"),
            binary_size=total("size"),
            transient_memory=total("transient_memory"),
            compile_seconds=total("seconds"),
            peak_memory=self._ran.peak_memory if self._ran else None,
            latency_ms=self._timer.latency if self._timer else None,
            latency_samples_ms=self._timer.samples if self._timer else (),
        )
        self._metrics = dict(self._registry.metrics(result)) if result.binary_size else {}
        return self._metrics

    def _device(self) -> contextlib.AbstractContextManager[None]:
        place = self.job.place
        uri = place.card.uri if place.card and not place.device.is_cpu else "cpu"
        return _locks.device(uri, self._waiting)

    def _waiting(self) -> None:
        self.desk.shop.supervisor.check()
        self.desk.say("waiting for its turn")

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        """Whatever goes wrong ends this job alone."""
        try:
            yield
        except HaloError as error:
            self.error = error.with_traceback(None)
        except (OSError, MemoryError) as error:
            advice = _ADVICE.get(getattr(error, "errno", None) or 0, "")
            self.error = Unavailable(f"{type(error).__name__}: {error}{advice}")
        except Exception as error:
            self.error = Unavailable(f"halo or a plugin has a fault: {describe(error)}")
        finally:
            self.desk.shop.observer.idle(self.job.label)

    @property
    def was_interrupted(self) -> bool:
        return isinstance(self.error, Stopped) and self.desk.shop.supervisor.stopped

    def record(self) -> _records.Record:
        job, card = self.job, self.job.place.card
        if self.error and not self._metrics:
            with contextlib.suppress(UsageError):
                self._collect()
        # A figure past its golden is not the crash or the wrong number that an xfail expects.
        stage = "measure" if self._gates else self._stage
        outcome, text = _outcomes.outcome(job, self._goal, stage, self.error)
        text = redact(text).rstrip()
        record: _records.Record = {
            "format": _records.FORMAT,
            "case": job.case.name,
            "device": job.place.device.name,
            "variant": job.variant.name,
            "outcome": outcome,
            "stage": self._stage,
            "message": text[:_MESSAGE_LIMIT],
            "metrics": {name: _metric(metric) for name, metric in self._metrics.items()},
            "checks": self._checks,
            "gates": self._gates,
            "warnings": self.desk.warnings,
            "steps": self.desk.steps,
            "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds"),
            "goal": self._goal,
            "workload": self._fingerprint,
            "job": self._identity,
            "flags": job.flags,
            "tags": sorted(job.case.tags),
            "info": dict(job.case.info),
            "toolchain": {
                "version": job.toolchain.version,
                "compiler": self.workload and self.workload.builder.digest[:32],
            },
            "machine": {
                **_machine.describe(),
                "sku": card and card.sku,
                "gpu": card.name if card and not job.place.device.is_cpu else None,
                "driver": job.place.device.driver,
                "driver_version": card and card.driver_version,
            },
            "plugins": self._registry.versions,
        }
        if outcome == "error":
            record["cause"] = "usage" if isinstance(self.error, UsageError) else "environment"
        if len(text) > _MESSAGE_LIMIT:
            record["log"] = text
        if self._pictures:
            record["pictures"] = self._pictures
        plain: _records.Record = _records.plain(record)
        return plain


def _metric(metric: Metric) -> dict[str, Any]:
    fields = attrs.asdict(metric)
    return {key: value for key, value in fields.items() if key != "name" and value not in ((), [])}
