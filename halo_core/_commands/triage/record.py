"""What a triage finds. docs/triage.md describes the keys."""

import math
from collections import Counter
from typing import ClassVar, Literal

from msgspec import Struct, field

from halo_core._commands.bisect.record import Boundary
from halo_core._values.records import FAILED, OK, UNAVAILABLE, Figure, Record

WORDS = ("broke", "slower", "undecided", "fixed", "faster")


class Change(Record, kw_only=True):
    """One job that changed, or that could not be decided."""

    section: ClassVar[str] = "halo_core._commands.triage.report:Changes"

    record: str = "change"
    kind: Literal["change"] = "change"
    change: str  # One of `WORDS`.
    symptom: str | None = None  # What it became: wrong, uncompilable, slow, right or fast.
    good: str
    bad: str
    first: str | None = None
    dispatch: str | None = None
    pass_: str | None = field(default=None, name="pass")
    folder: str | None = None
    group: str | None = None
    ratio: Figure = None
    interval: list[Figure] | None = None
    steps: list[Boundary] = []
    skipped: dict[str, str] = {}
    group_cause: str = ""

    @property
    def word(self) -> str:
        return self.change

    @property
    def main_step(self) -> Boundary:
        """The largest step, which the change is named for and explained by."""
        return max(self.steps, key=lambda step: abs(math.log(step.ratio or 1)))


class Triaged(Record, kw_only=True):
    """Where a selection's last triage on this machine ended. It stays in that one's journal."""

    record: str = "triaged"
    case: str = ""
    toolchain: str  # A version, or a folder's whole path.
    digest: str  # A folder may be built again.
    behind: dict[str, str] = {}  # Each job that was left undecided, and where it is to start.


class Group(Struct, kw_only=True):
    """Changes with one likely cause. The folder is about the first of them."""

    name: str
    cause: str  # A diagnostic, a kind of dispatch, or nothing.
    members: list[Change]
    folder: str
    details: str = ""  # What `locate` or `compare` wrote about the first member.


class Triage(Struct, kw_only=True):
    good: str
    bad: str
    jobs: int = 0  # Without those that are skipped.
    changes: list[Change] = []  # The most harmful first, as the groups are.
    groups: list[Group] = []
    gap: str = ""  # Why the triage did not reach its end.

    @property
    def counts(self) -> dict[str, int]:
        found = Counter(change.change for change in self.changes)
        return {word: found[word] for word in WORDS if found[word]}

    @property
    def status(self) -> int:
        if self.counts.keys() & {"broke", "slower"}:
            return FAILED
        return UNAVAILABLE if self.gap or "undecided" in self.counts else OK
