"""One call of a dispatch as a module of its own, cut from `flow` IR."""

import re
from collections.abc import Mapping, Sequence

import attrs

from halo_core._ir import DYNAMIC, Block, FunctionType, IrModule, Op, Value, syntax
from halo_core._ir.editing import clone, make, needed, segmented
from halo_core._ir.printer import Printer
from halo_core._iree import tracing

# A scalar operand's value, in MLIR's syntax, by its position among a site's operands.
Scalars = Mapping[int, str]

_DEFAULTS = re.compile(
    r" ?<\{(fastmath = #arith.fastmath|overflowFlags = #arith.overflow)<none>\}>"
)
_NO_OPS = (".dispatch.tie_shape", ".dispatch.workload.ordinal")


@attrs.frozen
class Standalone:
    """A module of one function, `main`."""

    arguments: Mapping[Value, int]  # Each with its position among the site's operands, or -1.
    ops: Sequence[Op]
    results: Sequence[Value]
    symbols: Sequence[Op] = ()  # What stands beside it: executables, globals and functions.
    trailer: str = ""  # The resources of the file that it was cut from.
    annotations: dict[str, str] = attrs.field(factory=dict)  # Such as its ONNX opset.

    def __str__(self) -> str:
        printer = Printer(locations=False)
        before = "".join(
            piece for op in self.symbols for piece in Printer(locations=False).op(op, "")
        )
        arguments = printer.typed([*self.arguments])
        body = _DEFAULTS.sub(
            "", "".join(piece for op in self.ops for piece in printer.op(op, "  "))
        )
        types = ", ".join(str(value.type) for value in self.results)
        end = f"  return {printer.listed(self.results)} : {types}" if types else "  return"
        more = f" attributes {syntax.dictionary(self.annotations)}" if self.annotations else ""
        text = f"{before}func.func @main({arguments}) -> ({types}){more} {{\n{body}{end}\n}}\n"
        return text + self.trailer if "dense_resource<" in text else text

    def module(self) -> IrModule:
        sides = (tuple(value.type for value in side) for side in (self.arguments, self.results))
        properties = {"function_type": str(FunctionType(*sides)), "sym_name": '"main"'}
        body = Block([*self.arguments], [*self.ops, Op("func.return", self.results)])
        main = Op("func.func", (), (), properties, self.annotations, [[body]])
        ops = [*self.symbols, main]
        return IrModule(Op("builtin.module", regions=[[Block(ops=ops)]]), self.trailer)

    def with_needed_symbols(self) -> "Standalone":
        """Return the function without the symbols that it does not reach."""
        unseen, pending = {op.symbol: op for op in self.symbols if op.symbol}, list(self.ops)
        while pending:
            for op in pending.pop().walk():
                texts = (text for text in op.properties.values() if text.startswith(("@", "[@")))
                names = re.findall(rf"@({syntax.STRING}|[\w$.-]+)", " ".join(texts))
                pending += filter(None, (unseen.pop(syntax.unquoted(n), None) for n in names))
        return attrs.evolve(self, symbols=[op for op in self.symbols if op.symbol not in unseen])

    def pruned(self) -> "Standalone":
        """Return the function without the operations and arguments that no result needs."""
        ops, read = needed(self.ops, self.results)
        arguments = {value: place for value, place in self.arguments.items() if value in read}
        return attrs.evolve(self, arguments=arguments, ops=ops).with_needed_symbols()


def with_executable(flow: IrModule, site: Op, scalars: Scalars) -> Standalone:
    """Return a function that makes just this call, of the very same executable."""
    ops, arguments, operands = _operands(site, scalars)
    _, _, operand_sizes, result_sizes = attrs.evolve(site, operands=operands).segments
    for number, (value, sizes) in enumerate(tracing.with_sizes(operands, operand_sizes)):
        if value.type != (wanted := site.operands[number].type):
            ops.append(tracing.encoded(value, wanted, sizes))
            operands[number] = ops[-1].results[0]
    ops.append(attrs.evolve(site, operands=operands))
    results = []
    for value, sizes in tracing.with_sizes(site.results, result_sizes):
        if value.type != value.type.plain:
            ops.append(tracing.encoded(value, value.type.plain, sizes))
        results.append(value if value.type == value.type.plain else ops[-1].results[0])
    return Standalone(arguments, ops, results, [_executable(flow, site)])


def inlined(flow: IrModule, site: Op, scalars: Scalars) -> Standalone | None:
    """Return the dispatch's body as a function of plain tensors, which any release can compile.

    There is none if it has encodings, or reaches its tensors from inside a loop.
    """
    name, executable = tracing.dispatch_name(site), _executable(flow, site)
    function = next(op for op in executable.walk() if op.name == "func.func" and op.symbol == name)
    nested = [op for top in function.body.ops for op in top.walk() if op is not top]
    types = (type for op in function.walk() for type in (*op.types, *op.operand_types))
    if any("#iree_encoding" in type.text for type in types) or not function.body.arguments:
        return None
    if len(function.blocks) > 1 or any(".dispatch.tensor" in op.name for op in nested):
        return None
    ops, arguments, operands = _operands(site, scalars)
    _, given, _, result_sizes = attrs.evolve(site, operands=operands).segments
    bound, outputs = list(given), []
    tied = site.attributes.get("tied_operands") or [-1] * len(site.results)
    for operand, (result, sizes) in zip(
        tied, tracing.with_sizes(site.results, result_sizes), strict=True
    ):
        if operand < 0:
            ops.append(make("tensor.empty", sizes, result.type))
            bound += ops[-1].results
        outputs.append(bound[operand if operand >= 0 else -1])
    values = dict(zip(function.body.arguments, bound, strict=True))
    tensors = {value: value for value in bound}  # Each binding's, as the stores have left it.
    for old in function.body.ops[:-1]:
        op = clone(old, values)
        if op.name.endswith(_NO_OPS):
            values[old.results[0]] = op.operands[0]
        elif op.name.endswith(".dispatch.tensor.load"):
            (binding,), _, *window = op.segments
            whole = tensors[binding]
            if op.types[0] != whole.type or DYNAMIC in whole.type.shape:
                ops.append(_slice("extract", op, op.results[0], [whole], *window))
                whole = ops[-1].results[0]
            values[old.results[0]] = whole
        elif op.name.endswith(".dispatch.tensor.store"):
            (part,), (binding,), _, *window = op.segments
            whole = tensors[binding]
            if part.type != whole.type or DYNAMIC in whole.type.shape:
                ops.append(_slice("insert", op, whole, [part], [whole], *window))
                part = ops[-1].results[0]
            tensors[binding] = part
        else:
            ops.append(op)
    return Standalone(arguments, ops, [tensors[value] for value in outputs]).pruned()


def extract(flow: IrModule, dispatch: str) -> Standalone | None:
    """Return a dispatch's body by its name, if it takes nothing but tensors of static shapes."""
    site = next((s for s in tracing.sites(flow) if tracing.dispatch_name(s) == dispatch), None)
    if site is None or not all(type.is_tensor for type in site.operand_types):
        return None
    return inlined(flow, site, {})


def _slice(verb: str, access: Op, like: Value, *groups: Sequence[Value]) -> Op:
    layout = {name: text for name, text in access.properties.items() if name.startswith("static_")}
    return segmented(f"tensor.{verb}_slice", groups, like.type, **layout)


def _operands(site: Op, scalars: Scalars) -> tuple[list[Op], dict[Value, int], list[Value]]:
    """Return scalars that the compiler cannot fold, tensors as arguments, and both in order."""
    ops, arguments, operands = [], {}, []
    for number, type in enumerate(site.operand_types):
        if type.is_tensor:
            operands.append(Value(type.plain))
            arguments[operands[-1]] = number
        else:
            ops.append(make("util.unfoldable_constant", [], type, value=scalars[number]))
            operands += ops[-1].results
    return ops, arguments, operands


def _executable(flow: IrModule, site: Op) -> Op:
    return flow.op.symbols[site.attributes["entry_points"][0][0]]
