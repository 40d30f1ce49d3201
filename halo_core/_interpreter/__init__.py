"""IREE's IR to numbers, with NumPy. docs/interpreter.md explains the method."""

from halo_core._interpreter import attention, control, math_, sorting, stablehlo, torch_  # noqa: F401
from halo_core._interpreter.dispatches import Dispatches
from halo_core._interpreter.elements import Array, dtype, from_bytes
from halo_core._interpreter.errors import OverBudget, Undefined, Unsupported
from halo_core._interpreter.evaluation import Visit, evaluate
from halo_core._interpreter.expected import Expected, distance

__all__ = [
    "Array",
    "Dispatches",
    "Expected",
    "OverBudget",
    "Undefined",
    "Unsupported",
    "Visit",
    "distance",
    "dtype",
    "evaluate",
    "from_bytes",
]
