"""The torch dialect's constants and lists. A plugin's reference computes its other operations."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from halo_core._interpreter import constants, elements
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.frame import Frame, operator
from halo_core._interpreter.tensor import Tensor
from halo_core._ir import Elements, Op, Type
from halo_core._values.errors import HaloError
from halo_core._values.references import Operation

_TENSOR = re.compile(r"!torch\.v?tensor<.*,(complex<\w+>|\w+)>")
_SCALARS = {"!torch.int": "i64", "!torch.float": "f64", "!torch.bool": "i1"}


def element(type: Type) -> str:
    """Return the element type of a builtin type, or of one of torch's."""
    found = _TENSOR.fullmatch(type.text)
    name = Type.parse(found[1]).element if found else _SCALARS.get(type.text, type.element)
    return name.removeprefix("s")


def _outside(value: Any, type: Type) -> Any:
    """Return a value as a plugin takes it."""
    if not isinstance(value, Tensor):
        return value
    name = element(type)
    array = value.data.astype(elements.dtype(name), copy=False)
    array = array.view(f"u{array.itemsize}") if name.startswith("u") else array
    return array.item() if type.text in _SCALARS else array


def _inside(value: Any) -> Any:
    if not isinstance(value, np.ndarray | np.generic | int | float):
        return value
    array = np.asarray(value)
    return Tensor(array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array)


def _attribute(frame: Frame, value: Any) -> Any:
    if isinstance(value, Elements):
        array = _outside(frame.module.constant(value, value.type.element), value.type)
        return array if value.type.is_tensor else array.item()
    return [_attribute(frame, item) for item in value] if type(value) is tuple else value


@operator(*(f"torch.constant.{kind}" for kind in ("int", "float", "bool", "str", "device", "none")))
def constant(frame: Frame, op: Op, *, value: Any = None) -> list[Any]:
    return [_inside(constants.array(value) if isinstance(value, Elements) else value)]


@operator("torch.vtensor.literal")
def literal(frame: Frame, op: Op, *, value: Elements) -> Tensor:
    return frame.module.constant(value, value.type.element)


@operator("torch.prim.ListConstruct")
def list_(frame: Frame, op: Op, *items: Any) -> list[Any]:
    return [[*map(_outside, items, op.operand_types)]]


@operator("torch.prim.ListUnpack")
def unpack(frame: Frame, op: Op, items: Sequence[Any]) -> list[Any]:
    return [*map(_inside, items)]


@operator(*(f"torch_c.{way}_{type}" for way in ("to", "from") for type in ("i1", "i64", "f64")))
@operator("torch_c.to_builtin_tensor", "torch_c.from_builtin_tensor", "torch.derefine")
@operator("torch.tensor_static_info_cast", "builtin.unrealized_conversion_cast")
def same(frame: Frame, op: Op, *values: Any) -> list[Any]:
    return list(values)


@operator("torch.symbolic_int", "torch.bind_symbolic_shape")
def shape_hint(
    frame: Frame,
    op: Op,
    *_: Any,
    symbol_name: str = "",
    min_val: int = 0,
    max_val: int = 0,
    shape_expressions: Any = None,
) -> list[Any]:
    return [None] * len(op.results)


@operator("torch.*")
def by_reference(frame: Frame, op: Op, *_: Any) -> list[Any]:
    name, module = op.attributes["name"] if op.name == "torch.operator" else op.name, frame.module
    offers = (pair for reference in module.references for pair in reference.operations.items())
    compute = next((function for start, function in offers if name.startswith(start)), None)
    if not compute or op.blocks:
        raise Unsupported(f"no installed reference computes {name}.")
    given = {**module.function_attributes, **op.attributes}
    attributes = {key: _attribute(frame, value) for key, value in given.items() if "." in key}
    operands = [*map(_outside, frame.operands(op), op.operand_types)]
    try:
        results = compute(Operation(name, operands, attributes, len(op.results)))
    except HaloError as error:
        raise Unsupported(f"{name} cannot be computed: {error}") from None
    return [*map(_inside, results)]
