"""StableHLO's operations that run regions or pass values on: control flow, tuples, map and sort."""

from typing import Any

from halo_core._interpreter import sorting
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.linalg_ext import applied_region
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Op, Symbol


@operator("stablehlo.return", "stablehlo.optimization_barrier")
def forward(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values)


@operator("stablehlo.tuple")
def tuple_(frame: Frame, op: Op, *values: Any) -> tuple[Any, ...]:
    return values


@operator("stablehlo.get_tuple_element")
def tuple_element(frame: Frame, op: Op, values: tuple[Any, ...], *, index: int) -> list[Any]:
    return [values[index]]


@operator("stablehlo.if")
def if_(frame: Frame, op: Op, condition: Tensor) -> list[Any]:
    return frame.run(op.regions[0 if int(condition) else 1])


@operator("stablehlo.case")
def case(frame: Frame, op: Op, index: Tensor) -> list[Any]:
    return frame.run(op.regions[int(index) if 0 <= int(index) < len(op.regions) else -1])


@operator("stablehlo.while")
def while_(frame: Frame, op: Op, *carried: Any) -> list[Any]:
    state = list(carried)
    while int(frame.run(op.regions[0], state)[0]):
        state = frame.run(op.regions[1], state)
    return state


@operator("stablehlo.composite")
def composite(
    frame: Frame,
    op: Op,
    *operands: Any,
    decomposition: Symbol,
    name: str,
    composite_attributes: Any = None,
    version: int = 0,
) -> list[Any]:
    return frame.module.call(decomposition[0], operands)


@operator("stablehlo.map")
def map_(frame: Frame, op: Op, *operands: Tensor, dimensions: Any) -> Tensor:
    return applied_region(frame, op, *operands)


@operator("stablehlo.sort")
def sort(
    frame: Frame, op: Op, *operands: Tensor, dimension: int = -1, is_stable: bool = False
) -> list[Tensor]:
    return sorting.sort(frame, op, operands, (), dimension=dimension, is_stable=is_stable)
