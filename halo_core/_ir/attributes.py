"""Attributes as Python values."""

import functools
import re
from typing import Any, NamedTuple

from halo_core._ir import affine, syntax
from halo_core._ir.syntax import STRING
from halo_core._ir.types import FunctionType, Type

Symbol = tuple[str, ...]

_SHORT = 2000  # Characters. A longer attribute is data, and is not kept in the memo.
_NUMBER = re.compile(r"(-?\d[\w.+-]*)(?: : (\w+))?")
_PARAMETER = re.compile(rf"#\w+\.parameter\.named<(?:({STRING})::)?({STRING})")


class Elements(NamedTuple):
    """A float or a tensor's elements, unread: `1.5`, `[1, 2]`, `"0x0102"` or a resource's name."""

    text: str
    type: Type
    is_resource: bool = False


class Parameter(NamedTuple):
    """A tensor that a parameter file holds."""

    scope: str
    key: str
    type: Type


class Opaque(NamedTuple):
    """An attribute that only its own dialect can read."""

    text: str

    @property
    def case(self) -> str:
        """An enumeration's value, however the release prints it: `#gpu<dim x>` or `#gpu.dim<x>`."""
        return str(re.findall(r"\w+", self.text)[-1])


def decode(text: str) -> Any:
    """Return an attribute's value. Lists are tuples, and a unit attribute is True."""
    return _memoized(text) if len(text) < _SHORT else _decode(text)


def _decode(text: str) -> Any:
    if text in ("", "unit", "true", "false"):
        return text != "false"
    if found := _NUMBER.fullmatch(text):
        type = Type.parse(found[2] or ("f64" if "." in text else "i64"))
        return int(found[1], 0) if "i" in type.element else Elements(found[1], type)
    match text[0]:
        case '"':
            return syntax.unquoted(re.findall(STRING, text)[0])
        case "@":
            return tuple(map(syntax.unquoted, re.findall(rf"@({STRING}|[\w$.-]+)", text)))
        case "[":
            return tuple(map(decode, syntax.split(text[1:-1])))
        case "{":
            pairs = syntax.entries(text[1:-1]).items()
            return {syntax.unquoted(name): decode(value) for name, value in pairs}
        case "(":
            return FunctionType.parse(text)
    return _bracketed(text) if "<" in text else Opaque(text) if "#" in text else Type.parse(text)


_memoized = functools.lru_cache(8192)(_decode)


def _bracketed(text: str) -> Any:
    """Return an attribute such as `dense<1> : tensor<2xi32>`."""
    start, end = text.index("<"), syntax.after_brackets(text, 0)
    name, inside, type = text[:start], text[start + 1 : end - 1], text[end:].removeprefix(" : ")
    if name == "array":
        return tuple(map(decode, syntax.split(inside.partition(":")[2])))
    if name == "affine_map":
        return affine.parse(inside)
    if name in ("dense", "dense_resource"):
        return Elements(inside, Type.parse(type), name != "dense")
    if name == "#util.composite":
        return tuple(map(decode, syntax.split(syntax.split(inside)[1][1:-1])))
    if name == "#complex.number":
        return Elements(inside.partition(" ")[2], Type.parse(type))
    if found := _PARAMETER.match(text):
        scope, key = map(syntax.unquoted, found.groups(""))
        return Parameter(scope, key, Type.parse(type))
    is_type = name in ("tensor", "vector", "memref", "complex") or name.startswith("!")
    return Type.parse(text) if is_type else Opaque(text)
