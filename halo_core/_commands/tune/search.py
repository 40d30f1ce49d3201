"""Finding the flags that make a job fastest, and proving the gain on fresh samples.

The search compiles and checks candidates, races those that are right, and combines the choices that
gained. It picks among many noisy times, so none of them counts in the verdict.
"""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import attrs

from halo_core._cache.leases import Leases
from halo_core._commands.compare.record import Comparison
from halo_core._commands.compare.task import Comparator
from halo_core._commands.tune import space
from halo_core._commands.tune.record import Candidate, Standings, Tuning
from halo_core._commands.tune.space import Flags, Point, Space, flags_of, merged
from halo_core._commands.tune.tasks import UNTUNED, Race, Screening, ranked, score
from halo_core._iree import flags as iree_flags
from halo_core._run import recording
from halo_core._run.driver import Driver, Sink
from halo_core._run.journal import Journal
from halo_core._run.session import Session
from halo_core._run.tasks import Task
from halo_core._system import machine
from halo_core._system.folders import data_folder
from halo_core._values.errors import Unavailable, UsageError
from halo_core._values.jobs import Job
from halo_core._values.options import CompareOptions
from halo_core._values.records import Record, now

R = TypeVar("R", bound=Record)
Told = Callable[[Candidate, bool], None]  # Hears of a candidate, and whether it was resumed.

# Shares of the time that is left once the untuned job is checked.
_RACE, _LEAST_PROOF, _MOST_PROOF = 0.15, 0.25, 0.5
_FIRST_COMPILES = 0.6  # Of the time for compiles, so that some is left for combinations.
_PROOF_RUNS = 80  # What a proof takes, in checked runs of the untuned job.
_KEPT = 3  # The best of one race, which enter the next.
_HARMFUL = 1.1  # A choice that is this much slower by itself is combined with no other.
_CLUSTER_BATCH = 16
_JUDGED = ("pass", "fail", "unchecked")


def tune(
    session: Session,
    tries: Sequence[str],
    deciding: CompareOptions,
    end: float,
    told: Told,
    keep: Sink,
) -> Tuning:
    """Return the verdict. However it ends, `keep` gets the distinct candidates, and then that.

    `end` is when the budget runs out, on the monotonic clock.
    """
    axes = space.from_tries(tries)
    # An xfail must not excuse a candidate, and a golden must not refuse one.
    job = attrs.evolve(session.only_job("tune", runs=True).without_goldens(), xfails=())
    if job.case.last_stage != "measure":
        raise UsageError(f"{job.label} is never timed, so there is nothing to tune.")
    if not tries:
        with Leases(session.cache, job.label) as leases:
            axes = space.default(job, leases, session.registry)
    has_specs = any(iree_flags.names_spec(f) for p in axes.singles() for f in flags_of(p))
    if has_specs and any(map(job.spec, job.modules)):
        session.warn("the job has a tuning spec already, which overrides those to be tried.")
    search = TuningSearch(session, job, axes, deciding, end, told)
    try:
        found = search.run()
    finally:
        for candidate in search.listing():
            keep(candidate)
    found.seconds = round(time.monotonic() - end + deciding.budget, 1)
    keep(found)
    if session.options.resume:
        search.journal.replace([*search.listing(), found])
    else:
        search.journal.discard()
    return found


class TuningSearch:
    def __init__(
        self,
        session: Session,
        job: Job,
        axes: Space,
        deciding: CompareOptions,
        end: float,
        told: Told,
    ) -> None:
        self._session, self._job, self._space = session, job, axes
        self._deciding, self._end, self._told = deciding, end, told
        self._racer = Driver(session)  # No time is ever recalled.
        name, resumed = self._racer.identity([job], Task(goal="check")), session.options.resume

        def belongs(record: Record) -> bool:
            return isinstance(record, Candidate | Tuning) and record.label == job.label

        path = resumed or data_folder() / "tunes" / f"{name}.jsonl"
        self.journal = Journal(path, [Candidate, Tuning], belongs if resumed else None)
        self._screener = Driver(session, self.journal)
        # Flags that compile to the same bytes share one candidate.
        self._candidates: dict[Flags, Candidate] = {}
        self._estimates: dict[Flags, float] = {(): 1.0}  # Time over the untuned job's, in a race.
        self._order: list[Flags] = []  # Those that have raced, the best first.

    def run(self) -> Tuning:
        self._screen([()], self._end)
        untuned = self._candidates[()]
        record = Tuning(**untuned.shared_fields())
        record.job = None  # A verdict is never recalled.
        record.warnings = list(untuned.warnings)
        if untuned.outcome == "skip":
            record.outcome, record.message = "pass", "the untuned job took the whole --budget."
        elif untuned.outcome == "pass":
            left = self._end - time.monotonic()
            needed = max(_LEAST_PROOF * left, _PROOF_RUNS * untuned.run_seconds)
            record.untried = self._explore(
                self._end - min(needed, _MOST_PROOF * left), _RACE * left
            )
            self._prove(record)
        record.time = now()
        return record

    def listing(self) -> list[Candidate]:
        """Return the untuned job, then the other distinct candidates, the best first."""
        places = {flags: place for place, flags in enumerate(self._order)} | {(): -1}
        own = [one for flags, one in self._candidates.items() if flags == tuple(one.flags)]
        return sorted(own, key=lambda one: places.get(tuple(one.flags), len(places)))

    def _explore(self, end: float, racing: float) -> int:
        """Check and race candidates until `end`, each race for up to `racing` seconds.

        Return how many were due and are not tried.
        """
        leader, points = self._space.origin, dict[Flags, Point]()
        compiles_end = end - racing
        last_start = compiles_end - (1 - _FIRST_COMPILES) * (compiles_end - time.monotonic())
        while (due := self._due(leader)) and time.monotonic() < compiles_end:
            points |= due
            self._screen(list(due), compiles_end, last_start)
            last_start = compiles_end
            if best := self._race(min(racing, end - time.monotonic()), flags_of(leader)):
                leader = points[best]
        return len(due) + sum(one.outcome == "skip" for one in self._candidates.values())

    def _due(self, leader: Point) -> dict[Flags, Point]:
        """Return the points that are yet to be tried, the most promising first."""

        def estimate(point: Point) -> float:
            known = self._candidates.get(flags_of(point))
            return self._estimates.get(tuple(known.flags), _HARMFUL) if known else _HARMFUL

        singles = self._space.singles()
        harmless = sorted((point for point in singles if estimate(point) < _HARMFUL), key=estimate)
        gainers = [point for point in harmless if estimate(point) < 1 - self._deciding.threshold]
        every = [
            merged(leader, *gainers),
            *singles,
            *(merged(point, leader) for point in harmless),
            *self._space.all_if_small(),
        ]
        return {flags_of(p): p for p in every if flags_of(p) not in self._candidates}

    def _screen(self, due: Sequence[Flags], end: float, last_start: float | None = None) -> None:
        """Check candidates, as many at a time as can compile at once."""
        options, fresh = self._session.options, []
        for flags in due:
            name = self._screener.identity(self._unit((), flags), Screening(limit=0))
            if isinstance(kept := self.journal.recall(name), Candidate):
                kept.aliases, kept.launches, kept.latency_ms = [], 0, None
                self._add(flags, kept, is_resumed=True)
            else:
                fresh.append(flags)
        size = options.jobs or (_CLUSTER_BATCH if options.cluster else machine.cores())
        for start in range(0, len(fresh), size):
            if start and time.monotonic() > (last_start or end):
                break
            batch = fresh[start : start + size]
            task = Screening(limit=end - time.monotonic())
            found = self._ask(self._screener, task, [((), flags) for flags in batch], Candidate)
            for flags, candidate in zip(batch, found, strict=True):
                self._add(flags, candidate, is_resumed=False)

    def _add(self, flags: Flags, candidate: Candidate, *, is_resumed: bool) -> None:
        candidate.flags = list(flags)
        twins = (
            other
            for other in self._candidates.values()
            if other.binary == candidate.binary and other.outcome in _JUDGED
        )
        self._candidates[flags] = (candidate.binary and next(twins, None)) or candidate
        self._told(candidate, is_resumed)
        if self._candidates[flags] is not candidate:
            self._candidates[flags].aliases.append(list(flags))

    def _race(self, seconds: float, leader: Flags) -> Flags | None:
        """Race the new candidates against the best so far. Return one that beats `leader`."""
        right = [tuple(one.flags) for one in self.listing() if one.outcome == "pass"]
        if not (new := [flags for flags in right if flags not in self._estimates]):
            return None
        best = [flags for flags in self._order if flags in right][:_KEPT]
        unit = list(dict.fromkeys([(), leader, *best, *new]))
        task = Race(seconds=seconds, limit=(self._end - time.monotonic() + seconds) / 2)
        (standings,) = self._ask(self._racer, task, [unit], Standings)
        if standings.outcome == "error" or UNTUNED in standings.failures:
            raise Unavailable(standings.message or standings.failures[UNTUNED])
        for place, message in standings.failures.items():
            candidate = self._candidates[unit[place]]
            candidate.outcome, candidate.stage = "fail", "measure"
            recording.set_message(candidate, message)
            self._estimates.pop(unit[place], None)
        samples = {p: ms for p, ms in standings.samples_ms.items() if p not in standings.failures}
        for place, own in samples.items():
            candidate = self._candidates[unit[place]]
            candidate.launches += len(own)
            candidate.latency_ms = score(own)
            self._estimates[unit[place]] = score(own) / score(samples[UNTUNED][: len(own)])
        order = [unit[place] for place in ranked(samples)]
        self._order = list(dict.fromkeys([*order, *self._order]))
        to_beat = (1 - self._deciding.threshold) * self._estimates.get(leader, 1)
        return order[0] if order and self._estimates[order[0]] < to_beat else None

    def _prove(self, record: Tuning) -> None:
        """Give the verdict on the best candidate, less the flags that add nothing to it."""
        right = [one for one in self.listing() if one.outcome == "pass" and one.flags]
        if not right:
            if self._candidates[()].aliases and not record.untried:
                record.verdict, record.ratio, record.interval = "same", 1.0, [1.0, 1.0]
                record.message = "each candidate that passed compiles to the untuned job's bytes."
            elif record.untried:
                record.message = "the budget ran out before a candidate passed its check."
            else:
                record.message = "no candidate passed its check."
            return
        best = tuple(right[0].flags)
        has_gain = self._estimates.get(best, 0) < 1 - self._deciding.threshold
        flags = self._trimmed(best, record) if has_gain else best
        found = self._compare((), flags, self._end - time.monotonic())
        record.ratio, record.interval = found.ratio, found.interval
        record.untuned_ms, record.tuned_ms = found.base.latency_ms, found.head.latency_ms
        least = (found.interval or [None])[0] or 0
        if found.verdict == "faster":
            record.verdict, record.flags = "faster", list(flags)
            record.dropped = [flag for flag in best if flag not in flags]
        elif found.outcome == "error":
            raise Unavailable(found.message)
        elif found.word in ("broken", "unchecked"):
            record.message = f"{' '.join(flags)} was best in the search; then {found.message}"
        elif found.verdict in ("same", "slower") or least >= 1 - self._deciding.threshold:
            record.verdict = "inconclusive" if record.untried else "same"
            record.message = "no candidate that was tried is faster than the untuned job."
            if found.verdict == "slower":  # So the untuned job is the winner.
                record.ratio, record.interval, record.tuned_ms = 1.0, [1.0, 1.0], record.untuned_ms
        else:
            record.message = f"{' '.join(flags)} was best in the search; then {found.message}"

    def _trimmed(self, flags: Flags, record: Tuning) -> Flags:
        """Return the flags, less each without which the job is no slower."""
        for number, flag in enumerate(whole := flags):
            if not (rest := tuple(other for other in flags if other != flag)):
                break
            # Each test gets as much as any later one, and the proof twice that.
            end = time.monotonic() + (self._end - time.monotonic()) / (len(whole) - number + 2)
            if rest not in self._candidates:
                self._screen([rest], end)
            without = self._candidates[rest]
            if without.outcome == "skip":
                record.warnings.append(f"there was no time to try the winner without {flag}.")
            if without.outcome != "pass":
                continue
            if without is not self._candidates[flags]:
                found = self._compare(rest, flags, end - time.monotonic())
                gains = (found.ratio or 0) < 1 - self._deciding.threshold
                if gains and found.verdict != "same":
                    continue
            flags = rest
        return flags

    def _compare(self, base: Flags, head: Flags, seconds: float) -> Comparison:
        # Both sides are checked first, and the last pair of launches ends after the budget.
        left = seconds - 8 * self._candidates[()].run_seconds
        budget = min(max(left, 1e-3), CompareOptions().budget)
        task = Comparator(
            goal="check",
            deciding=CompareOptions(threshold=self._deciding.threshold, budget=budget),
            names=(None, None),
            comparisons=1,
            explains=False,
        )
        return self._ask(self._racer, task, [(base, head)], Comparison)[0]

    def _unit(self, *each: Flags) -> list[Job]:
        return [attrs.evolve(self._job, flags=(*self._job.flags, *flags)) for flags in each]

    def _ask(
        self, driver: Driver, task: Task, units: Iterable[Sequence[Flags]], kind: type[R]
    ) -> list[R]:
        found = driver.ask([self._unit(*unit) for unit in units], task)
        self._session.cache.supervisor.check()
        return [record for record in found if isinstance(record, kind)]
