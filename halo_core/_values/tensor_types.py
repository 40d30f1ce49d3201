"""Tensor types as IREE's tools spell them, such as `2x64xf16`."""

import functools
import math
import re
from typing import TYPE_CHECKING, Any, NamedTuple

from halo_core._values.errors import UsageError, nearest

if TYPE_CHECKING:
    import numpy as np


class Element(NamedTuple):
    size: int
    numpy: str
    safetensors: str


ELEMENTS = {
    "i1": Element(1, "bool", "BOOL"),
    **{f"i{n}": Element(n // 8, f"int{n}", f"I{n}") for n in (8, 16, 32, 64)},
    **{f"si{n}": Element(n // 8, f"int{n}", f"I{n}") for n in (8, 16, 32, 64)},
    **{f"ui{n}": Element(n // 8, f"uint{n}", f"U{n}") for n in (8, 16, 32, 64)},
    **{f"f{n}": Element(n // 8, f"float{n}", f"F{n}") for n in (16, 32, 64)},
    "bf16": Element(2, "bfloat16", "BF16"),
    "f8E4M3FN": Element(1, "float8_e4m3fn", "F8_E4M3"),
    "f8E4M3FNUZ": Element(1, "float8_e4m3fnuz", "F8_E4M3FNUZ"),
    "f8E5M2": Element(1, "float8_e5m2", "F8_E5M2"),
    "f8E5M2FNUZ": Element(1, "float8_e5m2fnuz", "F8_E5M2FNUZ"),
    "f8E8M0FNU": Element(1, "float8_e8m0fnu", "F8_E8M0"),
    "cf64": Element(8, "complex64", "C64"),
    "cf128": Element(16, "complex128", "C128"),
}
# Integers that share a byte, the first in its low bits, by their width. In NumPy each has a byte.
PACKED = {f"{sign}i{bits}": bits for bits in (2, 4) for sign in ("", "s", "u")}


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    element: str

    @classmethod
    @functools.lru_cache(1024)  # A suite's thousands of values have few types.
    def parse(cls, text: str) -> "TensorType":
        found = re.fullmatch(r"((?:[0-9]{1,18}x)*)([a-zA-Z]\w*)", text.strip())
        if not found:
            raise UsageError(f"{text!r} is not a tensor type such as 2x64xf16.")
        sizes, element = found.groups()
        if element not in ELEMENTS and element not in PACKED:
            raise UsageError(f"{text!r} has an unknown element type.{nearest(element, ELEMENTS)}")
        return cls(tuple(int(size) for size in sizes.split("x")[:-1]), element)

    @classmethod
    def of(cls, array: "np.ndarray[Any, Any]") -> "TensorType":
        for name, element in ELEMENTS.items():
            if element.numpy == array.dtype.name:
                return cls(array.shape, name)
        raise UsageError(f"IREE has no element type for NumPy's {array.dtype}.")

    def __str__(self) -> str:
        return "x".join([*map(str, self.shape), self.element])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        if self.element in PACKED:
            return -(-self.size * PACKED[self.element] // 8)
        return self.size * ELEMENTS[self.element].size

    @property
    def is_integer(self) -> bool:
        return "i" in self.element

    @property
    def integer_range(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type. A signless one counts as signed."""
        bits = int(self.element.lstrip("sui"))
        low = 0 if self.element in ("i1", f"ui{bits}") else -(1 << bits - 1)
        return low, low + (1 << bits) - 1

    @property
    def fits_npy(self) -> bool:
        """Whether NumPy has this element type of its own, so that a `.npy` file can hold it."""
        return not self.element.startswith(("bf", "f8")) and self.element not in PACKED

    @property
    def dtype(self) -> "np.dtype[Any]":
        import numpy as np

        if self.element in PACKED:
            return np.dtype("uint8" if self.element.startswith("u") else "int8")
        if not self.fits_npy:
            import ml_dtypes  # noqa: F401  Registers its types with NumPy.
        return np.dtype(ELEMENTS[self.element].numpy)


def default_atol(element: str) -> float:
    """Return the tolerance of a case that gives none: exact for integers, tight for floats."""
    if "i" in element or element.startswith("f8"):
        return 0.0
    return {"f16": 1e-3, "bf16": 1e-2}.get(element, 1e-4)
