"""What is expected of a job: failures that are known, and golden values."""

import contextlib
import fnmatch
import re
from collections.abc import Collection

from msgspec import Struct

TIME_TOLERANCE = 0.10  # Of a golden time that gives none.
_WILDCARDS = frozenset("*?[")


class Xfail(Struct, frozen=True, kw_only=True):
    cases: tuple[str, ...]  # Names and globs.
    stage: str
    reason: str
    on: tuple[str, ...] = ()
    match: str = ""
    variant: tuple[str, ...] = ()
    iree: str = ""
    deep: bool = False  # Whether only judging each dispatch shows the fault.
    is_strict: bool = True  # Whether a job that passes is an xpass.

    def covers(self, case: str) -> bool:
        """Tell whether the rule is for this case. A name without `@` covers every edition."""
        bare = case.partition("@")[0]
        return any(_matches(case if "@" in glob else bare, glob) for glob in self.cases)

    def applies(self, tags: Collection[str], variant: str, version: str | None) -> bool:
        """Tell whether the rule is for this device, variant and IREE release.

        A release candidate counts as its release, and a local build as newer than every release.
        """
        if self.on and not any(tag in tags for tag in self.on):
            return False
        if self.variant and not any(fnmatch.fnmatchcase(variant, glob) for glob in self.variant):
            return False
        if not self.iree:
            return True
        from packaging.specifiers import SpecifierSet

        release = re.match(r"\d+(\.\d+)+", version or "")
        return SpecifierSet(self.iree).contains(release[0] if release else "9999")

    def explains(self, stage: str, message: str) -> bool:
        """Tell whether this is the expected failure. `match` is text, or a regular expression."""
        # Each wrong dispatch has a line, and a known one must not excuse another.
        return stage == self.stage and all(
            map(self._is_in, message.splitlines() if self.deep else [message])
        )

    def _is_in(self, text: str) -> bool:
        with contextlib.suppress(re.error):
            return self.match in text or re.search(self.match, text) is not None
        return False


def _matches(name: str, glob: str) -> bool:
    is_plain = _WILDCARDS.isdisjoint(glob)  # Not worth the time to compile.
    return name == glob or (not is_plain and fnmatch.fnmatchcase(name, glob))


class Golden(Struct, frozen=True, kw_only=True):
    case: str
    variant: str
    on: str  # A device's tag, or a SKU. In a case's own table, a glob of SKUs too.
    metric: str
    value: float
    tolerance: float | None = None
    place: str = ""  # Where it is written, for messages.
    workload: str | None = None  # A level from the history holds for this workload alone.
