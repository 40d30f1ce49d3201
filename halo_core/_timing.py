"""Timing a function. The unit of sampling is a process launch, and its best repetition.

Launches of one binary differ more than repetitions within a launch do, and a launch's minimum is
far steadier than its mean or median.
"""

import statistics
import time

from halo_core._iree import runtime
from halo_core._toolchain import Toolchain
from halo_core._workload import Workload
from halo_core._workshop import Desk, shown

LAUNCHES = 5
_REPETITIONS = 4
_SECONDS_EACH = 0.01
_SLOW_CALL = 1.0  # Seconds. Past this, a launch makes one timed call after its warm-up.


class Timer:
    def __init__(
        self, desk: Desk, toolchain: Toolchain, workload: Workload, seconds_per_run: float
    ) -> None:
        self._desk = desk
        repetitions = 1 if seconds_per_run > _SLOW_CALL else _REPETITIONS
        self._argv = runtime.benchmark_command(
            toolchain, workload.call(), repetitions, _SECONDS_EACH, workload.benchmark_flags
        )
        self.launches: list[list[float]] = []

    def launch(self, count: int = 1) -> None:
        """Add launches. The caller holds the machine."""
        start, before = time.monotonic(), len(self.launches)
        try:
            for _ in range(count):
                self.launches.append(runtime.benchmark(self._desk.shop.supervisor, self._argv))
        finally:
            notes = {"argv": shown(self._argv), "launches": self.launches[before:]}
            self._desk.step("measure", time.monotonic() - start, False, **notes)

    @property
    def samples(self) -> tuple[float, ...]:
        return tuple(map(min, self.launches))

    @property
    def latency(self) -> float:
        return statistics.median(self.samples)
