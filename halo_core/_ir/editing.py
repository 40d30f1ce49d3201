"""Making and copying operations. No edit changes an operation that exists."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence

import attrs

from halo_core._ir.tree import SEGMENTS, Block, Op, Value
from halo_core._ir.types import Type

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
