"""Types, each known by its text."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from halo_core._ir import syntax

DYNAMIC = -(2**63)
_SHAPED = re.compile(r"(tensor|vector|memref)<((?:[\d?]+x)*)(complex<\w+>|[!\w.]+)(.*)>", re.S)
_BINDING = re.compile(r"![\w.]*dispatch\.tensor<\w+:(.*)>", re.S)
_COMPLEX = {"complex<f32>": "cf64", "complex<f64>": "cf128"}
_SPELLED = {ours: theirs for theirs, ours in _COMPLEX.items()}


class Type(NamedTuple):
    text: str
    # "scalar", "tensor", "vector", "memref", "binding" (a dispatch's view of a tensor), or "other".
    kind: str
    element: str = ""  # As `TensorType` spells it, or as MLIR does if halo has no name for it.
    shape: tuple[int, ...] = ()

    @staticmethod
    @functools.lru_cache(4096)
    def parse(text: str) -> "Type":
        if found := _BINDING.fullmatch(text):
            return Type.parse(found[1])._replace(text=text, kind="binding")
        if found := _SHAPED.fullmatch(text):
            shape = tuple(DYNAMIC if n == "?" else int(n) for n in found[2].split("x")[:-1])
            return Type(text, found[1], _COMPLEX.get(found[3], found[3]), shape)
        if re.fullmatch(r"complex<\w+>|\w+", text):
            return Type(text, "scalar", _COMPLEX.get(text, text))
        return Type(text, "other")

    @staticmethod
    def tensor(shape: Sequence[int], element: str) -> "Type":
        sizes = "".join("?x" if size == DYNAMIC else f"{size}x" for size in shape)
        return Type.parse(f"tensor<{sizes}{_SPELLED.get(element, element)}>")

    def __str__(self) -> str:
        return self.text

    @property
    def is_tensor(self) -> bool:
        return self.kind == "tensor"

    @property
    def plain(self) -> "Type":
        """The type, less a tensor's encoding."""
        return Type.tensor(self.shape, self.element) if self.is_tensor else self

    @property
    def strides(self) -> tuple[int, ...] | None:
        """A memref's strides, if its layout names them."""
        if not (found := re.search(r"strided<\[(.*?)\]", self.text)):
            return None
        return tuple(DYNAMIC if one == "?" else int(one) for one in syntax.split(found[1]))

    def sizes(self, dynamic: Iterator[Any]) -> tuple[int, ...]:
        """Return the shape, taking each dynamic size from `dynamic`."""
        return filled(self.shape, dynamic)


def filled(static: Sequence[int], dynamic: Iterator[Any]) -> tuple[int, ...]:
    """Return a list of sizes or offsets, with each dynamic one taken from `dynamic`."""
    return tuple(int(next(dynamic)) if size == DYNAMIC else size for size in static)


class FunctionType(NamedTuple):
    inputs: tuple[Type, ...]
    results: tuple[Type, ...]

    @staticmethod
    @functools.lru_cache(4096)
    def parse(text: str) -> "FunctionType":
        middle = syntax.after_brackets(text, 0)
        given = text[middle:].removeprefix(" -> ")
        lists = text[1 : middle - 1], given[1:-1] if given.startswith("(") else given
        return FunctionType(*(tuple(map(Type.parse, syntax.split(each))) for each in lists))

    def __str__(self) -> str:
        taken, given = (", ".join(map(str, types)) for types in self)
        is_bare = len(self.results) == 1 and not given.startswith("(")
        return f"({taken}) -> {given if is_bare else f'({given})'}"
