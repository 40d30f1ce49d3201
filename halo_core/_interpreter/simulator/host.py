"""A simulated card: the modules that are loaded on it, and the launches that they make."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from halo_core import _ir
from halo_core._interpreter import constants, elements
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.evaluation import read_parameters
from halo_core._interpreter.frame import Frame
from halo_core._interpreter.program import Instance
from halo_core._interpreter.simulator.kernel import Kernel
from halo_core._interpreter.simulator.memory import UNKNOWN, UNWRITTEN, Buffer, Resource
from halo_core._interpreter.simulator.threads import BufferRange, Launch, Log
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import IrModule, Op, Symbol
from halo_core._iree import kernels
from halo_core._values.simulations import Hazard


class BufferView(NamedTuple):
    resource: Resource
    shape: tuple[int, ...]
    element: str
    length: int  # In bytes.

    @classmethod
    def of(cls, content: Any, shape: tuple[int, ...], element: str) -> "BufferView":
        return cls(Resource(Buffer(len(content), content=content)), shape, element, len(content))

    def to_bytes(self) -> bytes:
        return self.resource.buffer.data[self.resource.span(0, self.length)].tobytes()


class HostModule(Instance):
    """A host program, with its executables."""

    def __init__(self, machine: "SimulatedCard", ir: IrModule, folder: Path | None = None) -> None:
        """`folder` has the kernels."""
        self.ir = ir
        super().__init__(self.ir, machine.parameters, {one.name: one for one in machine.modules})
        self.machine, self.number = machine, len(machine.modules)
        self._dumps = kernels.dumps(folder) if folder else {}
        self.kernel = functools.cache(self._kernel)

    def _kernel(self, executable: str, name: str) -> Kernel:
        for dump in (_ir.read(path) for path in self._dumps.get(executable, ())):
            if function := dump.op.symbols.get(name):
                return Kernel(function, dict(self._globals(dump)))
        raise Unsupported(f"the simulator has no MLIR of {name}: it reads AMD and NVIDIA kernels.")

    def _globals(self, dump: IrModule) -> Iterable[tuple[str, Buffer]]:
        for op in (op for op in dump.op.body.ops if op.name == "memref.global"):
            if isinstance(value := op.attributes.get("initial_value"), _ir.Elements):
                content = constants.array(value, self.ir.resources).tobytes()
                yield op.symbol, Buffer(len(content), content=content)

    def _export(self, entry_point: Symbol, workload: Sequence[Any]) -> Op:
        """Return the export whose condition holds, of the one named and those it falls back to."""
        executable, variant, name = entry_point
        exports = self.ir.op.symbols[executable].symbols[variant].symbols
        while any((export := exports[name]).regions[1:]):
            if int(Frame(self).run(export.regions[1], [None, *workload])[0]):
                break
            name = export.attributes["condition_fallback"][0]
        return export

    def dispatch(
        self,
        entry_point: Symbol,
        workload: Sequence[Tensor],
        pushed: Sequence[Tensor],
        bindings: Sequence[BufferRange],
    ) -> None:
        export = self._export(entry_point, workload)
        count = export.regions[0]
        grid = Frame(self).run(count, [None, *workload][: len(count[0].arguments)])
        launch = Launch(
            name=entry_point[-1],
            grid=[int(size) for size in grid],
            workgroup=export.attributes.get("workgroup_size", (1, 1, 1)),
            wave=export.attributes.get("subgroup_size", 1),
            bindings=bindings,
            constants=[value.data for value in pushed],
            log=self.machine.log,
        )
        if launch.workgroups:
            self.launch(launch, entry_point[0], export.symbol)

    def launch(self, launch: Launch, executable: str, function: str) -> None:
        kernel = functools.partial(self.kernel, executable, function)
        self.machine.on_launch(self.number, launch, kernel)


class SimulatedCard:
    """Runs modules. A subclass may take the launches and the traces."""

    is_dry = False  # Whether the host program leaves the buffers alone, and reads zeros from them.
    most_bytes = math.inf  # Of one allocation.

    def __init__(self, parameters: Iterable[tuple[str, Path]]) -> None:
        self.parameters, self.log = read_parameters(parameters), Log()
        self.modules: list[HostModule] = []

    def load(self, path: Path) -> None:
        """Add a module that `kernels.command` wrote, after those that it imports."""
        self.modules.append(HostModule(self, _ir.read(path, emptied=kernels.LOWERED), path.parent))
        self.modules[-1].initialize()

    def call(self, function: str, arguments: Sequence[Any]) -> list[BufferView]:
        """Return the results of a function of the last module. The counts are then the call's."""
        self.log.counts.clear()
        taken, given = self.modules[-1].function(function).attributes["function_type"]
        fences = [Tensor(0)] * (len(taken) - len(arguments))
        results = self.modules[-1].call(function, [*arguments, *fences])
        views = [_as_view(value, type.element) for value, type in zip(results, given, strict=True)]
        for number, view in enumerate(views):
            self.require_defined(view, f"output {number}")
        return views

    def require_defined(self, view: BufferView, place: str) -> None:
        if self.is_dry or (taints := view.resource.buffer.taints) is None:
            return
        if (own := taints[view.resource.span(0, view.length)]).any():
            first = int((own > 0).argmax())
            index = np.unravel_index(first * math.prod(view.shape) // view.length, view.shape)
            where = f"{place} at {[*map(int, index)]}" if view.shape else place
            self.log.report(self.log.origins.reaching(int(own[first]), where))

    def on_launch(self, module: int, launch: Launch, kernel: Callable[[], Kernel]) -> None:
        kernel().run(launch)
        for (binding, _), (span, watcher) in launch.outputs.items():
            taints, writers = launch.bindings[binding].resource.buffer.taints, watcher.writers
            if taints is not None and writers is not None and not writers.all():
                self._note_gaps(launch.name, taints[span].reshape(len(writers), -1), writers == 0)

    def _note_gaps(self, name: str, taints: elements.Array, left: elements.Array) -> None:
        """Blame a dispatch for what it left unwritten in its result, unless another did so too."""
        origins, own = self.log.origins, taints[left]
        if not own.any():
            return
        gap = Hazard(name, "an element of its result that none of its threads writes")
        origins.gaps[taint := origins.taint(name, lambda: gap)] = True
        own[origins.gaps[own] & (own != taint)] = UNKNOWN
        taints[left] = np.where(own == UNWRITTEN, taint, own)

    def on_trace(self, key: str, views: Sequence[BufferView]) -> None:
        """Take the tensors of a `stream.tensor.trace`."""


def _as_view(value: Any, element: str) -> BufferView:
    if isinstance(value, BufferView):
        return value
    if not element:
        raise Unsupported("the simulator's results must be tensors or scalars.")
    element = "i64" if element == "index" else element
    return BufferView.of(elements.to_bytes(value.data, element), (), element)
