"""One job's candidates: checking them, racing those that are right, and comparing two afresh."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import attrs

from halo_core._commands.compare.record import Comparison
from halo_core._commands.compare.task import Comparator
from halo_core._commands.tune.record import Candidate, Standings
from halo_core._commands.tune.space import Flags
from halo_core._commands.tune.tasks import UNTUNED, Race, Screening, ranked, score
from halo_core._run import recording
from halo_core._run.driver import Driver
from halo_core._run.journal import Journal
from halo_core._run.session import Session
from halo_core._run.tasks import Task, Unit
from halo_core._system import machine
from halo_core._values.errors import Unavailable
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions
from halo_core._values.records import Record

R = TypeVar("R", bound=Record)

_KEPT = 3  # The best of one race, which enter the next.
_CLUSTER_BATCH = 16
_JUDGED = ("pass", "fail", "unchecked")


class Search(NamedTuple):
    """What all the parts of one `tune` share."""

    session: Session
    journal: Journal  # Of checks. No time is ever recalled.
    threshold: float
    end: float  # When the budget runs out, on the monotonic clock.
    say: Callable[[str], None]

    @property
    def left(self) -> float:
        return self.end - time.monotonic()

    def ask(self, task: Task, units: Iterable[Unit], kind: type[R]) -> list[R]:
        journal = self.journal if kind is Candidate else None
        found = Driver(self.session, journal).ask(list(units), task)
        self.session.cache.supervisor.check()
        return [record for record in found if isinstance(record, kind)]

    def compare(self, base: Job, head: Job, seconds: float) -> Comparison:
        budget = min(max(seconds, 1e-3), CompareOptions().budget)
        task = Comparator(
            goal="check",
            deciding=CompareOptions(threshold=self.threshold, budget=budget),
            names=(None, None),
            comparisons=1,
            explains=False,
        )
        return self.ask(task, [(base, head)], Comparison)[0]


def with_flags(job: Job, flags: Sequence[str]) -> Job:
    return attrs.evolve(job, flags=(*job.flags, *flags))


class Arena:
    """A candidate is known by the flags that it adds. The untuned job has none."""

    def __init__(
        self, search: Search, job: Job, told: Callable[[Candidate, bool], None] | None = None
    ) -> None:
        """`told` hears of each candidate, and whether it was resumed."""
        self._search, self.job, self._told = search, job, told
        # Flags that compile to the same bytes share one candidate.
        self.candidates: dict[Flags, Candidate] = {}
        self.estimates: dict[Flags, float] = {(): 1.0}  # Time over the untuned job's, in a race.
        self._order: list[Flags] = []  # Those that have raced, the best first.

    @property
    def untuned(self) -> Candidate:
        return self.candidates[()]

    def listing(self) -> list[Candidate]:
        """Return the untuned job, then the other distinct candidates, the best first."""
        places = {flags: place for place, flags in enumerate(self._order)} | {(): -1}
        own = [one for flags, one in self.candidates.items() if flags == tuple(one.flags)]
        return sorted(own, key=lambda one: places.get(tuple(one.flags), len(places)))

    def screen(
        self, due: Sequence[Flags], end: float, last_start: float = math.inf, each: float = math.inf
    ) -> None:
        """Check candidates until `end`, and for no more than `each` seconds apiece."""
        session, fresh = self._search.session, []
        for flags in due:
            name = Driver(session).identity(self._unit((), flags), Screening())
            if isinstance(kept := self._search.journal.recall(name), Candidate):
                kept.aliases, kept.launches, kept.latency_ms = [], 0, None
                self._add(flags, kept, is_resumed=True)
            else:
                fresh.append(flags)
        options = session.options
        size = options.jobs or (_CLUSTER_BATCH if options.cluster else machine.cores())
        size *= 4 if math.isfinite(each) else 1  # These are quick, so no core waits for long.
        for start in range(0, len(fresh), size):
            if start and time.monotonic() > min(last_start, end):
                break
            batch = fresh[start : start + size]
            task = Screening(end=time.time() + end - time.monotonic(), limit=each)
            found = self._search.ask(task, [self._unit((), flags) for flags in batch], Candidate)
            for flags, candidate in zip(batch, found, strict=True):
                self._add(flags, candidate, is_resumed=False)

    def _add(self, flags: Flags, candidate: Candidate, *, is_resumed: bool) -> None:
        candidate.flags = list(flags)
        twins = (
            other
            for other in self.candidates.values()
            if other.binary == candidate.binary and other.outcome in _JUDGED
        )
        self.candidates[flags] = (candidate.binary and next(twins, None)) or candidate
        if self._told:
            self._told(candidate, is_resumed)
        if self.candidates[flags] is not candidate:
            self.candidates[flags].aliases.append(list(flags))

    def race(self, seconds: float, leader: Flags) -> Flags | None:
        """Race the new candidates against the best so far. Return one that beats `leader`."""
        right = [tuple(one.flags) for one in self.listing() if one.outcome == "pass"]
        if not (new := [flags for flags in right if flags not in self.estimates]):
            return None
        best = [flags for flags in self._order if flags in right][:_KEPT]
        unit = list(dict.fromkeys([(), leader, *best, *new]))
        task = Race(seconds=seconds, end=time.time() + (self._search.left + seconds) / 2)
        (standings,) = self._search.ask(task, [self._unit(*unit)], Standings)
        if standings.outcome == "error" or UNTUNED in standings.failures:
            raise Unavailable(standings.message or standings.failures[UNTUNED])
        for place, message in standings.failures.items():
            candidate = self.candidates[unit[place]]
            candidate.outcome, candidate.stage = "fail", "measure"
            recording.set_message(candidate, message)
            self.estimates.pop(unit[place], None)
        samples = {p: ms for p, ms in standings.samples_ms.items() if p not in standings.failures}
        for place, own in samples.items():
            candidate = self.candidates[unit[place]]
            candidate.launches += len(own)
            candidate.latency_ms = score(own)
            self.estimates[unit[place]] = score(own) / score(samples[UNTUNED][: len(own)])
        order = [unit[place] for place in ranked(samples)]
        self._order = list(dict.fromkeys([*order, *self._order]))
        to_beat = (1 - self._search.threshold) * self.estimates.get(leader, 1)
        return order[0] if order and self.estimates[order[0]] < to_beat else None

    def compare(self, base: Flags, head: Flags, seconds: float) -> Comparison:
        # Both sides are checked first, and the last pair of launches ends after the budget.
        left = seconds - 8 * self.untuned.run_seconds
        return self._search.compare(with_flags(self.job, base), with_flags(self.job, head), left)

    def _unit(self, *each: Flags) -> list[Job]:
        return [with_flags(self.job, flags) for flags in each]
