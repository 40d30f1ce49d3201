"""Inputs drawn from a seed: `random`, `random:SEED` and `4x8xi32=random:SEED:LOW..HIGH`."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from halo_core._build.files import local_in
from halo_core._build.tensors import packed
from halo_core._cache.leases import Leases
from halo_core._cache.store import make_key
from halo_core._iree.signatures import Declared
from halo_core._values.artifacts import Value
from halo_core._values.errors import UsageError
from halo_core._values.programs import RawValue
from halo_core._values.tensor_types import TensorType

_NUMBER = r"-?\d{1,18}(?:\.\d+)?"
_RANDOM = re.compile(rf"(?:(\w+)=)?random(?::(\d{{1,18}}))?(?::({_NUMBER})\.\.({_NUMBER}))?")
_LIMIT = 16 << 30
_CHUNK = 1 << 20

Ranges = Mapping[int, tuple[float, float]]  # By the argument's position.


def is_random(value: Value) -> bool:
    return isinstance(value, str) and re.match(r"\s*(\w+=)?random", value) is not None


def spelled_out(
    values: Sequence[Value], arguments: Callable[[], Sequence[Declared | None]]
) -> list[Value]:
    """Return the inputs, with a typed one for each argument that a bare `random` stands for."""
    bare = [n for n, v in enumerate(values) if is_random(v) and "=" not in str(v)]
    if not bare:
        return list(values)
    if bare != [len(values) - 1]:
        raise UsageError("--input=random fills every remaining argument, so it must come last.")
    filled = list(values[:-1])
    for number, type in list(enumerate(arguments()))[len(filled) :]:
        if type is None or None in type.shape:
            raise UsageError(
                f"argument {number} is {type or 'not a tensor'}, so random cannot size it. "
                "Give it an --input of its own, such as 4x8xf32=random or 3."
            )
        filled.append(f"{type}={str(values[-1]).strip()}")
    return filled


def has_open_range(value: Value) -> bool:
    return is_random(value) and ".." not in str(value)


def prepare(
    leases: Leases, text: str, position: int, ends: tuple[float, float] | None = None
) -> RawValue:
    """Return one argument, uniform over the range in `text`, or else `ends`.

    With neither, floats are from -1 to 1, and integers are 0 or 1.
    """
    if not (found := _RANDOM.fullmatch(text.strip())):
        raise UsageError(f"{text.strip()!r} is not random, random:SEED or random:SEED:LOW..HIGH.")
    type, seed = TensorType.parse(found[1]), int(found[2] or 0)
    low, high = float(found[3] or (0 if type.is_integer else -1)), float(found[4] or 1)
    is_whole = type.is_integer and ends == type.integer_range and type.dtype.itemsize == 8
    if ends and not is_whole:
        low, high = map(float, ends)
    if type.nbytes > _LIMIT:
        raise UsageError(f"{type} takes {type.nbytes:,} bytes; the limit for random is 16 GiB.")

    parts = type  # A complex number is a pair of floats.
    if type.element.startswith("c"):
        parts = TensorType((*type.shape, 2), f"f{int(type.element[2:]) // 2}")

    def write(folder: Path) -> None:
        import numpy as np

        with np.errstate(all="ignore"):
            stored = np.array([low, high]).astype(type.dtype).real.astype(float)
        if (
            low > high
            or not (stored == [low, high] if type.is_integer else np.isfinite(stored)).all()
        ):
            raise UsageError(f"{low:g}..{high:g} is not a range of {type.element} values.")
        # A bit generator's raw stream is the same on every NumPy; its distributions are not.
        stream = np.random.PCG64([seed, position])
        with (folder / "data.bin").open("wb") as file:
            for start in range(0, parts.size, _CHUNK):
                bits = stream.random_raw(min(_CHUNK, parts.size - start))
                offsets = (bits >> 11) * 2.0**-53 * (high - low + type.is_integer)
                # A float64 cannot hold each of the values of a 64-bit integer.
                values = (
                    bits if is_whole else low + (np.floor(offsets) if type.is_integer else offsets)
                )
                file.write(packed(values.astype(parts.dtype), type.element).tobytes())

    key = make_key(
        "tensor", "random", parts, seed, position, *(["all"] if is_whole else [low, high])
    )
    entry = leases.ensure(key, write)
    return RawValue(type, local_in(entry, "data.bin", text.strip()))
