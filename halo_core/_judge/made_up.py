"""What depends on data that halo made up, and what values such data may have."""

from collections.abc import Iterator

from halo_core._ir import DYNAMIC, Op, Parameter, Value
from halo_core._ir.dataflow import Dataflow, Node
from halo_core._ir.tree import FUNCTIONS
from halo_core._values.programs import MadeUp

Range = tuple[int, int]  # Both ends are in it.

_SAFE = (0, 1)
_DIVISIONS = ("arith.div", "arith.rem", "arith.floordiv", "arith.ceildiv")
_SIZED = ("tensor.empty", "tensor.splat", "tensor.generate", "flow.tensor.empty")
_LOOPS = ("scf.condition", "cf.cond_br", "cf.switch")
_COMPUTING = ("arith.", "math.", "affine.", "linalg.", "scf.yield", "scf.if", "tensor.from_")


def dependents(module: Op, function: str | None, made_up: MadeUp) -> set[Node]:
    """Return the values that depend on made-up data. With no `function`, any argument may."""
    functions = [op for op in module.body.ops if op.name in FUNCTIONS and op.blocks]
    starts: list[Node] = [
        argument
        for op in functions
        for position, argument in enumerate(op.body.arguments)
        if function is None or (op.symbol == function and position in made_up.arguments)
    ]
    own = {op.symbol for op in functions}
    for op in module.walk() if made_up.weights else ():
        is_imported = "callee" in op.attributes and op.attributes["callee"][0] not in own
        if is_imported or any(isinstance(value, Parameter) for value in op.attributes.values()):
            starts += op.results or [op.symbol]
    return Dataflow(module).reached(starts)


def integer_range(module: Op, flow: Dataflow, argument: Value, *, is_bold: bool) -> Range | None:
    """Return the values that suit an integer argument's uses, or None if all of its type do.

    A bold range covers the tensor that it indexes, and leaves a wide integer whole although it
    becomes a float. The interpreter has to show that the program can take that.
    """
    ranges = [
        found
        for node in flow.reached([argument], choices=False)
        for op in flow.readers.get(node, ())
        for found in _demands(module, op, node, is_bold=is_bold)
    ]
    if any(op.name in _LOOPS for n in flow.reached([argument]) for op in flow.readers.get(n, ())):
        ranges.append(_SAFE)
    if not ranges:
        return None
    low = max(low for low, _ in ranges)
    return low, max(low, min(high for _, high in ranges))


def _demands(module: Op, op: Op, value: Node, *, is_bold: bool) -> Iterator[Range]:
    """Yield the range that an operation needs, for each place in which it takes a value."""
    for position in (n for n, operand in enumerate(op.operands) if operand is value):
        type, source = op.operands[position].type, op.operand_types[0]
        if op.name.startswith(_DIVISIONS) and "i" in type.element and position:
            yield 1, 100
        elif op.name.startswith("arith.sh") and position:
            yield 0, int(type.element.lstrip("sui").replace("ndex", "32")) - 1
        elif op.name.endswith("powi") and position:
            yield 0, 4
        elif op.name.endswith("tofp") and not is_bold and type.element in ("i32", "i64"):
            yield _SAFE  # It may be a mask.
        elif op.name == "tensor.extract" and position:
            yield _indices(source.shape[position - 1 : position], is_bold=is_bold)
        elif op.name.endswith(("ext.gather", "ext.scatter")) and position == 1:
            whole = op.operand_types[0 if op.name.endswith("gather") else -1]
            sizes = tuple(whole.shape[dim] for dim in op.attributes["dimension_map"])
            yield _indices(sizes, is_bold=is_bold)
        elif op.name in _SIZED or (op.name == "scf.for" and position in (1, 2)):
            yield from [(1, 4 if is_bold else 1)] * (
                type.element == "index" or op.name == "scf.for"
            )
        elif (op.name == "tensor.reshape" and position) or (op.name, position) == ("scf.for", 0):
            yield _SAFE
        elif type.element == "index" and type.kind == "scalar":
            yield from [] if op.name.startswith(_COMPUTING) else [_SAFE]
        elif (callee := op.attributes.get("callee")) and not module.symbols[callee[0]].blocks:
            yield _SAFE  # Another module may use it as anything.


def _indices(sizes: tuple[int, ...], *, is_bold: bool) -> Range:
    if DYNAMIC in sizes:
        return _SAFE
    return 0, min(*(size - 1 for size in sizes), 2**31 if is_bold else 1)
