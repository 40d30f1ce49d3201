"""The record of `halo bisect`. docs/compare.md describes its keys."""

from typing import ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType, field

from halo_core._commands.locate.record import Cure
from halo_core._values.records import (
    Figure,
    Record,
)


class Boundary(Struct):
    """Two toolchains between which a case got worse."""

    last_good: str
    first_bad: str
    ratio: Figure = None
    # Toolchains between the two: they were skipped, or none of them made a clear step.
    between: list[str] = []


class Bisection(Record, kw_only=True):
    section: ClassVar[str] = "halo_core._commands.bisect.report:Bisections"

    record: str = "bisection"
    kind: Literal["bisection"] = "bisection"
    symptom: str | None  # "slow", "wrong" or "uncompilable".
    ratio: Figure = None  # Of the two ends.
    steps: list[Boundary] = []
    skipped: dict[str, str] = {}
    last_good: str | None = None
    first_bad: str | None = None
    # Where `locate` finds the fault in the first bad release.
    dispatch: str | None = None
    pass_: str | None = field(default=None, name="pass")
    cures: list[Cure] = []
    folder: str | None = None
    commits: list[str] | UnsetType = UNSET  # With `--repo`: each that touches the pass, as a line.
