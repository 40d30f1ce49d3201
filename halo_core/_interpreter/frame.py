"""Running operations, each by the function that is registered under its name."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from halo_core._interpreter.blocks import LARGE, Key, gathered
from halo_core._interpreter.errors import Unsupported
from halo_core._interpreter.monitor import monitor
from halo_core._interpreter.operators import Operators
from halo_core._interpreter.tensor import Tensor, unbounded
from halo_core._ir import Op, Region, Type, Value
from halo_core._ir.tree import SEGMENTS

if TYPE_CHECKING:
    from halo_core._interpreter.program import Instance

_OPERATORS = Operators("the interpreter")
_ELEMENTWISE = ("arith.", "math.", "complex.")
_OVERHEAD = 1000  # What an operation costs however small it is, in elements.


class Branch(NamedTuple):
    """What a terminator gives to go on in another block: which successor, with what arguments."""

    successor: int
    arguments: Sequence[Any]


# Registers the meaning of some operations. The function takes the frame, the operation and its
# operands, which come in lists if it has `operandSegmentSizes`. It returns the result, or a list.
operator = _OPERATORS.register


def _is_large(operands: Sequence[Any]) -> bool:
    return any(isinstance(one, Tensor) and math.prod(one.shape) > LARGE for one in operands)


def _in_blocks(function: Callable[..., Any], op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
    def compute(key: Key) -> list[Tensor]:
        monitor.charge(0)
        outcome = function(*(one[key] if one.shape else one for one in operands))
        return outcome if isinstance(outcome, list) else [outcome]

    shape = max((one.shape for one in operands), key=len)
    return gathered(compute, shape, [type.element for type in op.types])


@functools.cache
def _elementwise(name: str, source: str, target: str, count: int) -> Op:
    operands = [Value(Type(source, "scalar", source)) for _ in range(count)]
    return Op(name, operands, [Value(Type(target, "scalar", target))])


def last_uses(region: Region) -> dict[Op, list[Value]]:
    """Return, for each operation, the values that nothing after it reads."""
    found: dict[Op, list[Value]] = {op: [] for block in region for op in block.ops}
    reads = [frozenset[Value]().union(*(op.uses for op in block.ops)) for block in region]
    readers = Counter(itertools.chain(*reads))
    for block, read in zip(region, reads, strict=True):
        last = {value: op for op in block.ops for value in (*op.uses, *op.results)}
        for value in itertools.chain(block.arguments, *(op.results for op in block.ops)):
            if value in last and readers[value] == (value in read):
                found[last[value]].append(value)
    return found


class Frame:
    """The live values of one call of a function, or of one piece of an iteration space."""

    def __init__(
        self,
        module: "Instance",
        values: dict[Value, Any] | None = None,
        indices: Sequence[Tensor] | None = None,
    ) -> None:
        self.module = module
        self.values = {} if values is None else values
        # Inside an iteration space, where each scalar is an array of all points: their coordinates.
        self.indices = indices

    def inside(self, op: Op, indices: Sequence[Tensor] = ()) -> "Frame":
        """Return a frame in which to run an operation's region at many points at once."""
        return Frame(self.module, {value: self.values[value] for value in op.uses}, indices)

    def operands(self, op: Op) -> list[Any]:
        return [self.values[value] for value in op.operands]

    def compute(self, name: str, source: str, target: str, *operands: Tensor) -> Tensor:
        """Return the result of an elementwise operation, from one element type to another."""
        op = _elementwise(name, source, target, len(operands))
        values = dict(zip(op.operands, operands, strict=True))
        Frame(self.module, values, self.indices).execute(op)
        return values[op.results[0]]

    def run(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        """Run a region, and return the operands of the terminator that leaves it."""
        block, dying = region[0], self.module.last_uses
        if block.ops[0] not in dying:
            dying |= last_uses(region)
        while True:
            self.values.update(zip(block.arguments, arguments, strict=True))
            for op in block.ops:
                outcome = self.execute(op)
                for value in dying[op]:
                    del self.values[value]
            if not isinstance(outcome, Branch):
                return list(outcome)
            block, arguments = region[op.successors[outcome.successor]], outcome.arguments

    def execute(self, op: Op) -> Any:
        """Run one operation, and keep its results."""
        monitor.charge(_OVERHEAD)
        handler, attributes = _OPERATORS.find(op)
        operands = self.operands(op)
        if SEGMENTS in op.attributes:
            operands = [[self.values[value] for value in group] for group in op.segments]
        outer = monitor.operation, monitor.is_in_doubt
        monitor.operation, monitor.is_in_doubt = op.name, False
        try:
            if self.indices is None and op.name.startswith(_ELEMENTWISE) and _is_large(operands):
                outcome = _in_blocks(
                    functools.partial(handler, self, op, **attributes), op, operands
                )
            else:
                outcome = handler(self, op, *operands, **attributes)
        except (ValueError, IndexError) as error:
            raise Unsupported(f"the interpreter cannot evaluate {op.name}: {error}.") from None
        results = (outcome if isinstance(outcome, list) else [outcome]) if op.results else []
        if monitor.is_in_doubt:
            monitor.is_lost |= not results
            results = [unbounded(one) if isinstance(one, Tensor) else one for one in results]
        monitor.operation, monitor.is_in_doubt = outer
        self.values.update(zip(op.results, results, strict=True))
        return outcome
