"""`--on simulator`: its places, and the runner that hands programs to the simulator's process."""

import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import attrs
from msgspec import Struct, structs

from halo_core._cache.leases import Leases
from halo_core._iree import backends, runtime
from halo_core._plan import hardware
from halo_core._run.runner import Runner
from halo_core._run.session import Session
from halo_core._system.process import Finished
from halo_core._values.devices import Card, Device, Place, chip_of
from halo_core._values.errors import HaloError, Hang, Unavailable, UsageError
from halo_core._values.programs import Program
from halo_core._values.simulations import SIMULATED, SIMULATOR, Simulated
from halo_core._values.traces import TraceRequest

PROGRESS, REPLY = "progress.txt", "reply.pickle"


class Request(Struct, frozen=True):
    program: Program
    folder: Path
    trace: TraceRequest | None = None
    streams: Sequence[Path] = ()  # With each module's IR at that phase, only a sample is run.


@attrs.frozen
class Simulator:
    """A host that has one card of whichever chip is asked for."""

    _session: Session

    def place(self, choice: hardware.Choice) -> Place:
        session = self._session
        name = choice.parts(session.registry.devices)[0]  # Any card's number means the one.
        is_driver = (
            name in hardware.choices(session.registry.devices) and backends.of(name).usual_chip
        )

        def cards(device: Device) -> list[Card]:
            return [_card(backends.of(device.driver).usual_chip)] if is_driver else []

        untied = hardware.Choice(name, runs=False)
        device = hardware.resolve(untied, session.registry.devices, cards, session.accepts).device
        if not backends.of(device.driver).usual_chip or not (chip := chip_of(device)):
            raise UsageError(
                f"the simulator runs kernels for AMD and NVIDIA chips, and not for {device.name}. "
                "Give --device hip or --device cuda."
            )
        device = attrs.evolve(device, tags=device.tags - {device.sku} | {SIMULATED})
        return attrs.evolve(hardware.placed(device, _card(chip), None), host=_Host())


def _card(chip: str) -> Card:
    return Card(SIMULATOR, f"simulated {chip}", f"{chip}-{SIMULATED}", chip, is_emulated=True)


@attrs.frozen
class _Host:
    def runner(self, place: Place, leases: Leases) -> "SimulatorRunner":
        return SimulatorRunner(place, leases)

    def load(self) -> tuple[float, float, float]:
        return 0, 0, 0


class SimulatorRunner(Runner):
    """Its programs' modules are the MLIR that `Compiler.loadable` gives for it."""

    def run(self, program: Program, folder: Path, *, measure_memory: bool = False) -> runtime.Ran:
        """A call that is too large gives no results, and is left to `sample`."""
        done, ran = self._ask(Request(program, folder))
        return structs.replace(ran, seconds=done.seconds)

    def sample(self, program: Program, streams: Sequence[Path]) -> Simulated:
        """Check each distinct kernel on random operands, in a few of its workgroups."""
        done, ran = self._ask(Request(program, self._leases.scratch(), streams=streams))
        self._log.step("sample", done.seconds)
        assert ran.simulated
        return ran.simulated

    def trace_live(self, program: Program, request: TraceRequest) -> Finished:
        done, ran = self._ask(Request(program, Path(request.folder), request))
        if ran.simulated and not ran.simulated.is_whole:
            raise Unavailable("the traced program is too large to simulate.")
        return done

    def _ask(self, request: Request) -> tuple[Finished, runtime.Ran]:
        (path := request.folder / "request.pickle").write_bytes(pickle.dumps(request))
        (progress := request.folder / PROGRESS).write_text("simulating")
        argv = [sys.executable, "-P", "-m", "halo_core._run.simulator_process", str(path)]
        try:
            done = self._supervisor.run(
                argv, name="the simulator", meanwhile=lambda: self._log.say(progress.read_text())
            )
        except Hang as error:  # That says nothing of how long a card would take.
            raise Unavailable(str(error)) from None
        if done.status:
            raise Unavailable(f"the simulator {done.ending}.\n{done.stderr}")
        reply: runtime.Ran | HaloError = pickle.loads((request.folder / REPLY).read_bytes())
        if isinstance(reply, HaloError):
            raise reply
        return done, reply
