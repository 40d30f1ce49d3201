"""Calling a function of some modules, from files and arrays to results with limits."""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halo_core._interpreter import (
    elements,
    limits,
    rounding,
    torch_,
)
from halo_core._interpreter.elements import Array
from halo_core._interpreter.expected import Expected
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.program import Instance, Parameters
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import IrModule, Op, Type, read
from halo_core._values.errors import UsageError
from halo_core._values.references import Reference
from halo_core._values.tensor_types import ELEMENTS

# Takes a module's number, the number of a `flow.dispatch` in it, and the operands of one call.
Visit = Callable[[int, int, list[Array]], None]


@operator("hal.tensor.import")
def import_(
    frame: Frame, op: Op, *_: Any, target_encoding: Type, name: str = "", consume: bool = False
) -> Tensor:
    value: Tensor = frame.values[op.operands[0]]
    wanted = target_encoding.shape
    pairs = zip(value.shape, wanted, strict=False)
    if len(value.shape) != len(wanted) or any(0 <= b != a for a, b in pairs):
        raise UsageError(f"an input has the shape {list(value.shape)}, not {target_encoding.text}.")
    return value.reshape(value.shape)  # No longer a buffer view.


@operator("hal.tensor.export")
def export(frame: Frame, op: Op, *_: Any, source_encoding: Type, name: str = "") -> Tensor:
    value: Tensor = frame.values[op.operands[0]]
    return _buffer_view(value, source_encoding.element)


def _buffer_view(value: Tensor, element: str) -> Tensor:
    view = copy.copy(value)
    view.element = element
    return view


def read_parameters(files: Iterable[tuple[str, Path]]) -> Parameters:
    """Map the weights in some files, each given with its scope."""
    from iree.runtime import ParameterIndex, _binding

    _binding.disable_leak_checker()  # It reports its own statics at exit.
    found: dict[tuple[str, str], Any] = {}
    for scope, path in files:
        index = ParameterIndex()
        index.load(str(path))
        content = np.memmap(path, mode="r")
        for key, entry in index.items():
            if entry.is_splat:
                found[scope, key] = entry.splat_pattern * (entry.length // len(entry.splat_pattern))
            else:
                found[scope, key] = content[entry.file_storage[1] :][: entry.length]
    return found


def _argument(array: Array, type: Type) -> Tensor:
    if type.kind == "scalar":  # A bare number takes its type from the function.
        return Tensor(array.astype(elements.dtype(type.element)))
    signless = array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array
    # A function may return its argument as it is, and then nothing else tells its type.
    known = (name for name, element in ELEMENTS.items() if element.numpy == array.dtype.name)
    return _buffer_view(Tensor(signless), next(known, array.dtype.name))


def _visit(visit: Visit, module: int, instance: Instance, site: Op, operands: list[Tensor]) -> None:
    pairs = zip(operands, site.operand_types, strict=True)
    arrays = [value.data.astype(elements.dtype(type.element)) for value, type in pairs]
    state = vars(monitor).copy()  # The visitor may evaluate other programs.
    visit(module, instance.sites.index(site), arrays)
    vars(monitor).update(state)


def evaluate(
    modules: Sequence[Path | IrModule],
    function: str,
    inputs: Sequence[Array],
    parameters: Iterable[tuple[str, Path]] = (),
    poll: Callable[[], None] = lambda: None,
    visit: Visit | None = None,
    budget: float = math.inf,
    references: Sequence[Reference] = (),
) -> list[Expected]:
    """Return what a function of the last module should give.

    Each module is IR in generic form, from its source to the `flow` phase. `poll` is called
    between operations, and may raise to end the evaluation. `visit` sees each dispatch.
    `budget` is the most work to do, in elementwise operations. `references` compute the
    operations of the torch dialect.
    """
    weights, loaded = read_parameters(parameters), dict[str, Instance]()
    rounding.noise.restart()
    monitor.restart(poll, budget)
    with np.errstate(all="ignore"):
        for number, module in enumerate(modules):
            ir = module if isinstance(module, IrModule) else read(module)
            instance = Instance(ir, weights, dict(loaded))
            instance.references = references
            if visit:
                instance.on_dispatch = functools.partial(_visit, visit, number, instance)
            instance.initialize()
            loaded[instance.name] = instance
        arguments, types = instance.function(function).attributes["function_type"]
        if len(inputs) != len(arguments):
            raise UsageError(f"{function} takes {len(arguments)} input(s), and has {len(inputs)}.")
        results = instance.call(function, [*map(_argument, inputs, arguments)])
        return [
            limits.expected(value, value.element or torch_.element(type), rounding.tightened)
            for value, type in zip(results, types, strict=True)
        ]
