"""Tensors and weights from a seed, in bounded memory.

NumPy promises a bit generator's raw stream on every version, but not its distributions, so values
are made from the raw stream by exact arithmetic. Committed references depend on these bytes.
"""

import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halo_core._values.errors import Unavailable
from halo_core._values.tensor_types import ELEMENTS, TensorType

_CHUNK = 1 << 15  # Small enough to stay in the processor's cache. Any even size gives the same.
_ALIGNMENT = 64  # IREE maps an aligned parameter in place, and copies any other.


def chunks(
    type: TensorType, low: float, high: float, seed: int, name: str = ""
) -> Iterator[np.ndarray[Any, Any]]:
    """Yield the elements in order.

    Each name has a stream of its own; integer ranges include `high`.
    """
    stream = np.random.PCG64(int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode()).digest()))
    for start in range(0, type.size, _CHUNK):
        count = min(_CHUNK, type.size - start)
        words = stream.random_raw((count + 1) // 2).astype("<u8", copy=False).view("<u4")
        unit = words[:count] * 2.0**-32
        if type.is_integer:
            yield np.floor(low + unit * (high - low + 1)).astype(type.dtype)
        else:
            yield (low + unit * (high - low)).astype(np.float32).astype(type.dtype)


def array(type: str, low: float, high: float, seed: int, name: str = "") -> np.ndarray[Any, Any]:
    parsed = TensorType.parse(type)
    parts = [np.empty(0, parsed.dtype), *chunks(parsed, low, high, seed, name)]
    return np.concatenate(parts).reshape(parsed.shape)


def write_tensor(folder: Path, type: str, low: float, high: float, seed: int) -> None:
    with (folder / "tensor.bin").open("wb") as out:
        for chunk in chunks(TensorType.parse(type), low, high, seed):
            out.write(chunk.tobytes())


def write_weights(folder: Path, recipe: Path) -> None:
    loaded = json.loads(recipe.read_bytes())
    write_safetensors(folder / "weights.safetensors", loaded["tensors"], loaded["seed"])


def write_safetensors(path: Path, tensors: Mapping[str, Sequence[Any]], seed: int) -> None:
    """Stream `{key: (type, low, high)}` to `path`; the safetensors library needs all in memory."""
    types = {name: TensorType.parse(recipe[0]) for name, recipe in tensors.items()}
    header, end = {}, 0
    for name in sorted(types, key=lambda name: (types[name].nbytes % _ALIGNMENT != 0, name)):
        type = types[name]
        header[name] = {
            "dtype": ELEMENTS[type.element].safetensors,
            "shape": type.shape,
            "data_offsets": (end, end + type.nbytes),
        }
        end += type.nbytes
    if end > (free := shutil.disk_usage(path.parent).free):
        raise Unavailable(f"the weights need {end:,} bytes, and the cache has {free:,} free.")
    text = json.dumps(header, ensure_ascii=False).encode()  # IREE does not unescape keys.
    text += b" " * (-(len(text) + 8) % _ALIGNMENT)
    with path.open("wb") as out:
        out.write(len(text).to_bytes(8, "little") + text)
        for name in header:
            _, low, high = tensors[name]
            for chunk in chunks(types[name], low, high, seed, name):
                out.write(chunk.tobytes())
