"""Making and copying operations. No edit changes an operation that exists."""

from collections.abc import Callable, Container, Iterable, Mapping, MutableMapping, Sequence

import attrs

from halo_core._ir.tree import SEGMENTS, Block, Op, Value
from halo_core._ir.types import FunctionType, Type

# Returns the operations that take one's place, or None to keep it and look inside it.
Rewrite = Callable[[Op], Sequence[Op] | None]


def make(name: str, operands: Sequence[Value], *types: Type | str, **properties: str) -> Op:
    results = [Value(Type.parse(t) if isinstance(t, str) else t) for t in types]
    return Op(name, operands, results, properties)


def segmented(
    name: str, groups: Sequence[Sequence[Value]], *types: Type | str, **properties: str
) -> Op:
    """Return an operation whose operands come in groups."""
    properties[SEGMENTS] = f"array<i32: {', '.join(str(len(group)) for group in groups)}>"
    return make(name, [value for group in groups for value in group], *types, **properties)


def clone(op: Op, values: MutableMapping[Value, Value], edit: Callable[[str], str] = str) -> Op:
    """Return a copy that reads what `values` maps its operands to, and add its own values there.

    `edit` changes the text of its types and attributes.
    """

    def define(value: Value) -> Value:
        values[value] = Value(Type.parse(edit(value.type.text)))
        return values[value]

    def edited(texts: Mapping[str, str]) -> dict[str, str]:
        return {n: edit(f"{n} = {text}").partition(" = ")[2] for n, text in texts.items()}

    def region(blocks: Sequence[Block]) -> list[Block]:
        arguments = [[*map(define, block.arguments)] for block in blocks]
        ops = ([clone(inner, values, edit) for inner in block.ops] for block in blocks)
        return [*map(Block, arguments, ops)]

    operands = [values.get(value, value) for value in op.operands]
    return attrs.evolve(
        op,
        operands=operands,
        regions=[*map(region, op.regions)],
        results=[*map(define, op.results)],
        properties=edited(op.properties),
        annotations=edited(op.annotations),
    )


def rewritten(op: Op, rewrite: Rewrite) -> Op:
    """Return an operation with those inside it rewritten, in the order of the text."""

    def block(old: Block) -> Block:
        ops: list[Op] = []
        for inner in old.ops:
            ops += [rewritten(inner, rewrite)] if (new := rewrite(inner)) is None else new
        return Block(old.arguments, ops)

    return attrs.evolve(op, regions=[[*map(block, r)] for r in op.regions]) if op.regions else op


def needed(ops: Sequence[Op], results: Iterable[Value]) -> tuple[list[Op], set[Value]]:
    """Return those of some operations without side effects that results need, and all they read."""
    values, kept = set(results), []
    for op in reversed(ops):
        if not values.isdisjoint(op.results):
            values |= op.uses
            kept.append(op)
    return kept[::-1], values


def outlined(name: str, ops: Sequence[Op], wanted: Container[Value]) -> tuple[Op, Op]:
    """Return a function of some operations that is never inlined, and the call in their place."""
    defined = dict.fromkeys(value for op in ops for value in op.results)
    inner = (
        value for op in ops for each in op.walk() for value in each.operands if value in op.uses
    )
    given = [value for value in dict.fromkeys(inner) if value not in defined]
    results = [value for value in defined if value in wanted]
    values = {value: Value(value.type) for value in given}
    arguments = list(values.values())
    # Without these, IREE's analysis of timepoints gives up on a series of calls.
    barriers = [make("util.optimization_barrier", [value], value.type) for value in results]
    end = Op("util.return", [barrier.results[0] for barrier in barriers])
    body = [clone(op, values) for op in [*ops, *barriers, end]]
    type = FunctionType(*(tuple(value.type for value in side) for side in (given, results)))
    properties = {
        "function_type": str(type),
        "sym_name": f'"{name}"',
        "sym_visibility": '"private"',
    }
    properties["inlining_policy"] = "#util.inline.never"
    function = Op("util.func", properties=properties, regions=[[Block(arguments, body)]])
    return function, Op("util.call", given, results, {"callee": f"@{name}"})
