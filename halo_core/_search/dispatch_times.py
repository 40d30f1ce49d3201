"""Timing a program's dispatches: inside its real run or, where that cannot be, each one alone."""

import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

import attrs
from msgspec import structs

from halo_core._build import recipes
from halo_core._build.files import fetch
from halo_core._iree import dispatches, phases, profiler, runtime
from halo_core._iree.dispatches import Dispatch
from halo_core._iree.profiler import Span
from halo_core._run.executor import pool
from halo_core._run.timing import Sampler, calibrated
from halo_core._run.trials import Trial
from halo_core._system import machine
from halo_core._values.artifacts import File
from halo_core._values.errors import Failure, UsageError
from halo_core._values.programs import LocalFile

IN_RUN, ALONE = "in-run", "alone"
METHODS = {
    IN_RUN: "Dispatches were timed inside the real run. Time in which several ran is split evenly "
    "among them.",
    ALONE: "Each dispatch was timed alone, on zeros, and counted once for each place that uses it, "
    "so a loop counts as one pass.",
}
REPETITIONS = 3  # Of a dispatch that is timed alone.

_BATCH_MS = 2.0
_LARGEST_BATCH = 64
_FLUSH_MS = (16, 8, 4, 2, 1)  # Tried in turn, after a launch whose profile is not whole.


@attrs.frozen
class Repetition:
    """Figures for one call of the model. A dispatch that could not be timed has no `ms`."""

    ms: Mapping[Dispatch, float]
    calls: Mapping[Dispatch, float]
    latency_ms: float = 0  # Only a real run has this, and the spans of one of its calls.
    spans: Sequence[Span] = ()


class Timer(Protocol):
    """Times the dispatches of one trial."""

    method: str
    trial: Trial

    def launch(self) -> list[Repetition]:
        """Time every dispatch once more. The caller holds `runner.alone()`."""


def timers(trials: Sequence[Trial], launch_ms: float) -> Sequence[Timer]:
    """Return a timer for each trial. All use one method, so that their times can be compared."""
    last = trials[-1]
    last.leases.log.say("listing the dispatches")
    with pool(last.leases.cache.supervisor, machine.cores()) as threads:
        lists = list(threads.map(listed, trials))
    if not (why := next(filter(None, map(_obstacle, trials)), None)):
        try:
            with last.runner.alone():
                return _calibrated(list(map(InRun, trials, lists)), launch_ms)
        except (Failure, profiler.BadProfile) as error:
            why = f"the profiler failed ({_cause(error)})"
    last.leases.log.warn(f"each dispatch is timed alone, on zeros: {why}.")
    made = list(map(Alone, trials, lists))
    work = [(timer, dispatch) for timer in made for dispatch in timer.dispatches]
    with pool(last.leases.cache.supervisor, machine.cores()) as threads:
        list(threads.map(lambda pair: pair[0].compile(pair[1]), work))
    with last.runner.alone():
        for timer in made:
            timer.launch()  # It settles the batches.
    return made


def codegen_flags(trial: Trial, dispatch: Dispatch) -> list[str]:
    """Return the flags that compile a dispatch's benchmark."""
    compiler, workload = trial.build.whole()
    return dispatches.codegen_flags(compiler.spelled(workload.recipes[dispatch.module - 1].flags))


def _cause(error: Exception) -> str:
    lines = str(error).splitlines() or [""]
    return next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[0])[
        :200
    ]


def _obstacle(trial: Trial) -> str | None:
    if trial.job.place.host:
        return "a profile does not come back from another machine"
    options = trial.build.whole()[0].runtime_options(runtime.BENCHMARK)
    return profiler.obstacle(trial.job.toolchain, trial.job.place.device, options)


def listed(trial: Trial) -> list[Dispatch]:
    """Return a program's dispatches in order, as its IR has them."""
    (compiler, workload), found = trial.build.whole(), []
    for number, recipe in enumerate(workload.recipes, 1):
        try:
            with trial.runner.sharing():
                entry = compiler.split(recipe)
                stream = compiler.module(recipe, "stream", phases.LOCATIONS)
        except (Failure, UsageError) as error:
            trial.leases.log.warn(f"module {number} gives no IR of its dispatches: {_cause(error)}")
            continue
        function = (trial.build.program or workload).function
        function = function if number == len(workload.recipes) else None
        for dispatch in dispatches.used_by(stream, function, entry.folder):
            # Places in two modules must not be taken for one.
            places = frozenset(f"{number}:{place}" for place in dispatch.places)
            found.append(attrs.evolve(dispatch, places=places, module=number))
    return found


class InRun:
    """Launches the program itself, under the runtime's profiler."""

    method = IN_RUN

    def __init__(self, trial: Trial, known: Sequence[Dispatch]) -> None:
        self.trial, self._file = trial, trial.leases.scratch() / "run.ireeprof"
        self._known = {(dispatch.module, dispatch.name): dispatch for dispatch in known}
        self.sampler = Sampler(trial.runner, profiler.recording(trial.build.runnable(), self._file))

    def launch(self) -> list[Repetition]:
        times, spans = self._whole_profile()
        calls = self.sampler.calls  # A relaunch may have lowered it.
        if self._known and not spans:
            raise Failure("it saw no dispatch")
        named = self._identify(spans)
        parts = in_equal_parts(spans, len(times))
        if parts is None:  # The program keeps a state, by which its calls differ.
            parts, calls, times = [spans], calls * len(times), [sum(times) / len(times)]

        def repetition(part: Sequence[Span], latency_ms: float) -> Repetition:
            ms: dict[Dispatch, float] = defaultdict(float)
            for span, own in zip(part, shared_times(part), strict=True):
                ms[named[span[2:]]] += own / calls
            counts = Counter(named[span[2:]] for span in part)
            each = {dispatch: count / calls for dispatch, count in counts.items()}
            return Repetition(dict(ms), each, latency_ms, part[-(len(part) // calls) :])

        return list(map(repetition, parts, times))

    def _whole_profile(self) -> tuple[list[float], list[Span]]:
        """Launch until a profile is whole, and keep the settings that gave it."""
        for flush_ms in _FLUSH_MS:
            with contextlib.suppress(profiler.BadProfile):
                return self._profile()
            program = profiler.recording(self.sampler.program, self._file, flush_ms)
            calls = math.ceil(self.sampler.calls / 2)  # Fewer events in each repetition.
            self.sampler = structs.replace(self.sampler, program=program, calls=calls)
        return self._profile()

    def _profile(self) -> tuple[list[float], list[Span]]:
        times, supervisor = self.sampler.launch(), self.trial.leases.cache.supervisor
        return times, profiler.spans(supervisor, self.trial.job.toolchain, self._file)

    def _identify(self, spans: Sequence[Span]) -> dict[tuple[int, str], Dispatch]:
        """Return the dispatches by executable and name. An executable's names tell its module."""
        keys = dict.fromkeys(span[2:] for span in spans)
        modules = range(1, len(self.trial.build.modules) + 1)
        votes = Counter((e, m) for e, name in keys for m in modules if (m, name) in self._known)
        owner: dict[int, int] = {}
        for e in sorted(
            {e for e, _ in keys}
        ):  # They load in the modules' order, which breaks ties.
            owner[e] = max(modules, key=lambda m: (votes[e, m], m not in owner.values()))
        return {
            (e, name): self._known.get((owner[e], name)) or Dispatch(name, module=owner[e])
            for e, name in keys
        }


def _calibrated(made: Sequence[InRun], launch_ms: float) -> Sequence[InRun]:
    first = [min(one.latency_ms for one in timer.launch()) for timer in made]
    samplers = calibrated([timer.sampler for timer in made], first, launch_ms)
    for timer, sampler in zip(made, samplers, strict=True):
        timer.sampler = sampler
    return made


def in_equal_parts(spans: Sequence[Span], count: int) -> list[Sequence[Span]] | None:
    """Return the spans of each of `count` repetitions, if all ran the same dispatches."""
    size, rest = divmod(len(spans), count)
    parts = [spans[size * number : size * (number + 1)] for number in range(count)]
    first, *others = (Counter(span[2:] for span in part) for part in parts)
    return None if rest or any(other != first for other in others) else parts


def shared_times(spans: Sequence[Span]) -> list[float]:
    """Return each span's time, with every moment split evenly among the spans that cover it."""
    steps: Counter[float] = Counter(span.start_ms for span in spans)
    steps.subtract(span.end_ms for span in spans)
    # What a span that ran from the very start would have been given by each moment.
    given, total, running, before = {}, 0.0, 0, 0.0
    for moment in sorted(steps):
        total += (moment - before) / running if running else 0
        given[moment], running, before = total, running + steps[moment], moment
    return [given[span.end_ms] - given[span.start_ms] for span in spans]


class Alone:
    """Compiles and launches each dispatch by itself, and counts it once for each place of use."""

    method = ALONE

    def __init__(self, trial: Trial, known: Sequence[Dispatch]) -> None:
        self.trial, self.dispatches = trial, known
        self._binaries: dict[Dispatch, LocalFile] = {}
        self._batches: dict[Dispatch, int] = {}

    def compile(self, dispatch: Dispatch) -> None:
        leases, (compiler, _) = self.trial.leases, self.trial.build.whole()
        if dispatch.benchmark is None:
            leases.log.warn("a dispatch of dynamic shape cannot be timed alone.")
            return
        with self._trying(dispatch), self.trial.runner.sharing():
            source = fetch(leases, File(dispatch.benchmark))
            recipe = recipes.recipe(leases, source, codegen_flags(self.trial, dispatch))
            self._binaries[dispatch] = compiler.compile(recipe).binary

    def keep(self, wanted: Collection[Dispatch | None]) -> None:
        """Time no other dispatches from now on."""
        self._binaries = {d: binary for d, binary in self._binaries.items() if d in wanted}

    def launch(self) -> list[Repetition]:
        ms = {}
        for dispatch, binary in list(self._binaries.items()):
            batch = self._batches.get(dispatch, 1)
            program = dispatches.benchmark_program(self.trial.build.runnable(), binary, batch)
            with self._trying(dispatch):
                times = self.trial.runner.time(program, REPETITIONS, batch)
                if not (each := dispatches.time_of(dispatch.name, times)):
                    raise Failure("its benchmark gave no time.")
                self._batches.setdefault(dispatch, min(_LARGEST_BATCH, math.ceil(_BATCH_MS / each)))
                ms[dispatch] = each * dispatch.calls
        return [Repetition(ms, {dispatch: dispatch.calls for dispatch in self.dispatches})]

    @contextlib.contextmanager
    def _trying(self, dispatch: Dispatch) -> Iterator[None]:
        try:
            yield
        except (Failure, UsageError) as error:
            self._binaries.pop(dispatch, None)
            self.trial.leases.log.warn(f"{dispatch.name} cannot be timed alone: {_cause(error)}")
