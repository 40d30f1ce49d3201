"""Records: what one job did, as a typed value and as one line of JSON. See docs/records.md.

A key whose default is `UNSET` is left out of the JSON unless it applies.
"""

import datetime
import json
import math
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.schema import Number

FORMAT = 1
OK, FAILED, WRONG_USAGE, UNAVAILABLE = range(4)

Outcome = Literal["pass", "fail", "xfail", "xpass", "skip", "error", "unchecked"]
Verdict = Literal["slower", "faster", "same", "inconclusive", "broken"]
SOUND = ("pass", "unchecked")  # Nothing went wrong, so the figures count.
UNEXPECTED = ("fail", "xpass", "error")
Figure = Number | None  # None stands for NaN and infinity, which JSON lacks.


class MetricRow(Struct, kw_only=True):
    value: Figure
    unit: str
    better: str = "lower"
    samples: list[Figure] | UnsetType = UNSET

    @property
    def finite_samples(self) -> list[float]:
        return [sample for sample in self.samples or () if sample is not None]


class CheckRow(Struct, kw_only=True):
    output: int = 0
    name: str
    error: Figure
    limit: Figure
    passed: bool


class GateRow(Struct, kw_only=True):
    metric: str
    golden: Number
    limit: Figure
    status: str
    on: str = ""
    tolerance: Figure = None
    source: str = "golden"
    on_sku: bool | UnsetType = UNSET


class PeerRow(Struct, kw_only=True):
    """Another runtime, timed in turn with IREE. The ratio is IREE's time over the peer's."""

    name: str
    version: str
    threads: int
    latency_ms: Number
    ratio: Number
    interval: list[Number]
    pairs_ms: list[list[Number]]  # Each has IREE's sample, then the peer's.


class Step(Struct, kw_only=True):
    name: str
    cached: bool = False
    seconds: Number = 0
    argv: list[str] | UnsetType = UNSET
    source: str | UnsetType = UNSET
    launches: list[list[Number]] | UnsetType = UNSET
    worker: str | UnsetType = UNSET


class Machine(Struct, kw_only=True):
    host: str | None = None
    os: str | None = None
    cpu: str | None = None
    cores: int | None = None
    sku: str | None = None
    gpu: str | None = None
    driver: str | None = None
    driver_version: str | None = None
    worker: str | UnsetType = UNSET
    # What `host` meant to the compiler, for a job that was compiled for it.
    host_cpu: str | UnsetType = UNSET
    cpu_features: str | UnsetType = UNSET


class ToolchainRow(Struct, kw_only=True):
    version: str | None = None
    compiler: str | None = None


class Selection(Struct, frozen=True):
    id: str
    jobs: int


class Record(Struct, kw_only=True):
    """What the records of every command share."""

    format: int = FORMAT
    case: str
    device: str = ""
    variant: str = "default"
    outcome: Outcome = "pass"
    message: str = ""
    warnings: list[str] = []
    time: str = ""
    job: str | None = None
    info: dict[str, Any] = {}
    machine: Machine = field(default_factory=Machine)
    run: str = ""
    labels: list[str] = []
    selection: Selection | UnsetType = UNSET
    shard: str | UnsetType = UNSET
    cause: str | UnsetType = UNSET
    exhausted: bool | UnsetType = UNSET
    log: str | UnsetType = UNSET
    command: list[str] | UnsetType = UNSET
    directory: str | UnsetType = UNSET  # Where `command` must run, if it has a relative path.

    @property
    def label(self) -> str:
        return label(self.case, self.device, self.variant)

    @property
    def word(self) -> str:
        """How it ended, in the word that reports show."""
        return self.outcome

    @property
    def full_message(self) -> str:
        return self.log or self.message

    @property
    def corpus(self) -> str | None:
        found = self.info.get("corpus")
        return found if isinstance(found, str) and found else None


class JobRecord(Record, kw_only=True):
    device: str
    outcome: Outcome
    stage: str
    goal: str = ""
    metrics: dict[str, MetricRow] = {}
    checks: list[CheckRow] = []
    reference: str | UnsetType = UNSET  # What computed the right outputs.
    gates: list[GateRow] = []
    steps: list[Step] = []
    workload: str | None = None
    flags: list[str] = []
    tags: list[str] = []
    toolchain: ToolchainRow = field(default_factory=ToolchainRow)
    plugins: dict[str, str | None] = {}
    pictures: list[str] | UnsetType = UNSET
    peer: PeerRow | UnsetType = UNSET
    members: int | UnsetType = UNSET  # For a corpus's mean: how many cases it is over.


class Side(Struct, kw_only=True):
    """The base or the head of a comparison."""

    label: str | None = ""
    latency_ms: Figure = None
    outcome: Outcome = "pass"
    stage: str = ""
    variant: str = "default"
    toolchain: ToolchainRow = field(default_factory=ToolchainRow)
    workload: str | None = None
    metrics: dict[str, MetricRow] = {}
    checks: list[CheckRow] = []
    gates: list[GateRow] = []
    commands: list[list[str]] = []
    samples_ms: list[Number] | UnsetType = UNSET


class DispatchChange(Struct, kw_only=True):
    """One dispatch on both sides. A side that lacks it has no name; one not timed, no time."""

    base: str | None
    head: str | None
    base_ms: Figure
    head_ms: Figure
    base_calls: Number | UnsetType = UNSET
    head_calls: Number | UnsetType = UNSET
    interval: list[Number] | UnsetType = UNSET  # Of `loss_ms`.
    blamed: bool | UnsetType = UNSET

    @property
    def loss_ms(self) -> float | None:
        """The time that the head loses here, if both sides could be timed."""
        return None if self.base_ms is None or self.head_ms is None else self.head_ms - self.base_ms


class KernelChange(Struct, kw_only=True):
    """One AMD kernel's registers, spills and shared memory on both sides."""

    base: str | None
    head: str | None
    base_resources: dict[str, int] | None
    head_resources: dict[str, int] | None


class Comparison(Record, kw_only=True):
    kind: Literal["comparison"] = "comparison"
    verdict: Verdict
    ratio: Figure = None
    interval: list[Figure] | None = None
    threshold: Figure = None
    dispatches: list[DispatchChange] = []
    unexplained_ms: Figure = None
    base: Side = field(default_factory=Side)
    head: Side = field(default_factory=Side)
    method: str | UnsetType = UNSET  # How the dispatches were timed, as in a profile.
    dispatch: str | UnsetType = UNSET  # The one most to blame for the verdict, if that is clear.
    kernels: list[KernelChange] | UnsetType = UNSET
    folder: str | UnsetType = UNSET

    @property
    def loss_ms(self) -> float:
        return (self.base.latency_ms or 0) * ((self.ratio or 1) - 1)

    @property
    def word(self) -> str:
        return self.outcome if self.outcome in ("error", "unchecked") else self.verdict


class DispatchTime(Struct, kw_only=True):
    """One dispatch's part in one call of the model."""

    name: str
    calls: Number
    ms: Figure = None
    share: Figure = None
    operation: str = ""
    operands: str = ""
    gflops: Figure = None  # Per second, as is the next.
    gigabytes: Figure = None
    module: int = 1
    file: str | UnsetType = UNSET  # The dispatch as a case of its own.


class OperationTime(Struct, kw_only=True):
    """The sum of the dispatches of one kind."""

    operation: str
    dispatches: int
    calls: Number
    ms: Number
    share: Number


class Profile(Record, kw_only=True):
    kind: Literal["profile"] = "profile"
    stage: str = ""
    latency_ms: Figure = None
    method: str | None = None  # "in-run" or "alone".
    dispatches: list[DispatchTime] = []
    operations: list[OperationTime] = []
    outside_ms: Figure = None
    outside_share: Figure = None
    flags: list[str] = []
    toolchain: ToolchainRow = field(default_factory=ToolchainRow)
    bench: list[str] | UnsetType = UNSET  # The command that times the dispatches' files.


class Boundary(Struct):
    """Two toolchains between which a case got worse."""

    last_good: str
    first_bad: str
    ratio: Figure = None
    # Toolchains between the two: they were skipped, or none of them made a clear step.
    between: list[str] = []


class Bisection(Record, kw_only=True):
    kind: Literal["bisection"] = "bisection"
    symptom: str | None  # "slow", "wrong" or "uncompilable".
    steps: list[Boundary] = []
    skipped: dict[str, str] = {}
    last_good: str | None = None
    first_bad: str | None = None
    # Where `locate` finds the fault in the first bad release.
    dispatch: str | None = None
    folder: str | None = None


_LOCATED: dict[str, Outcome] = {"clean": "pass", "unjudged": "unchecked"}


class Location(Record, kw_only=True):
    """What `locate` found. docs/locate.md describes the keys."""

    case: str = ""
    verdict: Literal["found", "unexplained", "unjudged", "clean"] = "found"
    kind: str | None = None  # Of the fault, and not of the record.
    phase: str | None = None
    dispatch: str | None = None
    dispatches: list[str] = []
    reference: str | UnsetType = UNSET
    coverage: Number = 0.0
    left_out: dict[str, str] = {}
    folder: str | None = None

    def __post_init__(self) -> None:
        self.outcome = _LOCATED.get(self.verdict, "fail")

    @property
    def word(self) -> str:
        return self.verdict


# By the key `kind`, which a job's record lacks.
KINDS: dict[str | None, type[Record]] = {
    None: JobRecord,
    "comparison": Comparison,
    "bisection": Bisection,
    "profile": Profile,
}


def label(case: str, device: str, variant: str) -> str:
    """Return a job's name in messages."""
    return f"{case} on {device}" + ("" if variant == "default" else f", {variant}")


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="milliseconds")


def plain(value: Any) -> Any:
    """Return `value` as strict JSON holds it: lists for tuples, and null for NaN and infinity."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def to_dict(record: object) -> dict[str, Any]:
    fields: dict[str, Any] = plain(msgspec.to_builtins(record))
    return fields


def to_line(record: object) -> str:
    return json.dumps(to_dict(record), allow_nan=False) + "\n"


def exit_status(records: Iterable[Record], *, needs_check: bool = True) -> int:
    """Return the status of a run. A failure outranks an error, and one of skips is not green.

    Without `needs_check`, as for `bench`, a job may be unchecked.
    """
    seen = {(record.outcome, record.cause) for record in records}
    outcomes = {outcome for outcome, _ in seen}
    if outcomes & {"fail", "xpass"}:
        return FAILED
    if ("error", "usage") in seen or outcomes <= {"skip"}:
        return WRONG_USAGE
    return UNAVAILABLE if "error" in outcomes or (needs_check and "unchecked" in outcomes) else OK
