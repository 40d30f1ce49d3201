"""How every command samples a time: by process launches, each counted by its best repetition.

Launches of one binary differ more than repetitions within a launch do, and a launch's minimum is
far steadier than its mean or median.
"""

import math
from collections.abc import Sequence

from msgspec import Struct, structs

from halo_core._iree import runtime
from halo_core._run.runner import Runner
from halo_core._system.progress import shown
from halo_core._values.devices import Device
from halo_core._values.programs import Program

LAUNCHES = 5
REPETITION_MS = 4.0
FEWEST_REPETITIONS = 2  # The first one warms up.
FAR_APART = 8
_SHORT_REPETITION_MS, _MOST_SHORT_REPETITIONS = 0.3, 24
_LAUNCHES_IN_BUDGET = 100  # A launch makes fewer repetitions, so that this many may fit.


class Pace(Struct, frozen=True):
    """How long a launch goes on."""

    launch_ms: float  # What its calls may take, if there are to be more than two.
    repetitions: int  # At most.
    warm_up_ms: float = 0


_CPU = Pace(1000, 5)
# As in IREE's own benchmarks. A card takes seconds to reach its steady clock.
_GPU = Pace(10_000, 10, 3000)


def pace(device: Device, launch_ms: float = math.inf) -> Pace:
    """Return a device's pace, cut down to launches of `launch_ms` where many are to follow."""
    usual = _CPU if device.is_cpu else _GPU
    return Pace(
        min(usual.launch_ms, launch_ms), usual.repetitions, min(usual.warm_up_ms, launch_ms)
    )


def paired_launch_ms(budget: float) -> float:
    """Return what one launch may take, given a comparison's budget in seconds."""
    return 1000 * budget / _LAUNCHES_IN_BUDGET


def warmed_up(program: Program, ms: float) -> Program:
    """Return the program, with a warm-up that its own flags can override."""
    flags = [f"{runtime.WARM_UP}={ms / 1000:g}"] if ms else []
    return structs.replace(program, benchmark_flags=(*flags, *program.benchmark_flags))


class Sampler(Struct, frozen=True):
    """Takes samples of one program. The caller holds `runner.alone()`."""

    runner: Runner
    program: Program
    repetitions: int = FEWEST_REPETITIONS
    calls: int = 1  # In each repetition.
    warm_up_ms: float = 0

    def launch(self) -> list[float]:
        """Return the ms per call of each repetition in one more launch."""
        program = warmed_up(self.program, self.warm_up_ms)
        return [ms for _, ms in self.runner.time(program, self.repetitions, self.calls)]

    def sample(self) -> float:
        return min(self.launch())

    @property
    def argv(self) -> list[str]:
        program, device = warmed_up(self.program, self.warm_up_ms), self.runner.device
        return shown(runtime.benchmark_command(program, device, self.repetitions, self.calls))


def calibrated(
    samplers: Sequence[Sampler], call_ms: Sequence[float], launch_ms: float = math.inf
) -> list[Sampler]:
    """Return the samplers with enough calls to time well and no more, from a first sample of each.

    Those that are to be compared make the same calls, unless their times are far apart. A pack's
    `calibrate` does the same sums in the shell.
    """
    limits = pace(samplers[0].runner.place.device, launch_ms)
    fitting = int(limits.launch_ms / max(call_ms))
    repetitions = min(max(fitting, FEWEST_REPETITIONS), limits.repetitions)
    if max(call_ms) < FAR_APART * min(call_ms):
        call_ms = [min(call_ms)] * len(call_ms)
    return [
        structs.replace(
            sampler,
            repetitions=repetitions,
            calls=math.ceil(REPETITION_MS / ms),
            warm_up_ms=limits.warm_up_ms,
        )
        for sampler, ms in zip(samplers, call_ms, strict=True)
    ]


def for_pairs(
    samplers: Sequence[Sampler], call_ms: Sequence[float], launch_ms: float
) -> list[Sampler]:
    """Return calibrated samplers whose ratio is to be as steady as it can be.

    Now and then a CPU's worker wakes late, and one thread does a whole call. Few repetitions of
    several calls each all have such a call; of many short ones, the best has none.
    """
    usual = calibrated(samplers, call_ms, launch_ms)
    if not samplers[0].runner.place.device.is_cpu:
        return usual
    fitting = int(min(launch_ms, 10 * REPETITION_MS) / max(*call_ms, _SHORT_REPETITION_MS))
    return [
        structs.replace(
            one,
            repetitions=max(one.repetitions, min(fitting, _MOST_SHORT_REPETITIONS)),
            calls=math.ceil(one.calls * _SHORT_REPETITION_MS / REPETITION_MS),
        )
        for one in usual
    ]
