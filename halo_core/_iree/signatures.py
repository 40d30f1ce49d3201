"""The types that a program declares, read from its IR."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from halo_core._values.errors import UsageError, nearest

if TYPE_CHECKING:
    from halo_core._ir import Op, Type

_FRONT_ENDS = {"torch": "torch", "tm_tensor": "torch", "tosa": "TOSA"}
_FRONT_ENDS |= dict.fromkeys(("stablehlo", "chlo", "mhlo", "vhlo"), "StableHLO")
_ROUNDINGS = ("round", "roundeven", "floor", "ceil", "trunc")


class Declared(NamedTuple):
    """A result's type in the source. A size of None is dynamic."""

    shape: tuple[int | None, ...]
    element: str

    def admits(self, shape: tuple[int, ...]) -> bool:
        pairs = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(own in (None, size) for own, size in pairs)

    def __str__(self) -> str:
        return "x".join(
            [*("?" if size is None else str(size) for size in self.shape), self.element]
        )


def declared(abi: "Op", function: str | None, side: str) -> list[Declared | None]:
    """Return each "input" or "output" of a function, or of the only one, from the `abi` phase.

    None stands for any but a tensor.
    """
    public = {
        name: op
        for name, op in abi.symbols.items()
        if op.name == "util.func" and op.attributes.get("sym_visibility") != "private"
    }
    names = [name for name in public if not name.endswith("$async")]
    if (name := function or (names[0] if len(names) == 1 else "")) not in public:
        raise UsageError(f"name a public function with --function.{nearest(name, names)}")
    called, body = public[name], public.get(f"{name}$async", public[name])
    reflection = called.attributes.get("iree.reflection", {})
    if side == "output":
        exports = (op for op in body.walk() if op.name == "hal.tensor.export")
        types = {op.results[0]: op.attributes["source_encoding"] for op in exports}
        return [_of(types.get(value)) for value in body.blocks[-1].ops[-1].operands]
    imports = (op for op in body.walk() if op.name == "hal.tensor.import")
    types = {op.operands[0]: op.attributes["target_encoding"] for op in imports}
    # An argument that is unused, or only returned, has no import; the declaration may still say.
    said = dict(enumerate(reflected(reflection.get("iree.abi.declaration", ""), side)))
    # The tools add an asynchronous function's two fences.
    count = len(called.body.arguments) - 2 * (reflection.get("iree.abi.model") == "coarse-fences")
    return [_of(types.get(v)) or said.get(n) for n, v in enumerate(body.body.arguments[:count])]


def _of(type: "Type | None") -> Declared | None:
    return type and Declared(tuple(None if n < 0 else n for n in type.shape), type.element)


def reflected(declaration: str, side: str) -> list[Declared | None]:
    """Return each "input" or each "output", from the declaration that a compiled module keeps."""
    from halo_core._ir import Type

    found = re.findall(rf"%{side}\d+: (tensor<[\d?x]*(?:complex<\w+>|\w+))?", declaration)
    return [_of(Type.parse(f"{text}>")) if text else None for text in found]


def admits(source: "Op", function: str, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Tell whether a function of a source, in any dialect, takes tensors of these shapes."""
    if not (op := source.symbols.get(function)):
        return False
    texts = (
        re.match(r"(?:!torch.v)?tensor<(\[.*?\]|[\d?x]*)|", v.type.text) for v in op.body.arguments
    )
    sizes = (re.findall(r"\d+|\?", (found and found[1]) or "") for found in texts)
    declared = [Declared(tuple(None if n == "?" else int(n) for n in own), "") for own in sizes]
    return len(declared) == len(shapes) and all(map(Declared.admits, declared, shapes))


def float_types(module: "Op") -> set[str]:
    """Return the float types that a program's tensors and operations have."""
    elements = {type.element for op in module.walk() for type in (*op.types, *op.operand_types)}
    parts = {f"f{int(name[2:]) // 2}" if name in ("cf64", "cf128") else name for name in elements}
    return {name for name in parts if re.fullmatch(r"bf16|f16|f32|f64|f[468]E\w+", name)}


def quantises(module: "Op") -> bool:
    """Tell whether a program rounds floats to integers, where a last bit can change the result."""
    names = {"arith.fptosi", "arith.fptoui", *(f"math.{name}" for name in _ROUNDINGS)}
    return any(op.name in names for op in module.walk())


class FrontEnd(NamedTuple):
    name: str | None  # Of the one that a source's operations need.
    has_doubles: bool


def front_end(source: "Op") -> FrontEnd:
    names = (_FRONT_ENDS.get(op.name.split(".")[0]) for op in source.walk())
    types = (type.text for op in source.walk() for type in (*op.types, *op.operand_types))
    return FrontEnd(next(filter(None, names), None), any("f64" in text for text in types))
