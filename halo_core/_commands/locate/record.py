"""The record of `halo locate`. docs/locate.md describes its keys."""

from typing import ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field

from halo_core._values.records import (
    Outcome,
    Record,
)
from halo_core._values.schema import Number

_LOCATED: dict[str, Outcome] = {"clean": "pass", "unjudged": "unchecked"}


class Cure(Struct, omit_defaults=True):
    """A change under which the result is right: flags, or the dispatch's lowering config."""

    flags: list[str] | UnsetType = UNSET
    config: str | UnsetType = UNSET

    def __str__(self) -> str:
        return self.config or " ".join(self.flags or ())


class Location(Record, kw_only=True):
    """Where a job goes wrong."""

    section: ClassVar[str] = "halo_core._commands.locate.report:Locations"

    record: str = "location"
    case: str = ""
    verdict: Literal["found", "unexplained", "unjudged", "clean"] = "found"
    kind: str | None = None  # Of the fault, and not of the record.
    phase: str | None = None
    pass_: str | None = field(default=None, name="pass")
    pass_run: int | None = None
    diff: str | UnsetType = UNSET  # What the pass changed.
    operation: str | None = None
    source: str | None = None  # The layer or the line that is at fault.
    needs: list[str] = []
    cures: list[Cure] = []
    dispatch: str | None = None
    dispatches: list[str] = []
    reference: str | UnsetType = UNSET
    coverage: Number = 0.0
    left_out: dict[str, str] = {}
    folder: str | None = None

    def __post_init__(self) -> None:
        if self.outcome != "error":
            self.outcome = _LOCATED.get(self.verdict, "fail")

    @property
    def word(self) -> str:
        return "error" if self.outcome == "error" else self.verdict
