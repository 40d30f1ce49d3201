"""The numbers in an attribute."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from halo_core._interpreter import elements
from halo_core._interpreter.elements import Array
from halo_core._interpreter.errors import Unsupported
from halo_core._ir import Elements


def array(value: Elements, resources: Mapping[str, str] | None = None) -> Array:
    """Return a float, or the elements of a tensor, in their own type."""
    shape, element = value.type.shape, value.type.element
    if value.is_resource:
        if (digits := (resources or {}).get(value.text)) is None:
            raise Unsupported(f"the module lacks the data of its resource {value.text[:80]}.")
        return elements.from_bytes(bytes.fromhex(digits), shape, element)
    if value.text.startswith('"'):
        return elements.from_bytes(bytes.fromhex(value.text[3:-1]), shape, element)
    words = re.findall(r"[\w.+-]+", value.text.replace("true", "1").replace("false", "0"))
    stored = elements.dtype(element)
    if elements.is_integer(element):
        numbers = np.array([int(word) % 2**64 for word in words], np.uint64).view(np.int64)
        flat = elements.wrapped(numbers, elements.bits(element)).astype(stored)
    else:
        part = np.empty(0, stored).real.dtype
        flat = np.array([_float(word, part) for word in words], part).view(stored)
    return np.broadcast_to(flat[0], shape) if flat.size == 1 else flat.reshape(shape)


def _float(word: str, stored: np.dtype[Any]) -> float:
    if word.startswith("0x"):
        return float(np.array(int(word, 16), f"u{stored.itemsize}").view(stored))
    return float(word)
