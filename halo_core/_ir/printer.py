"""Writing the generic form."""

import itertools
import re
from collections.abc import Iterator, Sequence

from halo_core._ir import syntax
from halo_core._ir.tree import IrModule, Op, Region, Value
from halo_core._ir.types import FunctionType


def to_text(module: IrModule) -> str:
    return "".join([*Printer().op(module.op, ""), module.trailer])


def renumbered(text: str) -> str:
    """Return IR with its values numbered in order, so that equal IR is equal text."""
    names: dict[str, str] = {}
    return re.sub(r"%\w+", lambda found: names.setdefault(found[0], f"%{len(names)}"), text)


class Printer:
    """Names each value when it first meets it."""

    def __init__(self, *, locations: bool = True) -> None:
        self._locations = locations
        self._names: dict[Value, str] = {}
        self._numbers = itertools.count()

    def name(self, value: Value) -> str:
        if value not in self._names:
            self._names[value] = f"%{next(self._numbers)}"
        return self._names[value]

    def listed(self, values: Sequence[Value]) -> str:
        return ", ".join(map(self.name, values))

    def typed(self, values: Sequence[Value]) -> str:
        return ", ".join(f"{self.name(value)}: {value.type}" for value in values)

    def op(self, op: Op, indent: str) -> Iterator[str]:
        """Yield the pieces of an operation's lines."""
        assigned = f"{self.listed(op.results)} = " if op.results else ""
        yield f'{indent}{assigned}"{op.name}"({self.listed(op.operands)})'
        if op.successors:
            yield f"[{', '.join(f'^bb{number}' for number in op.successors)}]"
        if op.properties:
            yield f" <{syntax.dictionary(op.properties)}>"
        for number, region in enumerate(op.regions):
            yield ", {\n" if number else " ({\n"
            yield from self._region(region, indent)
            yield f"{indent}}}"
        yield ")" if op.regions else ""
        if op.annotations:
            yield f" {syntax.dictionary(op.annotations)}"
        yield f" : {FunctionType(tuple(op.operand_types), tuple(op.types))}"
        yield f" {op.location}\n" if op.location and self._locations else "\n"

    def _region(self, region: Region, indent: str) -> Iterator[str]:
        for number, block in enumerate(region):
            if block.arguments:
                yield f"{indent}^bb{number}({self.typed(block.arguments)}):\n"
            elif number or not block.ops:
                yield f"{indent}^bb{number}:\n"
            for op in block.ops:
                yield from self.op(op, f"{indent}  ")
