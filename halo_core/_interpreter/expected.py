"""What a result should be, with its limits."""

import json
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from halo_core._interpreter.elements import Array, is_integer


class Expected(Struct, frozen=True, eq=False):
    """What one result should be, and how far an honest device may stray from it."""

    values: Array  # float64, complex128, or the result's own integer type.
    limit: Array  # The most by which each element may differ. Infinity leaves one unjudged.
    element: str
    rms: float = 1.0  # The most that the root mean square of error / limit may be.
    outliers: float = 0.0  # The share of the elements that may be over their limits.
    undefined: int = 0  # How many of the unjudged elements the program never defines.
    spread: float = 0.0  # The `distance` from `values` of the runs that round as a device might.
    is_sizeable: bool = False  # Whether those runs rule out a result of all zeros, or all NaN.
    out_of_bounds: str = ""  # An access that may be why some elements are undefined.
    ties: Array | None = None  # Elements with one number here are exact but for their order.

    def save(self, path: Path) -> None:
        fields = structs.asdict(self)
        arrays = {k: fields.pop(k) for k, v in [*fields.items()] if isinstance(v, np.ndarray)}
        with path.open("wb") as file:
            np.savez(file, rest=json.dumps(fields), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Expected":
        with np.load(path) as file:
            arrays = dict(file)
        return cls(**json.loads(str(arrays.pop("rest"))), **arrays)


def distance(values: Array, right: Array, element: str) -> float:
    """Return the RMS difference as a share of the RMS. For integers, whose size may mean nothing,
    it is at most the share that differ.
    """
    wide = complex if right.dtype.kind == "c" else float
    known = np.isfinite(right)
    ours, theirs = values[known].astype(wide), right[known].astype(wide)
    if np.array_equal(ours, theirs):
        return 0.0
    with np.errstate(all="ignore"):
        share = np.nan_to_num(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs), nan=np.inf)
    return float(min(share, (ours != theirs).mean()) if is_integer(element) else share)
