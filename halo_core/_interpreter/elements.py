"""Element types: their widths, their precision, and their bytes.

Integers are signless, as in MLIR. They are held sign-extended, except that `i1` is 0 or 1.
"""

import functools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from halo_core._interpreter.errors import Unsupported
from halo_core._values.errors import UsageError
from halo_core._values.tensor_types import ELEMENTS

Array = NDArray[Any]

FLOATS = {
    **{name: element.numpy for name, element in ELEMENTS.items() if "i" not in name},
    "f8E4M3": "float8_e4m3",
    "f8E3M4": "float8_e3m4",
    "f8E4M3B11FNUZ": "float8_e4m3b11fnuz",
    "f6E2M3FN": "float6_e2m3fn",
    "f6E3M2FN": "float6_e3m2fn",
    "f4E2M1FN": "float4_e2m1fn",
}
_EXPONENT = 0x7FF << 52


class Precision(NamedTuple):
    # The most by which rounding changes a normal number, as a share of it.
    roundoff: float
    smallest_normal: float
    largest: float


def is_integer(element: str) -> bool:
    return "i" in element


@functools.cache
def bits(element: str) -> int:
    if element == "index":
        return 64
    found = re.fullmatch(r"[su]?i(\d+)", element)
    if found and 0 < int(found[1]) <= 64:
        return int(found[1])
    if element not in FLOATS:
        raise Unsupported(f"the interpreter does not know the element type {element}.")
    return int(re.findall(r"\d+", element)[0])


@functools.cache
def dtype(element: str) -> np.dtype[Any]:
    """Return the narrowest NumPy type that holds the element."""
    width = bits(element)
    if not is_integer(element):
        return np.dtype(FLOATS[element])
    return np.dtype(bool if width == 1 else f"int{max(8, 1 << (width - 1).bit_length())}")


@functools.cache
def precision(element: str) -> Precision:
    info = ml_dtypes.finfo(dtype(element))  # type: ignore[no-untyped-call]
    # The interpreter's own float64 rounds too, so it cannot vouch for f64's last five bits.
    roundoff = max(2.0 ** -(info.nmant + 1), 2.0**-48)
    return Precision(roundoff, float(info.smallest_normal), float(info.max))


def nearest(array: Array, element: str) -> Array:
    """Round float64 values to the element's precision, whether or not they are in its range."""
    if array.dtype.kind == "c":
        return np.asarray(nearest(array.real, element) + 1j * nearest(array.imag, element))
    roundoff, smallest_normal, _ = precision(element)
    binade = np.asarray(array.view(np.int64) & _EXPONENT).view(np.float64)
    step = np.minimum(np.maximum(binade, smallest_normal), 2.0**1023) * (2 * roundoff)
    return np.asarray(np.rint(array / step) * step)


def widened(array: Array) -> Array:
    """Return the values as int64, float64 or complex128."""
    kind = array.dtype.kind
    wide = np.int64 if kind in "biu" else np.complex128 if kind == "c" else np.float64
    return array.astype(wide, copy=False)


def wrapped(array: Array, width: int) -> Array:
    """Return the low bits of int64 values."""
    if width == 1:
        return np.asarray(array & 1)
    return array if width == 64 else np.asarray(array << (64 - width) >> (64 - width))


def signed(array: Array, width: int) -> Array:
    return -array if width == 1 else array


def unsigned(array: Array, width: int) -> Array:
    return np.asarray(array.astype(np.uint64) & np.uint64(2**width - 1))


def from_bytes(raw: Any, shape: Sequence[int], element: str) -> Array:
    """Read a buffer as an array, without a copy where NumPy has the element type.

    Elements narrower than a byte may be packed, lowest bits first, or have a byte each.
    """
    data, count, width = np.frombuffer(raw, np.uint8), math.prod(shape), bits(element)
    if width < 8 and data.size == -(-count * width // 8) != count:
        digits = np.unpackbits(data, bitorder="little")[: count * width].reshape(count, width)
        data = np.packbits(digits, axis=1, bitorder="little").ravel()
    # A target with 32-bit addresses stores `index` in four bytes.
    stored = dtype("i32" if element == "index" and data.size == 4 * count else element)
    if data.size != count * stored.itemsize:
        raise UsageError(f"{data.size} bytes are not a {'x'.join([*map(str, shape), element])}.")
    if is_integer(element) and width < 8:
        return wrapped(widened(data), width).astype(stored).reshape(shape)
    return data.view(stored).reshape(shape)


def to_bytes(array: Array, element: str) -> bytes:
    """Return the values as IREE stores them, rounded to the element type."""
    data, width = array.astype(dtype(element)).reshape(-1), bits(element)
    if 1 < width < 8:
        digits = np.unpackbits(data.view(np.uint8)[:, None], axis=1, bitorder="little")
        data = np.packbits(digits[:, :width], bitorder="little")
    return data.tobytes()
