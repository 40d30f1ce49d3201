"""Calling a host program of any stage, whose dispatches are each at a stage of their own."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import attrs
import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.simulator import BufferView, SimulatedCard
from halo_core._interpreter.simulator.host import HostModule
from halo_core._interpreter.simulator.kernel import Kernel
from halo_core._interpreter.simulator.threads import BufferRange, Launch
from halo_core._interpreter.stages.memory import Bound
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Elements, IrModule, Op, Symbol, Type, Value
from halo_core._ir.editing import make, rewritten
from halo_core._ir.tree import SEGMENTS

# Returns a dispatch's function, or a constant global beside it, by its name.
Lookup = Callable[[str], Op | None]

_THREADED = ("gpu.thread_id", "gpu.lane_id", "gpu.subgroup_id")


class Outcome(NamedTuple):
    results: list[Array]
    overwrites: bool  # Whether the call changed an input.
    hazard: str | None  # Such as unwritten memory in a result.


class _Call(NamedTuple):
    """One workgroup's call of a dispatch."""

    launch: Launch
    bindings: Sequence[Bound]
    workgroup: Sequence[int]
    find: Lookup

    def constant(self, name: str) -> Elements | None:
        value = (op := self.find(name)) and op.attributes.get("initial_value")
        return value if isinstance(value, Elements) else None


def call_of(frame: Frame) -> _Call:
    assert isinstance(frame.module, StagedModule)
    return frame.module.running


def _on_tensors(op: Op) -> list[Op] | None:
    """Return a structured operation on buffers as one on tensors, between loads and stores."""
    buffers = [value for value in op.operands if value.type.kind == "memref"]
    if not buffers or op.results or not op.name.startswith(("linalg.", "iree_linalg_ext.")):
        return None
    written = op.segments[1] if SEGMENTS in op.attributes else buffers[-1:]
    loads = {
        value: make(
            "bufferization.to_tensor", [value], Type.tensor(value.type.shape, value.type.element)
        )
        for value in buffers
    }
    operands = [loads[value].results[0] if value in loads else value for value in op.operands]
    results = [Value(loads[value].types[0]) for value in written]
    stores = (
        make("iree_codegen.store_to_buffer", pair) for pair in zip(results, written, strict=True)
    )
    return [*loads.values(), attrs.evolve(op, operands=operands, results=results), *stores]


class StagedModule(HostModule):
    running: _Call

    def __init__(
        self, machine: SimulatedCard, ir: IrModule, find: Lookup, *, copies_on_write: bool
    ) -> None:
        super().__init__(machine, ir)
        self._find, self._copies_on_write = find, copies_on_write
        self._prepared = functools.cache(lambda function: rewritten(function, _on_tensors))

    @functools.cached_property
    def _sole_use(self) -> set[Value]:
        """The results that one operation alone reads."""
        ops = [*self.ir.op.walk()]
        users = collections.Counter(value for op in ops for value in {*op.operands})
        return {value for op in ops for value in op.results if users[value] == 1}

    def will_be_copied(self, operand: Value) -> bool:
        """Tell whether `iree-stream-materialize-copy-on-write` is yet to protect a tied operand."""
        is_shared = operand not in self._sole_use or "constant" in operand.type.text
        return self._copies_on_write and is_shared

    def dispatch(
        self,
        entry_point: Symbol,
        workload: Sequence[Tensor],
        pushed: Sequence[Tensor],
        bindings: Sequence[BufferRange],
    ) -> None:
        executable = self.ir.op.symbols[entry_point[0]]
        if executable.name != "stream.executable":
            return super().dispatch(entry_point, workload, pushed, bindings)
        name = executable.symbols[entry_point[-1]].attributes["function_ref"][0]
        function = next(
            op for op in executable.walk() if op.name == "func.func" and op.symbol == name
        )
        bound, scalars = iter(_bound(bindings)), iter(pushed)
        kinds = (value.type.kind for value in function.body.arguments)
        Frame(self).run(
            function.regions[0], [next(scalars if k == "scalar" else bound) for k in kinds]
        )
        return None

    def launch(self, launch: Launch, executable: str, function: str) -> None:
        if not (found := self._find(function) or self._find(launch.name)):
            raise Unsupported(f"there is no IR of {launch.name} at this stage.")
        names = {op.name for op in found.walk()}
        if not names.isdisjoint(_THREADED):
            return self.machine.on_launch(self.number, launch, lambda: Kernel(found, {}))
        # Until it is distributed, one call does the work of all the workgroups.
        grid = launch.grid if "hal.interface.workgroup.id" in names else (1, 1, 1)
        for workgroup in itertools.product(*map(range, grid)):
            self.running = _Call(launch, _bound(launch.bindings), workgroup, self._find)
            Frame(self).run(self._prepared(found).regions[0])
        return None


def _bound(bindings: Sequence[BufferRange]) -> list[Bound]:
    views: list[Any] = []
    return [Bound(binding.resource, views) for binding in bindings]


def evaluate(
    modules: Sequence[IrModule],
    function: str,
    arguments: Sequence[BufferView | Tensor],
    parameters: Iterable[tuple[str, Path]],
    poll: Callable[[], None],
    find: Lookup = lambda name: None,
    *,
    copies_on_write: bool = False,
) -> Outcome:
    """Call a function of the last module. `find` has the dispatches of `hal` executables."""
    machine = SimulatedCard(parameters)
    before = {
        n: view.to_bytes() for n, view in enumerate(arguments) if isinstance(view, BufferView)
    }
    monitor.restart(poll)
    monitor.is_concrete = True
    try:
        with np.errstate(all="ignore"):
            for ir in modules:
                machine.modules.append(
                    StagedModule(machine, ir, find, copies_on_write=copies_on_write)
                )
                machine.modules[-1].initialize()
            views = machine.call(function, arguments)
    except (TypeError, AttributeError, KeyError) as error:  # These operations differ by release.
        raise Unsupported(
            f"the interpreter does not know this form of {monitor.operation}."
        ) from error
    after = {n: view.to_bytes() for n, view in enumerate(arguments) if isinstance(view, BufferView)}
    return Outcome(
        [elements.from_bytes(view.to_bytes(), view.shape, view.element) for view in views],
        before != after,
        next((hazard.text for hazard in machine.log.hazards.values()), None),
    )
