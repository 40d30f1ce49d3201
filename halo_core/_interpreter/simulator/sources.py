"""What a launch should give, from its dispatch's IR as that enters code generation."""

from collections.abc import Callable
from typing import NamedTuple

from halo_core._interpreter.control import Binding
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame
from halo_core._interpreter.program import Instance
from halo_core._interpreter.simulator.threads import Launch
from halo_core._interpreter.tensor import Tensor, undefined
from halo_core._ir import IrModule, Type

# Returns an operand's elements, given its shape and its element type.
Make = Callable[[tuple[int, ...], str], Array]


class BoundTensor(NamedTuple):
    element: str
    given: Array | None  # None if it is only written.
    before: Tensor
    binding: Binding  # It holds the tensor as the dispatch leaves it.


class _Slot(NamedTuple):
    number: int
    make: Make
    operands: dict[tuple[int, int], BoundTensor]

    def view(self, type: Type, offset: int, shape: tuple[int, ...]) -> Binding:
        if "#iree_encoding" in type.text:
            raise Unsupported("its operands are data-tiled, in layouts that only its kernel knows.")
        if (key := (self.number, offset)) not in self.operands:
            given = None if "<writeonly:" in type.text else self.make(shape, type.element)
            before = undefined(shape, type.element) if given is None else Tensor(given)
            self.operands[key] = BoundTensor(type.element, given, before, Binding(before))
        return self.operands[key].binding


class Sources:
    """The dispatches of one module at the `stream` phase."""

    def __init__(self, module: IrModule) -> None:
        self._instance = Instance(module, {}, {})
        executables = (op for op in module.op.body.ops if op.name == "stream.executable")
        inside = (op for executable in executables for op in executable.walk())
        self._functions = {op.symbol: op for op in inside if op.name == "func.func"}

    def operands(self, launch: Launch, make: Make) -> dict[tuple[int, int], BoundTensor]:
        """Interpret a launch. Return its tensors, by their bindings and their offsets in bytes."""
        operands: dict[tuple[int, int], BoundTensor] = {}
        slots = (_Slot(number, make, operands) for number in range(len(launch.bindings)))
        body = self._functions[launch.name].regions[0]
        Frame(self._instance).run(body, [*slots, *map(Tensor, launch.constants)])
        return operands
