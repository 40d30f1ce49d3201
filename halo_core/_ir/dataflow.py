"""Which values of a module depend on which. Where an operation is unknown, all depend on all."""

import collections
import itertools
from collections.abc import Iterable, Sequence

from halo_core._ir.tree import FUNCTIONS, Op, Value

# A value, or a global by its name.
Node = Value | str

_READS_A_SHAPE = ("tensor.dim", "tensor.rank", "hal.buffer_view.dim")
_COMPARES = ("arith.cmpi", "arith.cmpf")
# The operands that pick among others, by operation.
_PICKING = {
    "arith.select": slice(0, 1),
    "scf.if": slice(0, 1),
    "scf.for": slice(0, 3),
    "tensor.extract": slice(1, None),
    "tensor.extract_slice": slice(1, None),
    "iree_linalg_ext.gather": slice(1, 2),
    "iree_linalg_ext.scatter": slice(1, 2),
    **dict.fromkeys(_COMPARES, slice(None)),
}


class Dataflow:
    """A graph over a module's values. It tells no two calls of a function apart."""

    def __init__(self, module: Op) -> None:
        self._symbols = module.symbols
        # To the nodes whose magnitude a node can change, and to those that it only chooses.
        self._computes = collections.defaultdict[Node, list[Node]](list)
        self._chooses = collections.defaultdict[Node, list[Node]](list)
        self.readers = collections.defaultdict[Node, list[Op]](list)
        for top in module.body.ops:
            if top.name in (*FUNCTIONS, "util.initializer"):
                for op in top.walk():
                    self._add(op)

    def reached(self, starts: Iterable[Node], *, choices: bool = True) -> set[Node]:
        """Return all that depends on some nodes. With `choices`, so does what they only pick."""
        found, left = set[Node](), list(starts)
        while left:
            if (node := left.pop()) not in found:
                found.add(node)
                left += self._computes.get(node, ())
                left += self._chooses.get(node, ()) if choices else ()
        return found

    def _all(self, sources: Iterable[Node], targets: Sequence[Node]) -> None:
        for source in sources:
            self._computes[source] += targets

    def _each(self, sources: Iterable[Node], targets: Iterable[Node]) -> None:
        for source, target in zip(sources, targets, strict=False):
            self._computes[source].append(target)

    def _add(self, op: Op) -> None:
        for value in op.operands:
            self.readers[value].append(op)
        for region in op.regions:
            for end in (block.ops[-1] for block in region if block.ops):
                for target in end.successors:
                    self._all(end.operands, region[target].arguments)
        operands = list(op.operands)
        if picking := _PICKING.get(op.name):
            for value in operands[picking]:
                self._chooses[value] += op.results
            del operands[picking]
        if op.name in _READS_A_SHAPE or op.name in FUNCTIONS:
            return
        if name := op.attributes.get("global"):
            self._all(operands, [name[0]])
            self._all([name[0]], op.results)
        elif (callee := self._symbols.get(op.attributes.get("callee", [""])[0])) and callee.blocks:
            self._each(operands, callee.body.arguments)
            for values in returned(callee):
                self._each(values, op.results)
        elif op.name == "hal.tensor.barrier":
            self._each(operands, op.results)
        elif op.name.startswith(("linalg.", "scf.for", "scf.if")) and _is_in_step(op, operands):
            self._add_in_step(op, operands)
        else:
            arguments = [value for block in op.blocks for value in block.arguments]
            self._all(itertools.chain(operands, *returned(op)), [*op.results, *arguments])

    def _add_in_step(self, op: Op, operands: Sequence[Value]) -> None:
        """Add an operation whose operands, arguments, yielded values and results pair up."""
        arguments = op.body.arguments[len(op.body.arguments) - len(operands) :]
        self._each(operands, arguments)
        if op.name == "scf.for":
            self._each(operands, op.results)
            self._all(op.operands[:3], op.body.arguments[:1])
        for values in returned(op):
            self._each(values, op.results)
            self._each(values[::-1], arguments[::-1])


def _is_in_step(op: Op, operands: Sequence[Value]) -> bool:
    counted = op.name == "scf.for"
    return bool(op.blocks) and len(op.body.arguments) == len(operands) + counted


def returned(op: Op) -> list[Sequence[Value]]:
    """Return the operands of each terminator that leaves one of an operation's regions."""
    ends = (block.ops[-1] for block in op.blocks if block.ops)
    # That of `scf.forall` holds its updates in a region.
    return [list(end.uses) if end.regions else end.operands for end in ends if not end.successors]
