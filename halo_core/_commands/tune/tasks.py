"""The two steps that `tune` repeats: checking a candidate, and racing those that are right."""

import functools
import math
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar

import attrs

from halo_core._cache.leases import Leases
from halo_core._cache.store import fingerprint
from halo_core._commands.tune.record import Candidate, Standings
from halo_core._judge import policy
from halo_core._plan.registry import Registry
from halo_core._run import agreement, recording, trials
from halo_core._run.tasks import Task
from halo_core._run.timing import Sampler, for_pairs
from halo_core._run.trials import Trial
from halo_core._search import sampling
from halo_core._system.faults import as_halo_error
from halo_core._values.errors import Failure, Stopped
from halo_core._values.jobs import Job
from halo_core._values.records import Record

UNTUNED = 0  # Its place in every unit.

_FIRST_LAUNCHES, _MOST_LAUNCHES = 4, 16  # Of one job in one round.
_HOPELESS = 4  # Times the best first launch.


@attrs.frozen(kw_only=True)
class _LimitedTask(Task):
    goal: str = "check"
    # A job's tools are ended at this time of day, or after so many seconds.
    end: float = math.inf
    limit: float = math.inf

    @property
    def settings(self) -> object:
        return type(self).__name__

    def _check(self, job: Job, leases: Leases, registry: Registry, *, keep: bool) -> Trial:
        leases.cache = leases.cache.limited(deadline=min(self.limit, self.end - time.time()))
        return trials.check(
            job, self.goal, leases, registry, budget=policy.QUICK, keep_results=keep
        )


@attrs.frozen(kw_only=True)
class Screening(_LimitedTask):
    """Compiles and checks the second job of a unit, whose first is the untuned one."""

    record: ClassVar[type[Record]] = Candidate

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        return self._check(job, leases, registry, keep=True)

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        untuned, trial = prepared
        if trial.is_sound:
            trial = _held_against(untuned, trial, registry)
        checked = recording.record(trial, registry)
        record = Candidate(**checked.shared_fields(), stage=checked.stage)
        record.flags = list(trial.job.flags[len(untuned.job.flags) :])
        if trial.build.modules:
            record.binary = fingerprint([m.binary.digest for m in trial.build.modules])[:32]
        record.compile_seconds = round(sum(module.seconds for module in trial.build.modules), 2)
        record.run_seconds = round(trial.ran.seconds, 3) if trial.ran else 0
        if isinstance(trial.error, Stopped):
            record.outcome, record.message = "skip", "the budget ran out."
        return record


def _held_against(untuned: Trial, trial: Trial, registry: Registry) -> Trial:
    """Return a candidate, judged beside the untuned job. The proof judges the best more deeply."""
    try:
        if untuned.error:
            raise untuned.error
        return agreement.against(untuned, trial, registry, is_tuning=True)
    except Exception as error:
        return trial.failed(error)


@attrs.frozen(kw_only=True)
class Race(_LimitedTask):
    """Ranks a unit's jobs by successive halving, in about `seconds`."""

    record: ClassVar[type[Record]] = Standings

    seconds: float
    skips_errors: bool = False  # Whether a job that cannot be tried only drops out.

    def prepare(self, job: Job, leases: Leases, registry: Registry) -> Trial:
        return self._check(job, leases, registry, keep=False)

    def measures(self, prepared: Sequence[Trial]) -> bool:
        return True

    def conclude(self, prepared: Sequence[Trial], registry: Registry) -> Record:
        untuned = prepared[UNTUNED]
        record = Standings(case=untuned.job.case.name)
        try:
            for place, trial in enumerate(prepared):
                if isinstance(trial.error, Failure) or (trial.error and self.skips_errors):
                    record.failures[place] = str(trial.error)
                elif trial.error:
                    raise trial.error
            with untuned.runner.alone():
                untuned.leases.log.say(f"racing {len(prepared)} candidates")
                self._race(record, prepared)
        except Stopped:
            pass
        except Exception as error:
            recording.set_error(record, as_halo_error(error))
        return record

    def _race(self, record: Standings, prepared: Sequence[Trial]) -> None:
        end = time.monotonic() + self.seconds
        samplers = {
            place: Sampler(trial.runner, trial.build.runnable())
            for place, trial in enumerate(prepared)
            if trial.is_sound
        }

        def launch(place: int) -> float:
            if place not in record.failures:
                try:
                    return samplers[place].sample()
                except Failure as error:
                    record.failures[place] = str(error)
            return math.inf

        first = {}
        for place in samplers:
            first[place] = launch(place)
            record.samples_ms[place] = [first[place]]
        if UNTUNED in record.failures:
            return
        best = min(first.values())
        places = [p for p, ms in first.items() if ms < _HOPELESS * best or p == UNTUNED]
        launch_ms = 1000 * self.seconds / (_MOST_LAUNCHES * len(places))
        fitted = for_pairs([samplers[p] for p in places], [first[p] for p in places], launch_ms)
        samplers.update(zip(places, fitted, strict=True))
        samples: dict[int, list[float]] = {place: [] for place in places}
        try:
            halve(samples, launch, lambda: end - time.monotonic(), random.Random())
        finally:
            record.samples_ms |= samples if all(samples.values()) else {}


def score(samples: Sequence[float]) -> float:
    """Return the lower quartile, which a busy machine moves less than the median."""
    return statistics.median_low(sorted(samples)[: math.ceil(len(samples) / 2)])


def ranked(samples: Mapping[int, Sequence[float]]) -> list[int]:
    """Return the jobs, best first: by how long they lasted, and then by their score."""
    return sorted(samples, key=lambda place: (-len(samples[place]), score(samples[place])))


def halve(
    samples: Mapping[int, list[float]],
    launch: Callable[[int], float],
    left: Callable[[], float],
    chance: random.Random,
) -> None:
    """Launch the jobs in shuffled order, and leave the slower half behind after each round.

    The rounds share the seconds that are `left` evenly. The untuned job runs in all of them.
    """
    live = [place for place in samples if place != UNTUNED]
    rounds = max(1, math.ceil(math.log2(len(live) or 1)))
    for number in range(rounds):
        until = left() * (1 - 1 / (rounds - number))
        for _ in range(min(_FIRST_LAUNCHES << number, _MOST_LAUNCHES)):
            places = [UNTUNED, *live]
            times = sampling.shuffled_round([functools.partial(launch, p) for p in places], chance)
            for place, ms in zip(places, times, strict=True):
                samples[place].append(ms)
            if left() <= until:
                break
        live.sort(key=lambda place: score(samples[place]))
        del live[math.ceil(len(live) / 2) :]
