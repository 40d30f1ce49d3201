"""Parts of a source as functions of their own. They stay in its dialect, whichever that is."""

import math
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

import attrs

from halo_core._ir import IrModule, Op, Value, syntax
from halo_core._ir.editing import clone
from halo_core._ir.tree import FUNCTIONS
from halo_core._iree.standalone import Standalone

_PLACE = re.compile(rf"{syntax.STRING}(?::\d+:\d+)?")
_SHORT = 400  # Characters. A longer constant is data.
_MOST_BETWEEN = 3  # Operations, such as reshapes, that were folded away between two of a dispatch.


def is_tensor(value: Value) -> bool:
    return value.type.text.partition("<")[0].endswith("tensor")  # As `!torch.vtensor` does too.


def name_of(op: Op) -> str:
    return str(op.attributes["name"]) if op.name == "torch.operator" else op.name


def place_of(op: Op) -> str | None:
    """Return the name that an operation's location gives it, such as a layer, or else its line."""
    places = _PLACE.findall(op.location)
    if names := [place for place in places if place.endswith('"')]:
        return syntax.unquoted(names[0])
    if not places:
        return None
    file, line, _ = places[0].rsplit(":", 2)
    name = syntax.unquoted(file)
    return f"line {line}" if name.startswith("module.mlir") else f"{name}:{line}"


def dispatch_places(flow: Op) -> dict[str, str]:
    """Return where each dispatch's heaviest operation came from, given IR with locations."""

    def weight(op: Op) -> tuple[bool, int]:
        is_plain = op.name in ("linalg.generic", "linalg.fill")
        reduces = not is_plain or "reduction" in op.properties.get("iterator_types", "")
        return reduces, sum(math.prod(map(abs, type.shape)) for type in op.operand_types)

    places = {}
    inside = (op for top in flow.body.ops if top.name == "flow.executable" for op in top.walk())
    for function in (op for op in inside if op.name == "func.func"):
        work = [op for op in function.body.ops if "linalg" in op.name.partition(".")[0]]
        if place := place_of(max(work, key=weight, default=function)):
            places[function.symbol] = place
    return places


def functions(module: IrModule) -> Iterator[tuple[str, Standalone]]:
    """Yield each function that is one block, with the globals and the functions beside it."""
    every = module.op.body.ops
    for op in (op for op in every if op.name in FUNCTIONS and len(op.blocks) == 1):
        *ops, end = op.body.ops
        others = [other for other in every if other is not op and other.symbol != "main"]
        arguments = {value: number for number, value in enumerate(op.body.arguments)}
        kept = {name: text for name, text in op.annotations.items() if name.startswith("torch.")}
        whole = Standalone(arguments, ops, end.operands, others, module.trailer, kept)
        yield op.symbol, whole.with_needed_symbols()


def is_trivial(op: Op) -> bool:
    """Tell whether an operation gives no tensor, or makes one from nothing, as a fill does."""
    if not any(map(is_tensor, op.results)) or op.name == "linalg.fill":
        return True
    text = "".join([*op.properties.values(), *op.annotations.values()])
    is_data = len(text) > _SHORT or "dense_resource" in text or "global" in op.properties
    is_list = any("list<vtensor" in type.text for type in op.operand_types)
    return not (is_data or is_list or any(map(is_tensor, op.uses)))


class Cutter:
    def __init__(self, whole: Standalone) -> None:
        self._whole = whole
        self._makers = {value: op for op in whole.ops for value in op.results}
        self._places = {op: place for place, op in enumerate(whole.ops)}

    def part(self, chosen: Collection[Op]) -> Standalone:
        """Return some operations with their constants. Their other operands become arguments."""
        kept, arguments, pending = set(chosen), dict[Value, int](), list(chosen)
        while pending:
            op = pending.pop()
            for value in (v for inner in op.walk() for v in inner.operands if v in op.uses):
                if not (maker := self._makers.get(value)) or not (
                    maker in kept or is_trivial(maker)
                ):
                    arguments[value] = -1
                elif maker not in kept:
                    kept.add(maker)
                    pending.append(maker)
        ops = sorted(kept, key=self._places.__getitem__)
        part = attrs.evolve(self._whole, arguments=arguments, ops=ops, results=unread(ops))
        return part.with_needed_symbols()

    def behind(self, executable: Op) -> Standalone | None:
        """Return the operations that a dispatch was made from, as their locations tell."""
        places = {place for op in executable.walk() for place in _PLACE.findall(op.location)}
        chosen = [
            op
            for op in self._whole.ops
            if (own := _PLACE.findall(op.location))
            and places.issuperset(own)
            and not is_trivial(op)
        ]
        between = (
            op for last in chosen for value in last.operands for op in self._path(value, chosen)
        )
        return self.part(dict.fromkeys([*chosen, *between])) if chosen else None

    def _path(self, value: Value, chosen: Collection[Op]) -> list[Op]:
        """Return the few operations of one tensor each by which a chosen one leads to a value."""
        path: list[Op] = []
        while (op := self._makers.get(value)) and op not in chosen:
            tensors = [*filter(is_tensor, op.operands)]
            if len(tensors) != 1 or len(path) == _MOST_BETWEEN:
                return []
            path, value = [*path, op], tensors[0]
        return path if op else []

    def pieces(self) -> dict[Op, Standalone]:
        """Return the first of each kind of operation, by its types and constants, as a function."""
        parts = {op: self.part([op]) for op in self._whole.ops if not is_trivial(op) and op.uses}
        texts = {str(attrs.evolve(part, trailer="")): op for op, part in reversed(parts.items())}
        first = set(texts.values())
        return {op: part for op, part in parts.items() if op in first}


def unread(ops: Sequence[Op]) -> list[Value]:
    read = {value for op in ops for value in op.uses}
    return [value for op in ops for value in op.results if is_tensor(value) and value not in read]


def side_by_side(parts: Iterable[Standalone]) -> tuple[Standalone, dict[Value, Value]]:
    """Return one function of independent parts, and what each of its arguments stands for."""
    origins, symbols = dict[Value, Value](), dict[Op, None]()
    ops, results = list[Op](), list[Value]()
    for part in parts:
        values = {value: Value(value.type) for value in part.arguments}
        origins |= {new: old for old, new in values.items()}
        ops += [clone(op, values) for op in part.ops]
        results += [values[value] for value in part.results]
        symbols |= dict.fromkeys(part.symbols)
    arguments = dict.fromkeys(origins, -1)
    joined = attrs.evolve(part, arguments=arguments, ops=ops, results=results, symbols=[*symbols])
    return joined, origins
