"""The record of `halo profile`. docs/profile.md describes its keys."""

from typing import ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.records import (
    Figure,
    MetricRow,
    Record,
    ToolchainRow,
)
from halo_core._values.schema import Number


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
    limit_share: Figure = None  # Its rate over the roofline's.
    bound: str | None = None  # "compute" or "memory".
    config: str = ""  # Its lowering config.
    source: str | None = None  # The layer or the line that it came from.
    module: int = 1
    file: str | UnsetType = UNSET  # The dispatch as a case of its own.

    @property
    def gain_ms(self) -> float:
        """The time that it would save at the roofline."""
        return (self.ms or 0) * (1 - (self.limit_share or 0))


class OperationTime(Struct, kw_only=True):
    """The sum of the dispatches of one kind."""

    operation: str
    dispatches: int
    calls: Number
    ms: Number
    share: Number


class Profile(Record, kw_only=True):
    section: ClassVar[str] = "halo_core._commands.profile.report:Profiles"

    record: str = "profile"
    kind: Literal["profile"] = "profile"
    stage: str = ""
    latency_ms: Figure = None
    method: str | None = None  # "in-run" or "alone".
    dispatches: list[DispatchTime] = []
    operations: list[OperationTime] = []
    outside_ms: Figure = None
    outside_share: Figure = None
    peak_gflops: Figure = None  # Per second, as is the next.
    peak_gigabytes: Figure = None
    metrics: dict[str, MetricRow] = {}
    flags: list[str] = []
    toolchain: ToolchainRow = field(default_factory=ToolchainRow)
    bench: list[str] | UnsetType = UNSET  # The command that times the dispatches' files.
    # With --trace, one call: each execution of a dispatch, with its start and end in ms.
    timeline: list[tuple[str, float, float]] | UnsetType = UNSET
