"""Records: what one job did, as a typed value and as one line of JSON. See docs/records.md.

A key whose default is `UNSET` is left out of the JSON unless it applies.
"""

import datetime
import json
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.schema import Number

FORMAT = 1
OK, FAILED, WRONG_USAGE, UNAVAILABLE = range(4)

UNFIT = "device"  # The `cause` of a skip, where the case needs another device.
Outcome = Literal["pass", "fail", "xfail", "xpass", "skip", "error", "unchecked"]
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


class Fault(Struct, frozen=True, kw_only=True):
    """What is wrong with a job. Two faults are the same if their signatures are."""

    symptom: Literal["compile", "crash", "hang", "wrong"]
    diagnostic: str = ""  # A tool's own first error, or how it ended.
    dispatch: str | None = None
    signature: str


class Record(Struct, kw_only=True):
    """What the records of every command share."""

    # The `Section` that shows such records in every report, as `module:class`.
    section: ClassVar[str] = ""

    format: int = FORMAT
    record: str = ""  # The tag, which names the subclass.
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
    runner: str | UnsetType = UNSET  # "simulator", where no card ran the job.
    run: str = ""
    labels: list[str] = []
    selection: Selection | UnsetType = UNSET
    shard: str | UnsetType = UNSET
    cause: str | UnsetType = UNSET
    exhausted: bool | UnsetType = UNSET
    log: str | UnsetType = UNSET
    fault: Fault | UnsetType = UNSET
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

    @property
    def timed_gates(self) -> list[GateRow] | None:
        """The gates of a record whose time a baseline can apply to."""
        return None

    def shared_fields(self) -> dict[str, Any]:
        """Return what a record of another kind takes over from this one."""
        return {name: getattr(self, name) for name in Record.__struct_fields__ if name != "record"}


class JobRecord(Record, kw_only=True):
    record: str = "job"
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

    @property
    def timed_gates(self) -> list[GateRow] | None:
        return self.gates if "latency" in self.metrics and not self.corpus else None


def tag_of(kind: type[Record]) -> str:
    return str(next(f.default for f in msgspec.structs.fields(kind) if f.name == "record"))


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
