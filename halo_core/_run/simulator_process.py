"""The child process in which the simulator runs, so that jobs use a core each and can be ended."""

import math
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halo_core._interpreter import OverBudget, Undefined, Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator import BufferView, SimulatedCard
from halo_core._iree import tracing
from halo_core._iree.runtime import Ran, Written
from halo_core._judge import interpreting
from halo_core._judge.dispatches import DispatchJudge
from halo_core._judge.kernel_samples import SampledCard
from halo_core._run.simulation import PROGRESS, REPLY, Request
from halo_core._system.files import replace
from halo_core._values.errors import HaloError, Unavailable
from halo_core._values.programs import Program
from halo_core._values.simulations import COUNTS, Simulated
from halo_core._values.tensor_types import TensorType

# Past either, a call is too large to run whole: its weights and inputs or one allocation, and its
# work, in operations times threads. That is about two minutes.
_MOST_BYTES, _MOST_WORK = 256 << 20, 2.5e10


class _TracedCard(SimulatedCard):
    def __init__(self, parameters: Sequence[tuple[str, Path]], judge: DispatchJudge) -> None:
        super().__init__(parameters)
        self._judge = judge

    def on_trace(self, key: str, views: Sequence[BufferView]) -> None:
        if ours := tracing.TraceKey.parse(key):
            state = vars(monitor).copy()  # The judge's interpreter restarts it.
            self._judge.take(ours, [(view.to_bytes(), view.shape) for view in views])
            vars(monitor).update(state)


def _call(machine: SimulatedCard, program: Program, arguments: Sequence[Any]) -> list[BufferView]:
    for module in program.modules:
        machine.load(module.path)
    return machine.call(program.function or "", arguments)


def _answer(request: Request) -> Ran:
    program, folder, trace = request.program, request.folder, request.trace
    parameters = [(scope, file.path) for scope, file in program.parameters]
    arguments = [*map(interpreting.on_buffer, program.inputs)]
    if request.streams:
        _call(sampled := SampledCard(parameters), program, arguments)
        found = sampled.judge(
            request.streams, lambda text: replace(folder / PROGRESS, text.encode())
        )
        return Ran((), 0, (), {}, simulated=found)
    too_large = Ran((), 0, (), {}, simulated=Simulated(is_whole=False))
    views = {n: view for n, view in enumerate(arguments) if isinstance(view, BufferView)}
    sizes = [*(path.stat().st_size for _, path in parameters), *(v.length for v in views.values())]
    if sum(sizes) > _MOST_BYTES:
        return too_large
    machine = _TracedCard(parameters, DispatchJudge(trace)) if trace else SimulatedCard(parameters)
    machine.most_bytes = math.inf if trace else _MOST_BYTES
    monitor.restart(budget=math.inf if trace else _MOST_WORK)
    try:
        results = _call(machine, program, arguments)
    except OverBudget:
        return too_large

    def saved(view: BufferView, name: str) -> Path:
        (folder / name).write_bytes(view.to_bytes())
        return folder / name

    written = [
        Written(
            saved(view, f"{n}.trace" if trace else f"{n}.bin"), TensorType(view.shape, view.element)
        )
        for n, view in enumerate(results)
    ]
    echoed = {
        n: saved(v, f"{n}.input") for n, v in views.items() if not program.inputs[n].is_storage
    }
    counts = {name: machine.log.counts[name] for name in COUNTS}
    return Ran((), 0, written, echoed, simulated=Simulated(counts, [*machine.log.hazards.values()]))


def main() -> None:
    request = pickle.loads(Path(sys.argv[1]).read_bytes())
    reply: Ran | HaloError
    try:
        with np.errstate(all="ignore"):
            reply = _answer(request)
    except (Unsupported, Undefined) as error:
        reply = Unavailable(str(error).replace("the interpreter", "the simulator"))
    except HaloError as error:
        reply = error
    (request.folder / REPLY).write_bytes(pickle.dumps(reply))


if __name__ == "__main__":
    main()
