"""What a result should be, with its limits."""

import json
from pathlib import Path

import numpy as np
from msgspec import Struct, structs

from halo_core._interpreter.blocks import blocks
from halo_core._interpreter.elements import Array, is_integer


class Expected(Struct, frozen=True, eq=False):
    """What one result should be, and how far an honest device may stray from it."""

    values: Array  # A wider float, or the result's own integer type.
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
    wide, sums = complex if right.dtype.kind == "c" else float, np.zeros(4)
    with np.errstate(all="ignore"):
        for key in blocks(right.shape):
            known = np.isfinite(right[key])
            ours, theirs = (np.asarray(a[key])[known].astype(wide) for a in (values, right))
            squares = (np.linalg.norm(a) ** 2 for a in (ours - theirs, theirs))
            sums += np.array([*squares, np.count_nonzero(ours != theirs), ours.size])
        error, size, unequal, count = sums
        share = np.nan_to_num(np.sqrt(error / size), nan=np.inf) if unequal else 0.0
    return float(min(share, unequal / max(count, 1)) if is_integer(element) else share)
