"""A recipe for seeded weights, read from a graph that is published without any."""

import json
import math
import re
from pathlib import Path

from halo_core import HaloError

PARAMETER = re.compile(r'\.parameter\.named<"model"\s*::\s*"([^"]+)">\s*:\s*tensor<(\w+)>')


def _range(type: str) -> tuple[float, float]:
    """Matrices keep their input's variance; the rest are gains and quantisation scales."""
    shape = [int(size) for size in re.findall(r"(\d+)x", type)]
    if len(shape) < 2 or shape[-1] == 1:
        return 0.9, 1.1
    bound = math.sqrt(3 / shape[-1])
    return -bound, bound


def from_mlir(folder: Path, mlir: Path) -> None:
    types = dict(PARAMETER.findall(mlir.read_text(encoding="utf-8")))
    if not types:
        raise HaloError(f'{mlir} names no parameters in the scope "model".')
    tensors = {key: [type, *_range(type)] for key, type in types.items()}
    (folder / "recipe.json").write_text(json.dumps({"seed": 42, "tensors": tensors}))
