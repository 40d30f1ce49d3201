"""Finding, in an ordered list of toolchains, the first in which a case changed."""

import math
from collections.abc import Callable, Iterator, Sequence

import attrs

from halo_core._commands.bisect.record import Boundary
from halo_core._commands.compare.record import Comparison, Side
from halo_core._search import bisection
from halo_core._values.errors import Exhausted, HaloError, Stopped, Unavailable, UsageError
from halo_core._values.records import SOUND

# A step is worth naming if it holds this share of the whole change, in log ratio, or is this large.
_LEAST_SHARE = 0.15
_LARGE_STEP = 0.10

VERDICTS = {"slow": "slower", "fast": "faster"}  # Of the symptoms that are times.

# Compares two toolchains; with no threshold, it only checks them.
Compare = Callable[[str, str, float | None], Comparison]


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


@attrs.define
class ToolchainSearch:
    names: Sequence[str]
    probe: Compare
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

    def _try(
        self, low: int, index: int, threshold: float | None, telling: Sequence[str | None]
    ) -> Comparison | None:
        """Return the comparison, or None unless the later toolchain's state is among `telling`."""
        if (name := self.names[index]) in self.skipped:
            return None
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
        # Unless that is the question, one that does not compile says nothing of results.
        telling = ["right", "wrong", state(ends.base), self.symptom]
        threshold = self.threshold if ends.head.stage == "measure" else None

        def has_symptom(index: int) -> bool | None:
            found = self._try(0, index, threshold, telling)
            return state(found.head) == self.symptom if found else None

        low, high = bisection.bisect(range(1, len(self.names) - 1), has_symptom)
        return self._step(low + 1, high + 1)

    def _timed_steps(self, low: int, high: int, ratio: float, least: float) -> Iterator[Boundary]:
        """Split a range whose time changed, and go into each half that changed the same way."""
        for index in bisection.middles(low, high):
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
