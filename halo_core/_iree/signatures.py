"""The types that a program declares, read from IR as the compiler itself prints it."""

import re
from typing import NamedTuple

from halo_core._values.errors import UsageError, nearest

_STRING = r'"(?:[^"\\]|\\.)*"'
_TENSOR = r"tensor<((?:[\d?]+x)*)(complex<\w+>|\w+)"
_COMPLEX = {"complex<f32>": "cf64", "complex<f64>": "cf128"}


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


def results(abi: str, function: str | None) -> list[Declared | None]:
    """Return the function's tensor results, from `--compile-to=abi`. None stands for any other."""
    bodies = {
        name.strip('"'): body
        for name, body in re.findall(
            rf"^  util\.func public @({_STRING}|[\w$.-]+)\(.*\n((?:   .*\n|  \^.*\n)*)", abi, re.M
        )
    }
    function = function or next(iter(bodies), "").removesuffix("$async")
    body = re.sub(_STRING, "", bodies.get(f"{function}$async") or bodies.get(function, ""))
    exports = re.findall(rf"(%\S+) = hal\.tensor\.export .*?: {_TENSOR}", body)
    types = {value: _declared(sizes, element) for value, sizes, element in exports}
    returned = re.findall(r"^    util\.return([^:\n]*)", body, re.M)[-1:]
    return [types.get(value) for line in returned for value in re.findall(r"%[^\s,]+", line)]


def arguments(abi: str, function: str | None) -> list[Declared | None]:
    """Return the arguments of a function, or of the only one. None stands for any but a tensor."""
    pattern = rf"^  util\.func public @({_STRING}|[\w$.-]+)\((.*)\n((?:   .*\n|  \^.*\n)*)"
    found = {name.strip('"'): rest for name, *rest in re.findall(pattern, abi, re.M)}
    names = [name for name in found if not name.endswith("$async")]
    if (name := function or (names[0] if len(names) == 1 else "")) not in found:
        raise UsageError(f"name a public function with --function.{nearest(name, names)}")
    body = re.sub(_STRING, "", found.get(f"{name}$async", found[name])[1])
    imports = rf"hal\.tensor\.import .*?(%\w+) +: !hal\.buffer_view -> {_TENSOR}"
    types = {
        value: _declared(sizes, element) for value, sizes, element in re.findall(imports, body)
    }
    # An argument that is unused, or only returned, has no import; the declaration may still say.
    declared = re.findall(rf"%input(\d+): {_TENSOR}", found[name][0])
    types = {f"%arg{n}": _declared(sizes, element) for n, sizes, element in declared} | types
    values = re.findall(r"(%\w+): ", re.sub(_STRING, "", found[name][0]))
    # The tools add an asynchronous function's two fences.
    return [types.get(v) for v in (values[:-2] if "coarse-fences" in found[name][0] else values)]


def reflected(declaration: str, side: str) -> list[Declared | None]:
    """Return each "input" or each "output", from the declaration that a compiled module keeps."""
    found = re.findall(rf"%{side}\d+: (?:tensor<((?:[\d?]+x)*)(\w+))?", declaration)
    return [_declared(sizes, element) if element else None for sizes, element in found]


def _declared(sizes: str, element: str) -> Declared:
    shape = tuple(None if n == "?" else int(n) for n in sizes.split("x")[:-1])
    return Declared(shape, _COMPLEX.get(element, element))


def float_types(ir: str) -> set[str]:
    """Return the float types that a program's tensors and operations have."""
    code = re.sub(_STRING, "", ir)
    return set(re.findall(r"(?:[<:]\s?|[\d?]x|\bto )(bf16|f16|f32|f64|f[468]E\w+)\b", code))


def quantises(ir: str) -> bool:
    """Tell whether a program rounds floats to integers, where a last bit can change the result."""
    rounding = r"= (arith\.fpto[su]i|math\.(round|roundeven|floor|ceil|trunc)) "
    return re.search(rounding, re.sub(_STRING, "", ir)) is not None


def front_end(source: str) -> str | None:
    """Return the name of the front end that a source's operations need."""
    names = {"torch": "torch", "tosa": "TOSA", "tm_tensor": "torch"}
    pattern = r'(?:^\s*|= )"?(stablehlo|[cmv]hlo|tosa|torch|tm_tensor)\.\w'
    found = re.search(pattern, source, re.M)
    return found and names.get(found[1], "StableHLO")
