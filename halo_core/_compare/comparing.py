"""One comparison: judge both sides, time them, and explain a slowdown."""

import datetime
import functools
import math
import random
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from pathlib import Path

import attrs

from halo_core import _records
from halo_core._attempt import Attempt
from halo_core._compare import attribution, evidence, sequential, static
from halo_core._errors import Failure, HaloError, Stopped, UsageError
from halo_core._folders import data_folder
from halo_core._iree import runtime, toolchains
from halo_core._records import Record
from halo_core._workshop import shown

_REPETITIONS = 5
_REPETITION_MS = 2.0
_FAR_APART = 8
_SLOW_CALL_MS = 200.0  # Past this, a launch is a warm-up call and one more.


@attrs.frozen
class Side:
    """What sets one side apart. Whatever it leaves open comes from the shared options."""

    iree: str | None = None
    variant: str | None = None
    flags: Sequence[str] = ()


@attrs.frozen(kw_only=True)
class Settings:
    base: Side = attrs.field(factory=Side)
    head: Side = attrs.field(factory=Side)
    threshold: float = 0.02
    budget: float = 30.0  # Seconds of sampling for each job.
    always_measure: bool = False
    compile_only: bool = False
    check_only: bool = False
    explain: bool = True
    evidence: Path | None = None  # Where the bug report folders go; by default, the data folder.

    @property
    def goal(self) -> str:
        return "compile" if self.compile_only else "check"

    @property
    def evidence_folder(self) -> Path:
        return self.evidence or data_folder() / "slowdowns"


@attrs.frozen
class Referee:
    """Compares prepared attempts. It can be pickled, and so sent to a worker."""

    settings: Settings
    _iree: str | None  # The choice that a side without its own goes by.
    _comparisons: int  # In the whole selection.

    def compare(self, base: Attempt, head: Attempt, pool: Executor) -> Record:
        old, new = base.record(), head.record()
        record: Record = {
            "format": _records.FORMAT,
            "kind": "comparison",
            **{key: new[key] for key in ("case", "device", "variant", "time", "info", "machine")},
            "verdict": "inconclusive",
            "ratio": None,
            "interval": None,
            "dispatches": [],
            "unexplained_ms": None,
            "threshold": self.settings.threshold,
            "outcome": "pass",
            "message": "",
            "base": _side(old, self.settings.base, self._iree),
            "head": _side(new, self.settings.head, self._iree),
        }
        try:
            record |= _obstacle(old, new) or self._decide(base, head, record)
            if record["verdict"] == "slower" and self.settings.explain:
                self._explain(base, head, record, pool)
        except (HaloError, OSError) as error:
            if record["verdict"] == "slower" and not isinstance(error, Stopped):
                head.desk.warn(f"the slowdown cannot be traced to dispatches: {error}")
            elif record["verdict"] != "slower":
                cause = "usage" if isinstance(error, UsageError) else "environment"
                record |= {"outcome": "error", "cause": cause, "message": str(error)}
        finally:
            head.desk.shop.observer.idle(head.job.label)
        record["warnings"] = [
            f"{name}: {text}"
            for name, a in (("base", base), ("head", head))
            for text in a.desk.warnings
        ]
        plain: Record = _records.plain(record)
        return plain

    def _decide(self, base: Attempt, head: Attempt, record: Record) -> Record:
        settings = self.settings
        if not settings.always_measure and _identity(base) == _identity(head):
            message = "the binaries and the runtime are identical."
            return {"verdict": "same", "ratio": 1.0, "interval": [1.0, 1.0], "message": message}
        if settings.check_only:
            return {"message": "checked, and not timed."}
        if settings.compile_only or head.job.case.last_stage != "measure":
            return {"kernels": static.kernels(base, head), "message": "not timed."}
        with head.alone():
            head.desk.say("measuring both sides")
            end = time.monotonic() + settings.budget
            try:
                launch_base, launch_head = _launchers(base, head, record)
                decision = sequential.decide(
                    launch_base,
                    launch_head,
                    threshold=settings.threshold,
                    # Shared out, so that one false alarm among all the jobs is as rare as for one.
                    error_rate=sequential.ERROR_RATE / self._comparisons,
                    time_is_up=lambda: time.monotonic() > end,
                    chance=random.Random(),
                )
            except _HeadFailed as error:
                record["head"] |= {"outcome": "fail", "stage": "measure"}
                return {"verdict": "broken", "outcome": "fail", "message": str(error)}
        for name, samples in (("base", decision.base), ("head", decision.head)):
            record[name] |= {"latency_ms": statistics.median(samples), "samples_ms": samples}
        unclear = f"no clear answer from {len(decision.base)} pairs of launches; raise --budget."
        return {
            "verdict": decision.verdict,
            "ratio": decision.ratio,
            "interval": decision.interval,
            "outcome": "fail" if decision.verdict == "slower" else "pass",
            "message": unclear if decision.verdict == "inconclusive" else "",
        }

    def _explain(self, base: Attempt, head: Attempt, record: Record, pool: Executor) -> None:
        rows = attribution.attribute(base, head, pool)
        record["dispatches"] = [
            {
                "base": row.base and row.base.dispatch.name,
                "head": row.head and row.head.dispatch.name,
                "base_ms": row.base.total_ms if row.base else 0.0,
                "head_ms": row.head.total_ms if row.head else 0.0,
            }
            for row in rows
        ]
        loss = record["base"]["latency_ms"] * (record["ratio"] - 1)
        record["unexplained_ms"] = loss - sum(row.loss_ms for row in rows)
        stamp = datetime.datetime.now(datetime.UTC).strftime("%Y%m%dT%H%M%S.%f")
        folder = self.settings.evidence_folder / f"{head.job.file_name}-{stamp}"
        evidence.write(folder, record, rows)
        record["folder"] = str(folder)


def _side(record: Record, side: Side, shared: str | None) -> Record:
    toolchain = side.iree or shared or record["toolchain"]["version"]
    variant = [] if record["variant"] == "default" else [record["variant"]]
    kept = ("outcome", "stage", "variant", "toolchain", "workload", "metrics", "checks")
    return {
        "label": " ".join([toolchain or "installed", *variant, *record["flags"]]),
        "latency_ms": None,
        **{key: record[key] for key in kept},
        "commands": [step["argv"] for step in record["steps"] if step["name"] == "compile"],
    }


def _obstacle(base: Record, head: Record) -> Record | None:
    """Why two sides cannot be timed against each other. An xpass is right, and so can be."""
    if head["outcome"] == "fail":
        also = "the base fails too. " if base["outcome"] in ("fail", "xfail") else ""
        return {"verdict": "broken", "outcome": "fail", "message": also + head["message"]}
    if head["outcome"] == "xfail" and base["outcome"] in ("pass", "xpass"):
        return {"verdict": "broken", "outcome": "fail", "message": head["message"]}
    for name, side in (("head", head), ("base", base)):
        if side["outcome"] == "error":
            return {
                "outcome": "error",
                "cause": side["cause"],
                "message": f"{name}: {side['message']}",
            }
    for name, side in (("head", head), ("base", base)):
        if side["outcome"] in ("skip", "xfail", "fail"):
            why = "is skipped" if side["outcome"] == "skip" else f"fails at {side['stage']}"
            return {"outcome": "skip", "message": f"the {name} {why}: {side['message']}"}
    return None


def _identity(attempt: Attempt) -> object:
    workload, job = attempt.workload, attempt.job
    assert workload
    runtime_files = toolchains.runtime_files(job.toolchain)
    return (
        [module.binary.digest for module in workload.compiled],
        [attempt.desk.shop.store.digest(file) for file in runtime_files],
    )


class _HeadFailed(Failure):
    """The head passed its check, and then failed while it was being timed."""


def _launchers(base: Attempt, head: Attempt, record: Record) -> list[sequential.Launch]:
    """Enough calls to time well and no more: the same number, unless the sides are far apart."""

    def command(attempt: Attempt, repetitions: int, calls: int) -> list[str]:
        workload = attempt.workload
        assert workload
        flags = workload.benchmark_flags
        return runtime.counted_command(
            attempt.job.toolchain, workload.call(), repetitions, calls, flags
        )

    def launch(attempt: Attempt, argv: Sequence[str]) -> float:
        try:
            return min(runtime.benchmark(attempt.desk.shop.supervisor, argv))
        except Failure as error:
            raise _HeadFailed(error) if attempt is head else Failure(f"base: {error}") from None

    rough = [launch(attempt, command(attempt, 2, 1)) for attempt in (base, head)]
    repetitions = 2 if max(rough) > _SLOW_CALL_MS else _REPETITIONS
    if max(rough) < _FAR_APART * min(rough):
        rough = [min(rough)] * 2
    launchers: list[sequential.Launch] = []
    for name, attempt, milliseconds in zip(("base", "head"), (base, head), rough, strict=True):
        argv = command(attempt, repetitions, math.ceil(_REPETITION_MS / milliseconds))
        record[name]["commands"].append(shown(argv))
        launchers.append(functools.partial(launch, attempt, argv))
    return launchers
