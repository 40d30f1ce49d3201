"""The record of `halo compare`. docs/compare.md describes its keys."""

from typing import ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.records import (
    CheckRow,
    Fault,
    Figure,
    GateRow,
    MetricRow,
    Outcome,
    Record,
    ToolchainRow,
)
from halo_core._values.schema import Number

Verdict = Literal["slower", "faster", "same", "inconclusive", "broken"]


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
    fault: Fault | UnsetType = UNSET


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


class OneThread(Struct):
    """The verdict with no worker threads, where they were too noisy for one."""

    verdict: str
    ratio: Number
    interval: list[Number]

    def __str__(self) -> str:
        ends = ", ".join(f"{end:.3f}" for end in self.interval)
        return f"{self.verdict}, {self.ratio:.3f}" + (f" [{ends}]" if ends else "")


class CompileGrowth(Struct):
    """A compile that takes clearly longer, in seconds."""

    base: Number
    head: Number
    passes: dict[str, Number]  # What the passes that grew most have added.

    def __str__(self) -> str:
        named = ", ".join(f"{name} (+{seconds:.2f} s)" for name, seconds in self.passes.items())
        return f"The compile time grew from {self.base:.2f} s to {self.head:.2f} s" + (
            f", in {named}." if named else "."
        )


class Comparison(Record, kw_only=True):
    section: ClassVar[str] = "halo_core._commands.compare.report:Comparisons"

    record: str = "comparison"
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
    one_thread: OneThread | UnsetType = UNSET
    compile_growth: CompileGrowth | UnsetType = UNSET
    folder: str | UnsetType = UNSET

    @property
    def loss_ms(self) -> float:
        return (self.base.latency_ms or 0) * ((self.ratio or 1) - 1)

    @property
    def word(self) -> str:
        return self.outcome if self.outcome in ("error", "unchecked") else self.verdict

    @property
    def timed_gates(self) -> list[GateRow] | None:
        return self.head.gates if self.outcome == "pass" else None
