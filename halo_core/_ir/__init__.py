"""The only place that reads, edits and prints MLIR.

The tree is read from the generic form, which every release prints and parses alike, so it needs no
dialect and no bindings. Treat it as immutable: an edit makes new operations.
"""

from halo_core._ir.affine import AffineMap, Binary, Dim, Expr
from halo_core._ir.attributes import Elements, Opaque, Parameter, Symbol
from halo_core._ir.parser import parse, read
from halo_core._ir.printer import renumbered, to_text
from halo_core._ir.tree import Block, IrModule, Op, Region, Value
from halo_core._ir.types import DYNAMIC, FunctionType, Type

__all__ = [
    "DYNAMIC",
    "AffineMap",
    "Binary",
    "Block",
    "Dim",
    "Elements",
    "Expr",
    "FunctionType",
    "IrModule",
    "Op",
    "Opaque",
    "Parameter",
    "Region",
    "Symbol",
    "Type",
    "Value",
    "parse",
    "read",
    "renumbered",
    "to_text",
]
