"""The search for one entry of a spec: a config for all the dispatches of one root operation."""

import itertools
import json
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from halo_core._cache.store import make_key
from halo_core._cache.urls import redact
from halo_core._commands.profile.record import DispatchTime
from halo_core._commands.tune.arena import Arena, Search, with_flags
from halo_core._commands.tune.excerpts import Excerpts
from halo_core._commands.tune.record import Candidate
from halo_core._commands.tune.space import Flags
from halo_core._commands.tune.tiles import Tiles
from halo_core._iree import specs
from halo_core._iree.flags import TUNING_SPEC
from halo_core._iree.specs import Config, Root
from halo_core._system.files import replace
from halo_core._system.folders import data_folder
from halo_core._values.artifacts import File
from halo_core._values.cases import ANY_DEVICE
from halo_core._values.jobs import Job

_ROUND = 8  # Candidates.
_RACE_SECONDS, _CONFIRMING_SECONDS = 1.5, 4.0
_LEAST_LIMIT, _SLOWEST_COMPILE = 10.0, 6  # A candidate's seconds; its compile over the untuned one.
_MOST_CONFIRMED = 6  # Dispatches.
_PATIENCE = 4  # Rounds with no gain.


class DispatchSearch:
    """It tunes the first of `rows`, and confirms the winner on the others too."""

    def __init__(
        self, search: Search, excerpts: Excerpts, root: Root, rows: Sequence[DispatchTime], job: Job
    ) -> None:
        self._search, self._excerpts, self.root, self.rows = search, excerpts, root, rows
        self._arena, self._tiles = Arena(search, job), Tiles(root)
        self._configs: dict[Flags, Config] = {(): root.config}
        self._leader: Flags = ()
        self._idle_rounds, self.rounds = 0, 0
        self.obstacle: str | None = None  # Why it cannot be tuned.
        self.is_settled = False
        self._key = ""

    @property
    def best(self) -> Config | None:
        return self._configs[self._leader] if self._leader else None

    @property
    def promise(self) -> float:
        """What another round may gain, against that of other searches."""
        row, now = self.rows[0], self._arena.estimates.get(self._leader, 1)
        room = max(now - (row.limit_share or 0), 0.1 * now)
        return (
            sum(row.ms or 1 for row in self.rows)
            * room
            / (1 + self.rounds)
            / (1 << self._idle_rounds)
        )

    def step(self, hints: Iterable[Config], end: float) -> None:
        """Check and race one round of candidates. `hints` have won for other dispatches."""
        arena, kept = self._arena, None
        if not self.rounds:
            arena.screen([()], end)
            if arena.untuned.outcome != "pass":
                self.obstacle = (
                    f"it does not pass alone: {arena.untuned.message.partition(chr(10))[0]}"
                )
                return
            if not self._tiles.fits:
                self.obstacle = (
                    "the compiler rewrites it once a spec has been applied, and drops the config."
                )
                return
            kept = self._recall()
        proposed = itertools.chain(
            [kept] if kept else [], () if self.is_settled else self._proposals(hints)
        )
        due: dict[Flags, Config] = {}
        for config in (one for one in proposed if one not in self._configs.values()):
            due[self._flags(config)] = config
            if len(due) == _ROUND:
                break
        self._configs |= due
        limit = max(
            _LEAST_LIMIT,
            _SLOWEST_COMPILE * (arena.untuned.compile_seconds + arena.untuned.run_seconds),
        )
        arena.screen(list(due), end, each=limit)
        winner = None if arena.job.place.is_emulated else arena.race(_RACE_SECONDS, self._leader)
        self.rounds, self._idle_rounds = self.rounds + 1, 0 if winner else self._idle_rounds + 1
        self._leader = winner or self._leader
        is_whole = time.monotonic() < end
        self.is_settled |= is_whole and (not due or self._idle_rounds >= _PATIENCE)
        if is_whole and not arena.job.place.is_emulated:
            self._search.session.cache.store.remember(
                self._key, json.dumps([self.best, self.is_settled])
            )
        ratio = f"; the best takes {arena.estimates[self._leader]:.2f} of the time" * bool(
            self._leader
        )
        self._search.say(
            f"{self.rows[0].name}: {len(arena.candidates) - 1} candidates checked{ratio}"
        )

    def _proposals(self, hints: Iterable[Config]) -> Iterator[Config]:
        leader = self._configs[self._leader]
        if self.root.constraints:
            from halo_core._commands.tune import knobs  # It loads the solver.

            if pipelines := knobs.pipelines(self.root):
                yield from knobs.neighbours(pipelines, leader, random.Random(self.rounds))
                return
        if not self.rounds:
            yield from itertools.islice(self._tiles.like(hints), 2)
            yield from self._tiles.seeds()
        near = self._tiles.neighbours(leader)
        yield from filter(
            None, itertools.chain(*itertools.zip_longest(near, near, near, self._tiles.seeds()))
        )

    def _recall(self) -> Config | None:
        """Return the best config that any model's search has found for this root and device."""
        job, machine = self._arena.job, self._arena.untuned.machine
        flags = [f for f in job.modules[0].flags[ANY_DEVICE] if "repeat-count" not in f]
        device = [job.place.device.driver, machine.cpu, machine.cores, machine.sku]
        runs = [*job.place.device.run_flags, *job.case.run_flags, *job.benchmark_flags]
        compiler = self._excerpts.built.whole()[0].digest
        self._key = make_key("digest-of-config", compiler, flags, device, runs, self.root.pattern)
        if not (note := self._search.session.cache.store.recall(self._key)):
            return None
        best, self.is_settled = json.loads(note)
        return Config(*best) if best else None

    def _flags(self, config: Config) -> Flags:
        spec = specs.text([specs.Entry("candidate", self.root.pattern, config)])
        return (f"{TUNING_SPEC}={self._excerpts.write(spec)}",)

    def confirm(self) -> float | None:
        """Return the winner's fresh ratio on all its dispatches, if it is right and gains."""
        job = self._excerpts.job(self.rows[:_MOST_CONFIRMED]) or self._arena.job
        seconds = min(_CONFIRMING_SECONDS, self._search.left / 10)
        found = self._search.compare(job, with_flags(job, self._leader), seconds)
        if found.outcome == "pass" and (found.ratio or 1) < 1 - self._search.threshold:
            return found.ratio
        why = (
            found.message.partition("\n")[0]
            if found.ratio is None
            else f"it took {found.ratio:.2f} of the time."
        )
        self.obstacle = f"its best config did not hold on all its dispatches: {why}"
        return None

    def candidates(self) -> Iterator[Candidate]:
        """Yield those that were checked. A wrong one gets files of its own, and a command."""
        for one in (one for one in self._arena.listing()[1:] if one.outcome != "skip"):
            one.dispatch, one.config = self.rows[0].name, self._configs[tuple(one.flags)].lowering
            if one.outcome == "fail" and one.stage != "compile":
                one.command = self._command(tuple(one.flags))
            yield one

    def _command(self, flags: Flags) -> list[str]:
        job, options = self._arena.job, self._search.session.options
        paths, source = [], job.modules[0].source
        assert isinstance(source, File)
        for path in (source.path, Path(flags[0].partition("=")[2])):
            paths.append(data_folder().absolute() / "wrong-configs" / path.name)
            replace(paths[-1], path.read_bytes())
        device = job.place.device
        own = [
            f"--flag={f}" for f in job.modules[0].flags[ANY_DEVICE] if f not in device.compile_flags
        ]
        where = [
            redact(f"--{name}={value}")
            for name in ("on", "iree")
            if (value := getattr(options, name))
        ]
        return [
            "halo",
            "locate",
            str(paths[0]),
            "--input=random",
            f"--tuning-spec={paths[1]}",
            f"--device={device.name}",
            *own,
            *where,
        ]
