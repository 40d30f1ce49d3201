"""Modules, operations, blocks and values."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from halo_core._ir import attributes
from halo_core._ir.types import Type

SEGMENTS = "operandSegmentSizes"
FUNCTIONS = ("util.func", "func.func")
_RESOURCE = re.compile(r'^ +(\S.*?): "0x.{8}(\w*)",?$', re.M)


@attrs.define(eq=False)
class Value:
    """An SSA value, known by its identity. The printer names it."""

    type: Type


@attrs.define(eq=False)
class Block:
    arguments: Sequence[Value] = ()
    ops: Sequence["Op"] = ()


Region = Sequence[Block]


@attrs.define(eq=False, slots=False)
class Op:
    name: str
    operands: Sequence[Value] = ()
    results: Sequence[Value] = ()
    # Both as text, by name. The first are part of the operation's definition.
    properties: dict[str, str] = attrs.field(factory=dict)
    annotations: dict[str, str] = attrs.field(factory=dict)
    regions: Sequence[Region] = ()
    successors: Sequence[int] = ()  # The positions of blocks in its own region.
    location: str = ""

    @functools.cached_property
    def attributes(self) -> dict[str, Any]:
        """The values of its properties and annotations."""
        texts = self.properties | self.annotations
        return {name: attributes.decode(text) for name, text in texts.items()}

    @property
    def symbol(self) -> str:
        """The name that it defines, if any."""
        return str(self.attributes.get("sym_name", ""))

    @property
    def types(self) -> list[Type]:
        return [value.type for value in self.results]

    @property
    def operand_types(self) -> list[Type]:
        return [value.type for value in self.operands]

    @property
    def element(self) -> str:
        """The element type of the first result."""
        return self.results[0].type.element

    @property
    def body(self) -> Block:
        return self.regions[0][0]

    @property
    def segments(self) -> list[list[Value]]:
        """Its operands, in the groups that `operandSegmentSizes` gives."""
        rest = iter(self.operands)
        return [list(itertools.islice(rest, count)) for count in self.attributes[SEGMENTS]]

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    @functools.cached_property
    def uses(self) -> frozenset[Value]:
        """Its operands, and all else from outside that its regions read."""
        nested = [op for block in self.blocks for op in block.ops]
        defined = [*(block.arguments for block in self.blocks), *(op.results for op in nested)]
        read = frozenset[Value]().union(*(op.uses for op in nested))
        return read.difference(*defined).union(self.operands)

    @functools.cached_property
    def symbols(self) -> dict[str, "Op"]:
        """The operations in its body that define a name."""
        return {op.symbol: op for op in self.body.ops if op.symbol}

    def walk(self) -> Iterator["Op"]:
        """Yield the operation and all that it holds, in the order of the text."""
        yield self
        for block in self.blocks:
            for op in block.ops:
                yield from op.walk()


@attrs.define(eq=False, slots=False)
class IrModule:
    """A file's `builtin.module`, with the text of the resources that follow it."""

    op: Op
    trailer: str = ""

    @functools.cached_property
    def resources(self) -> dict[str, str]:
        """Each blob's bytes in hexadecimal, by its name as the text has it."""
        return dict(_RESOURCE.findall(self.trailer))
