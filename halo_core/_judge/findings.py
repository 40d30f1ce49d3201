"""What the judge makes of a job's results. This module needs no NumPy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field

from halo_core._values.records import CheckRow

if TYPE_CHECKING:
    from halo_core._judge.comparator import Judgement

DISPATCHES = "dispatches"  # The name of their row.


class Doubt(Struct, frozen=True):
    """Why the judge cannot tell, and what would settle it.

    wide: the result is close to limits that are too wide. Every dispatch being right settles it.
    open: there was nothing to hold it against. Another side's equal result settles it.
    void: the result is no evidence, as when it is undefined. Only other inputs settle it.
    """

    reason: str
    kind: Literal["wide", "open", "void"]


class Findings(Struct, kw_only=True):
    rows: list[CheckRow] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    pictures: list[str] = field(default_factory=list)
    reference: str | None = None  # The one that was computed.
    # For each result that failed, a function that returns the `Expected` which shows that.
    evidence: dict[int, Callable[[], Any]] = field(default_factory=dict)

    @property
    def is_deep(self) -> bool:
        """Whether dispatches were judged, besides the results."""
        return any(row.name == DISPATCHES for row in self.rows)

    def add(self, number: int, name: str, found: "Judgement", against: str) -> None:
        """Note the comparator's answer on a result."""
        if doubt := found.doubt:
            self.doubt(f"output {number} cannot be judged: {doubt.reason}.", doubt.kind)
            return
        error, limit, passed = found.error, found.limit, found.answer == "right"
        self.rows.append(
            CheckRow(output=number, name=name, error=error, limit=limit, passed=passed)
        )
        if not passed:
            self.failures.append(f"output {number} differs from {against}: {found.sentence}.")

    def doubt(self, reason: str, kind: Literal["wide", "open", "void"] = "open") -> None:
        self.doubts.append(Doubt(reason, kind))

    def settle(self, *kinds: str) -> None:
        self.doubts = [doubt for doubt in self.doubts if doubt.kind not in kinds]
