"""A copy of a `.safetensors` file with one layer's weights out of place."""

import json
import math
import shutil
from pathlib import Path

from halo_core._values.errors import UsageError, nearest


def write(folder: Path, source: Path, key: str | None) -> None:
    """Move each element of one tensor along by one place; by default, of the middle matrix."""
    target = folder / "weights.safetensors"
    shutil.copyfile(source, target)
    with target.open("r+b") as file:
        length = int.from_bytes(file.read(8), "little")
        tensors = json.loads(file.read(length))
        tensors.pop("__metadata__", None)
        matrices = sorted(
            name for name, about in tensors.items() if sum(n > 1 for n in about["shape"]) > 1
        )
        names = matrices or sorted(tensors)
        key = key or names[len(names) // 2]
        if key not in tensors:
            raise UsageError(f"the weights have no {key}.{nearest(key, tensors)}")
        start, end = tensors[key]["data_offsets"]
        file.seek(8 + length + start)
        data = file.read(end - start)
        width = len(data) // math.prod(tensors[key]["shape"])
        file.seek(8 + length + start)
        file.write(data[width:] + data[:width])
