"""A loaded module: its functions, globals and parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import constants, elements
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Elements, IrModule, Op, Parameter, Value
from halo_core._values.errors import UsageError, nearest
from halo_core._values.references import Reference

# Each parameter's bytes, by its scope and key.
Parameters = Mapping[tuple[str, str], Any]


class Instance:
    """One module with its globals. `imports` are the modules that it may call, by name."""

    def __init__(
        self, module: IrModule, parameters: Parameters, imports: Mapping[str, "Instance"]
    ) -> None:
        self.name = module.op.symbol or "module"
        self.globals: dict[str, Any] = {}
        self.last_uses: dict[Op, list[Value]] = {}
        self._module, self._symbols = module, module.op.symbols
        self._parameters, self._imports = parameters, imports
        self.sites = [op for op in module.op.walk() if op.name == "flow.dispatch"]
        self.references: Sequence[Reference] = ()  # They compute the operations of other formats.
        self.function_attributes: Mapping[str, Any] = {}  # Of the one that was called last.
        # Is told of each dispatch's site and operands, before it runs.
        self.on_dispatch: Callable[[Op, list[Tensor]], None] = lambda site, operands: None

    @property
    def resources(self) -> Mapping[str, str]:
        return self._module.resources

    def initialize(self) -> None:
        for op in self._module.op.body.ops:
            if op.name == "util.initializer":
                Frame(self).run(op.regions[0])

    def constant(self, value: Any, element: str) -> Tensor:
        if isinstance(value, Parameter):
            if (value.scope, value.key) not in self._parameters:
                raise UsageError(f"no file gives the weight {value.key} of scope {value.scope!r}.")
            raw = self._parameters[value.scope, value.key]
            return Tensor(elements.from_bytes(raw, value.type.shape, element))
        if isinstance(value, int):
            number = np.array(value % 2**64, np.uint64).view(np.int64)
            return Tensor(elements.wrapped(number, elements.bits(element)))
        if not isinstance(value, Elements):
            raise Unsupported(f"the interpreter does not know the constant {value.text[:80]}.")
        return Tensor(constants.array(value, self._module.resources))

    def load(self, name: str) -> Any:
        if name in self.globals:
            return self.globals[name]
        attributes = self._symbols[name].attributes
        type = attributes["type"]
        if "initial_value" in attributes:
            return self.constant(attributes["initial_value"], type.element)
        return Tensor(np.zeros(type.shape, elements.dtype(type.element)))

    def find(self, entry_point: Sequence[str]) -> Op:
        """Return the function that a dispatch names."""
        executable = self._symbols[entry_point[0]]
        if executable.name != "flow.executable":
            raise Unsupported(f"the interpreter does not know the operation {executable.name}.")
        inner = next(op for op in executable.body.ops if op.name == "builtin.module")
        export = executable.symbols[entry_point[-1]]
        return inner.symbols[export.attributes["function_ref"][0]]

    def function(self, name: str) -> Op:
        if name not in self._symbols:
            raise UsageError(f"the module has no function {name}.{nearest(name, self._symbols)}")
        return self._symbols[name]

    def call(self, name: str, arguments: Sequence[Any]) -> list[Any]:
        if body := self.function(name).regions[0]:
            self.function_attributes = self.function(name).attributes
            return Frame(self).run(body, arguments)
        module, _, function = name.partition(".")
        if module not in self._imports:
            raise Unsupported(f"the interpreter has no body for the imported function {name}.")
        return self._imports[module].call(function, arguments)
