"""Evaluating one call of a dispatch by itself, on the operands that it really had."""

from collections.abc import Sequence

import numpy as np

from halo_core._interpreter import limits, rounding
from halo_core._interpreter.elements import Array
from halo_core._interpreter.expected import Expected
from halo_core._interpreter.frame import Frame
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.program import Instance
from halo_core._interpreter.tensor import Tensor, undefined
from halo_core._ir import IrModule, Op

_UNINITIALIZED = ("flow.tensor.empty", "flow.tensor.alloca")


class Dispatches:
    """The dispatches of one module at the `flow` phase."""

    def __init__(self, module: IrModule) -> None:
        self._instance = Instance(module, {}, {})
        self.sites = self._instance.sites
        self._uninitialized = {
            op.results[0] for op in module.op.walk() if op.name in _UNINITIALIZED
        }

    def expected(self, site: Op, operands: Sequence[Array]) -> list[Expected]:
        """Return what a call should give."""
        values = {
            # Each reader of such a tensor may get other memory, so its trace says nothing.
            value: undefined(array.shape, type.element)
            if value in self._uninitialized
            else Tensor(array)
            for value, type, array in zip(site.operands, site.operand_types, operands, strict=True)
        }
        rounding.noise.restart()
        monitor.restart()
        with np.errstate(all="ignore"):
            Frame(self._instance, values).execute(site)
            return [limits.expected(values[each], each.type.element) for each in site.results]
