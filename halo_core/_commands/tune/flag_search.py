"""Finding the flags that make a job fastest, and proving the gain on fresh samples."""

import time

from halo_core._commands.compare.record import Comparison
from halo_core._commands.tune.arena import Arena, Search
from halo_core._commands.tune.excerpts import Excerpts
from halo_core._commands.tune.record import Tuning
from halo_core._commands.tune.space import Flags, Point, Space, flags_of, merged
from halo_core._iree import dispatches
from halo_core._values.errors import Unavailable

# Shares of the time that is left when a round of exploring starts.
_RACE, _LEAST_PROOF, _MOST_PROOF = 0.1, 0.15, 0.5
_FIRST_COMPILES = 0.7  # Of the time for compiles, so that some is left for combinations.
_PROOF_RUNS = 80  # What a proof takes, in checked runs of the untuned job.
_HARMFUL = 1.1  # A choice that is this much slower by itself is combined with no other.
# Where the single choices would take too much of the time, flags of code generation are tried on
# the top dispatches first.
_TOO_LONG, _ON_TOP = 0.5, 0.25
_MOST_ON_TOP, _TOP_SHARE = 4, 0.7  # How many dispatches, and of how much of the model's time.
_LEAST_COMPILE = 3.0  # Seconds. Those dispatches would compile no sooner than such a whole job.


class FlagSearch:
    def __init__(self, search: Search, arena: Arena, axes: Space) -> None:
        self._search, self._arena, self._space = search, arena, axes
        self._leader, self._points = axes.origin, dict[Flags, Point]()
        self._first: list[Point] = []  # What won on the top dispatches.
        self._passed_over: set[Flags] = set()  # What gained nothing there.

    def run(self, record: Tuning, excerpts: Excerpts) -> None:
        """Explore and prove, and again for as long as candidates are due and time is left."""
        search, untuned, proved = self._search, self._arena.untuned, None
        seconds = untuned.compile_seconds
        if (
            seconds > _LEAST_COMPILE
            and seconds * len(self._space.singles()) > _TOO_LONG * search.left
        ):
            self._try_on_top(excerpts)
        while True:
            left, tried = search.left, len(self._arena.candidates)
            needed = max(_LEAST_PROOF * left, _PROOF_RUNS * untuned.run_seconds)
            record.untried = self._explore(
                search.end - min(needed, _MOST_PROOF * left), _RACE * left
            )
            best = [one.flags for one in self._arena.listing() if one.outcome == "pass"][:2]
            if best != proved or not (record.untried or record.flags):
                self._prove(record)
            proved = best
            if not self._due() or len(self._arena.candidates) == tried:
                return

    def _try_on_top(self, excerpts: Excerpts) -> None:
        """Search the flags that only change code generation on a module of the top dispatches."""
        search, end = self._search, time.monotonic() + _ON_TOP * self._search.left
        axes = [[c for c in axis if _is_codegen(c)] for axis in self._space.axes]
        rows, share = [], 0.0
        for row in excerpts.profile()[:_MOST_ON_TOP] if any(axes) else ():
            rows += [row] * (share < _TOP_SHARE)
            share += row.share or 0
        if not rows or not (job := excerpts.job(rows)):
            return
        search.say(f"trying the flags of code generation on {len(rows)} top dispatch(es)")
        inner = FlagSearch(search, arena := Arena(search, job), Space(axes))
        arena.screen([()], end)
        if arena.untuned.outcome == "pass":
            inner._explore(end, 0.2 * (end - time.monotonic()))
            self._first = [inner._leader]
            tried = {flags: tuple(one.flags) for flags, one in arena.candidates.items()}
            self._passed_over = {
                f for f, own in tried.items() if arena.estimates.get(own, 0) > 1 - search.threshold
            }

    def _explore(self, end: float, racing: float) -> int:
        """Check and race candidates until `end`, each race for up to `racing` seconds.

        Return how many were due and are not tried.
        """
        arena, compiles_end = self._arena, end - racing
        # A compile that cannot end in time is not begun.
        latest = compiles_end - arena.untuned.compile_seconds
        last_start = latest - (1 - _FIRST_COMPILES) * (latest - time.monotonic())
        while (due := self._due()) and time.monotonic() < (latest if self._points else end):
            self._points |= due
            arena.screen(
                list(due), compiles_end if arena.estimates.keys() - {()} else end, last_start
            )
            last_start = latest
            if best := arena.race(min(racing, self._search.left / 3), flags_of(self._leader)):
                self._leader = self._points[best]
        return len(due) + sum(one.outcome == "skip" for one in arena.candidates.values())

    def _due(self) -> dict[Flags, Point]:
        """Return the points that are yet to be tried, the most promising first."""
        candidates, leader = self._arena.candidates, self._leader

        def estimate(point: Point) -> float:
            known = candidates.get(flags_of(point))
            return self._arena.estimates.get(tuple(known.flags), _HARMFUL) if known else _HARMFUL

        singles = sorted(self._space.singles(), key=lambda p: flags_of(p) in self._passed_over)
        harmless = sorted((point for point in singles if estimate(point) < _HARMFUL), key=estimate)
        gainers = [point for point in harmless if estimate(point) < 1 - self._search.threshold]
        every = [
            merged(leader, *self._first, *gainers),
            *(point for point in singles if flags_of(point) not in self._passed_over),
            *(merged(point, leader) for point in harmless),
            *singles,
            *self._space.all_if_small(),
        ]
        return {flags_of(p): p for p in every if flags_of(p) not in candidates}

    def _prove(self, record: Tuning) -> None:
        """Give the verdict on the best candidate, less the flags that add nothing to it."""
        arena = self._arena
        right = [one for one in arena.listing() if one.outcome == "pass" and one.flags]
        if not right:
            if arena.untuned.aliases and not record.untried:
                record.verdict, record.ratio, record.interval = "same", 1.0, [1.0, 1.0]
                record.message = "each candidate that passed compiles to the untuned job's bytes."
            elif record.untried:
                record.message = "the budget ran out before a candidate passed its check."
            else:
                record.message = "no candidate passed its check."
            return
        best = tuple(right[0].flags)
        has_gain = arena.estimates.get(best, 0) < 1 - self._search.threshold
        flags = self._trimmed(best, record) if has_gain else best
        found = arena.compare((), flags, self._search.left)
        # A later winner has to beat the one that was proved.
        if record.verdict == "faster" and not improves(found, record):
            return
        conclude(record, found, " ".join(flags), self._search.threshold)
        if record.verdict == "faster":
            record.flags, record.dropped = list(flags), [f for f in best if f not in flags]

    def _trimmed(self, flags: Flags, record: Tuning) -> Flags:
        """Return the flags, less each without which the job is no slower."""
        arena = self._arena
        for number, flag in enumerate(whole := flags):
            if not (rest := tuple(other for other in flags if other != flag)):
                break
            # Each test gets as much as any later one, and the proof twice that.
            end = time.monotonic() + self._search.left / (len(whole) - number + 2)
            if rest not in arena.candidates:
                arena.screen([rest], end)
            without = arena.candidates[rest]
            if without.outcome == "skip":
                record.warnings.append(f"there was no time to try the winner without {flag}.")
            if without.outcome != "pass":
                continue
            if without is not arena.candidates[flags]:
                found = arena.compare(rest, flags, end - time.monotonic())
                gains = (found.ratio or 0) < 1 - self._search.threshold
                if gains and found.verdict != "same":
                    continue
            flags = rest
        return flags


def _is_codegen(choice: Flags) -> bool:
    own = dispatches.codegen_flags(choice)
    return len(own) == len(choice) and not any("opt-level" in flag for flag in own)


def improves(found: Comparison, record: Tuning) -> bool:
    return found.verdict == "faster" and (found.ratio or 1) < (record.ratio or 1)


def conclude(record: Tuning, found: Comparison, winner: str, threshold: float) -> None:
    """Fill in the verdict from the comparison of a search's winner with the untuned job."""
    record.ratio, record.interval = found.ratio, found.interval
    record.untuned_ms, record.tuned_ms = found.base.latency_ms, found.head.latency_ms
    record.verdict, record.message = (
        "inconclusive",
        f"{winner} was best in the search; then {found.message}",
    )
    least = (found.interval or [None])[0] or 0
    if found.verdict == "faster":
        record.verdict, record.message = "faster", ""
    elif found.outcome == "error":
        raise Unavailable(found.message)
    elif found.verdict in ("same", "slower") or least >= 1 - threshold:
        record.verdict = "inconclusive" if record.untried else "same"
        record.message = "no candidate that was tried is faster than the untuned job."
        if found.verdict == "slower":  # So the untuned job is the winner.
            record.ratio, record.interval, record.tuned_ms = 1.0, [1.0, 1.0], record.untuned_ms
