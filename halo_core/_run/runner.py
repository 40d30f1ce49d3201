"""The runner: where programs are run and timed."""

import contextlib
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
from msgspec import structs

from halo_core._build.compiling import Compiler
from halo_core._cache.leases import Leases
from halo_core._iree import runtime, runtimes, topology
from halo_core._system import locks, machine
from halo_core._system.process import Finished
from halo_core._values import records
from halo_core._values.devices import Place
from halo_core._values.errors import Unavailable
from halo_core._values.programs import Program
from halo_core._values.traces import LOG, TraceRequest

NOT_TIMED = "it runs under an emulator, and so is checked but not timed."


def runner_for(place: Place, leases: Leases) -> "Runner":
    """Return the runner for a place: its host's, or this machine's."""
    runner: Runner = place.host.runner(place, leases) if place.host else Runner(place, leases)
    return runner


class Runner:
    """Runs programs on one device of this machine. Every command runs and times through one.

    A runner for another machine is a subclass.
    """

    def __init__(self, place: Place, leases: Leases) -> None:
        self.place, self._leases = place, leases
        self._supervisor, self._log = leases.cache.supervisor, leases.log
        self.device = place.card.uri if place.card else place.device.driver

    def sharing(self) -> contextlib.AbstractContextManager[None]:
        """Keep measurements off this machine, as all other work must."""
        return locks.machine(self._waiting, alone=False)

    def alone(self) -> contextlib.AbstractContextManager[None]:
        """Hold the machine and the device, as every measurement must."""
        return self._holding_all()

    @contextlib.contextmanager
    def _holding_all(self) -> Iterator[None]:
        with locks.machine(self._waiting, alone=True), self._holding_device():
            yield

    def run(self, program: Program, folder: Path, *, measure_memory: bool = False) -> runtime.Ran:
        """Call the program's function once, and leave its results in `folder`."""
        memory, program = folder / "memory", self._with_tools(program)
        emulator = self.place.device.emulator

        def invoke(argv: Sequence[str]) -> Finished:
            whole = runtime.with_peak_memory(argv, memory) if measure_memory else argv
            return self._supervisor.run([*emulator, *whole], name=runtime.RUN, writes=folder)

        with self._holding_device():
            self._log.say("running")
            ran = runtime.run(invoke, program, self.device, folder)
        return structs.replace(ran, peak_memory=int(memory.read_text())) if measure_memory else ran

    def trace(self, program: Program, folder: Path) -> Finished:
        """Call a program that prints its dispatches' tensors, and leave those in `trace.err`."""
        argv = runtime.trace_command(self._with_tools(program), self.device, folder)
        logged = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', str(folder / "trace.err")]
        with self._holding_device():
            whole = [*logged, *self.place.device.emulator, *argv]
            return self._supervisor.run(whole, name=runtime.RUN, writes=folder)

    def trace_live(self, program: Program, request: TraceRequest) -> Finished | None:
        """Call a traced program through its toolchain's Python runtime, which judges as it goes.

        That is far quicker than `trace`. It is not tried where it could run otherwise than the
        tools do: elsewhere, with a device's own runtime, or with flags for them.
        """
        from halo_core._iree import releases

        place, folder = self.place, Path(request.folder)
        is_plain = not (
            place.host or place.is_emulated or place.device.runtime or program.run_flags
        )
        # The bindings of older releases hand a float to an f32 argument wrongly.
        if not is_plain or not all(value.type for value in program.inputs):
            return None
        if not (packages := releases.bindings(self._leases, program.toolchain, "runtime")):
            return None
        request = structs.replace(request, bindings=str(packages / "iree"), device=self.device)
        (folder / "request.json").write_bytes(msgspec.json.encode(request))
        argv = [sys.executable, "-P", "-m", "halo_core._run.tracer", str(folder / "request.json")]

        def tell() -> None:
            count = (folder / LOG).read_bytes().count(b'"started"')
            self._log.say(f"judging dispatch {max(count, 1)}")

        with self._holding_device():
            return self._supervisor.run(argv, name="the traced run", meanwhile=tell)

    def threads(self, program: Program) -> int:
        """Return how many workers time a program on this machine's CPU."""
        return topology.threads(self._supervisor, self._with_tools(program), self.device)

    def time(self, program: Program, repetitions: int, calls: int) -> list[tuple[str, float]]:
        """Launch once, within `alone`. Return each repetition's benchmark, and its ms per call."""
        if self.place.is_emulated:
            raise Unavailable(f"{self.place.device.name} is emulated here, so it has no times.")
        return runtime.named_times(self._launch(program, repetitions, calls))

    def clock(self) -> float:
        """Return a time in seconds, by which a budget for launches is spent."""
        return time.monotonic()

    def now(self) -> str:
        """Return the time for a job's record."""
        return records.now()

    def describe(self) -> records.Machine:
        """Return the machine, for a job's record."""
        return machine.describe()

    def check_cpu(self, compiler: Compiler, flags: Sequence[str]) -> None:
        """Refuse a module that these flags compiled for a CPU which is not the runner's."""
        if not self.place.is_emulated and (misfit := compiler.other_cpu(flags)):
            raise Unavailable(f"the module cannot run here: {misfit}")

    def _launch(self, program: Program, repetitions: int, calls: int) -> Finished:
        argv = runtime.benchmark_command(self._with_tools(program), self.device, repetitions, calls)
        return self._supervisor.run(argv)

    def _architecture(self) -> str:
        return runtimes.here()

    def _with_tools(self, program: Program) -> Program:
        """Return the program, with the runtime tools that this device needs."""
        device = self.place.device
        architecture = runtimes.architecture_of(device) or self._architecture()
        tools = runtimes.for_device(self._leases, program.toolchain, device, architecture)
        return structs.replace(program, toolchain=tools)

    @property
    def _lock_name(self) -> str:
        return "cpu" if self.place.device.is_cpu else self.device

    def _holding_device(self) -> contextlib.AbstractContextManager[None]:
        return locks.device(self._lock_name, self._waiting)

    def _waiting(self) -> None:
        self._supervisor.check()
        self._log.say("waiting for its turn")
