"""Finding, in an ordered list of toolchains, the first in which a case changed."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import attrs
from packaging.version import Version

from halo_core._cache.leases import Leases
from halo_core._iree import nightlies, releases, toolchains
from halo_core._iree.toolchains import is_release
from halo_core._run.session import Session
from halo_core._values.errors import Exhausted, HaloError, Stopped, Unavailable, UsageError
from halo_core._values.records import SOUND, Boundary, Comparison, Side

# A step is worth naming if it holds this share of the whole change, in log ratio, or is this large.
_LEAST_SHARE = 0.15
_LARGE_STEP = 0.10

VERDICTS = {"slow": "slower", "fast": "faster"}  # Of the symptoms that are times.

# Compares two toolchains; with no threshold, it only checks them.
Probe = Callable[[str, str, float | None], Comparison]


def state(side: Side) -> str | None:
    """Return "right", "wrong" or "uncompilable", whatever was expected; None if unknown.

    An unchecked base counts as right, as it does for its comparison.
    """
    if side.outcome in ("fail", "xfail"):
        return "uncompilable" if side.stage in ("fetch", "compile") else "wrong"
    return "right" if side.outcome in (*SOUND, "xpass") else None


def symptom_of(found: Comparison) -> str | None:
    """Return what the head has become: its state, "slow" or "fast". None is no known change."""
    old, new = state(found.base), None if found.outcome == "unchecked" else state(found.head)
    if old and new and old != new:
        return new
    return next((name for name, verdict in VERDICTS.items() if verdict == found.verdict), None)


def size(ratio: float | None) -> float:
    """Return a ratio or its inverse, whichever is above 1."""
    return math.exp(abs(math.log(ratio or 1)))


def least_step(ratio: float | None, threshold: float) -> float:
    """Return the threshold for one step of a change in time."""
    return max(threshold, min(math.pow(size(ratio), _LEAST_SHARE) - 1, _LARGE_STEP))


class Candidates:
    """The toolchains that a search may try between its ends."""

    def __init__(self, session: Session, via: Sequence[str], *, nights: bool) -> None:
        """With `nights`, a step between releases is narrowed to a night."""
        self._session, self._via, self._wants_nights = session, [*map(session.named, via)], nights
        self._nights: list[str] | None = None
        self._releases = functools.cache(lambda: self._list(releases.published))
        self._night = functools.cache(self._find_night)
        if nights:  # A page that is out of reach should show before the search.
            self._nights = self._list(releases.nights)

    def _list(self, find: Callable[[Leases], list[str]]) -> list[str]:
        with Leases(self._session.cache, "releases") as leases:
            return find(leases)

    def is_before(self, first: str, second: str) -> bool:
        """Order two versions. A release is an earlier night, promoted, and its nights go on."""
        if not any(map(nightlies.is_nightly, (first, second))):
            return Version(first) < Version(second)
        if (dates := [*map(self._night, (first, second))])[0] and dates[1]:
            return dates[0] < dates[1]
        return Version(first) < Version(second)

    def _find_night(self, version: str) -> str:
        if not nightlies.is_nightly(version):
            version = toolchains.promoted_from(self._session.find_toolchain(version)) or ""
        return nightlies.night(version)

    def check(self, good: str, bad: str) -> None:
        if not self._via and is_release(good) and is_release(bad) and self.is_before(bad, good):
            raise UsageError(
                f"--good {good} is later than --bad {bad}. To go backwards, use --via."
            )

    def names(self, good: str, bad: str) -> list[str]:
        """Return the ends with, between them, those from `--via` or else the releases."""
        if self._via or not (is_release(good) and is_release(bad)):
            return [good, *self._via, bad]
        # A release has to be installed to tell its date, so only those of the ends' versions are.
        first, last = (Version(Version(end).base_version) for end in (good, bad))
        between = [
            name
            for name in self._releases()
            if (self.is_before(good, name) if Version(name) == first else Version(name) > first)
            and (self.is_before(name, bad) if Version(name) == last else Version(name) < last)
        ]
        return [good, *between, bad]

    def nights(self, good: str, bad: str) -> list[str]:
        """Return the nightlies within a step, if they were asked for or an end is one."""
        if not self._wants_nights and (
            self._via or not any(map(nightlies.is_nightly, (good, bad)))
        ):
            return []
        if self._nights is None:
            try:
                self._nights = self._list(releases.nights)
            except Unavailable as error:
                self._nights = []
                self._session.warn(f"the nights between the ends are not tried: {error}")
        if not (is_release(good) and is_release(bad)):
            return []
        return [n for n in self._nights if self.is_before(good, n) and self.is_before(n, bad)]


@attrs.define
class Search:
    names: Sequence[str]
    probe: Probe
    threshold: float
    # Returns the toolchains with which to narrow a step that was found.
    finer: Callable[[str, str], Sequence[str]] = lambda good, bad: ()
    symptom: str | None = None  # As `symptom_of` names it.
    skipped: dict[str, str] = attrs.field(factory=dict)

    def steps(self) -> tuple[Comparison, list[Boundary]]:
        """Return the comparison of the two ends, and each step for the worse, oldest first."""
        ends = self.probe(self.names[0], self.names[-1], self.threshold)
        if ends.outcome in ("error", "unchecked"):
            raise (UsageError if ends.cause == "usage" else Unavailable)(ends.message)
        if state(ends.base) != "right":
            raise UsageError(f"the good end, {self.names[0]}, is not good: {ends.message}")
        return ends, self.follow(ends) if ends.verdict in ("broken", "slower") else []

    def follow(self, ends: Comparison) -> list[Boundary]:
        """Return each step of the change that the two ends show, oldest first."""
        self.symptom, steps = symptom_of(ends), []
        for step in self._search(ends, ends.ratio):
            if nights := self.finer(step.last_good, step.first_bad):
                finer = attrs.evolve(self, names=[step.last_good, *nights, step.first_bad])
                steps += finer._search(ends, step.ratio)
            else:
                steps.append(step)
        return steps

    def _search(self, ends: Comparison, ratio: float | None) -> list[Boundary]:
        if self.symptom not in VERDICTS:
            return [self._first_in_state(ends)]
        least = least_step(ends.ratio, self.threshold)
        return list(self._timed_steps(0, len(self.names) - 1, ratio or 1, least))

    def _middles(self, low: int, high: int) -> Iterator[int]:
        """Yield the toolchains between two that were not skipped, nearest the middle first."""
        for index in sorted(range(low + 1, high), key=lambda index: abs(2 * index - low - high)):
            if self.names[index] not in self.skipped:
                yield index

    def _try(
        self, low: int, index: int, threshold: float | None, telling: Sequence[str | None]
    ) -> Comparison | None:
        """Return the comparison, or None unless the later toolchain's state is among `telling`."""
        name = self.names[index]
        try:
            found = self.probe(self.names[low], name, threshold)
        except (Stopped, Exhausted):  # Neither says anything about the toolchain.
            raise
        except HaloError as error:
            self.skipped[name] = str(error)
            return None
        if found.outcome in ("error", "unchecked") or state(found.head) not in telling:
            self.skipped[name] = found.message
            return None
        return found

    def _step(self, low: int, high: int, ratio: float | None = None) -> Boundary:
        return Boundary(self.names[low], self.names[high], ratio, [*self.names[low + 1 : high]])

    def _first_in_state(self, ends: Comparison) -> Boundary:
        low, high = 0, len(self.names) - 1
        # Unless that is the question, one that does not compile says nothing of results.
        telling = ["right", "wrong", state(ends.base), self.symptom]
        threshold = self.threshold if ends.head.stage == "measure" else None
        while (index := next(self._middles(low, high), None)) is not None:
            if found := self._try(0, index, threshold, telling):
                low, high = (low, index) if state(found.head) == self.symptom else (index, high)
        return self._step(low, high)

    def _timed_steps(self, low: int, high: int, ratio: float, least: float) -> Iterator[Boundary]:
        """Split a range whose time changed, and go into each half that changed the same way."""
        for index in self._middles(low, high):
            if not (first := self._try(low, index, least, ["right"])):
                continue
            halves = [(low, index, first)]
            if symptom_of(first) != self.symptom or size(ratio) / size(first.ratio) > 1 + least:
                halves.append((index, high, self.probe(self.names[index], self.names[high], least)))
            if not (changed := [half for half in halves if symptom_of(half[2]) == self.symptom]):
                break
            for start, end, found in changed:
                yield from self._timed_steps(start, end, found.ratio or 1, least)
            return
        yield self._step(low, high, ratio)
