"""What two compiles show without running either."""

from typing import Any

from halo_core._attempt import Attempt
from halo_core._compare.matching import match
from halo_core._iree.dispatches import Dispatch


def kernels(base: Attempt, head: Attempt) -> list[dict[str, Any]]:
    """Each AMD kernel's resources on both sides; those that grew most come first."""
    if head.job.place.device.driver not in ("hip", "amdgpu"):
        return []
    sides = [_resources(attempt) for attempt in (base, head)]
    ours, theirs = ([dispatch for dispatch, _ in side] for side in sides)
    counts = {id(dispatch): found for side in sides for dispatch, found in side}
    rows = [
        {
            "base": old and old.name,
            "head": new and new.name,
            "base_resources": counts.get(id(old)),
            "head_resources": counts.get(id(new)),
        }
        for old, new in match(ours, theirs)
    ]

    def growth(row: dict[str, Any]) -> tuple[int, ...]:
        old, new = row["base_resources"] or {}, row["head_resources"] or {}
        order = ("vgpr_spills", "sgpr_spills", "vgprs", "shared_memory")
        return tuple(old.get(name, 0) - new.get(name, 0) for name in order)

    return sorted(rows, key=growth)


def _resources(attempt: Attempt) -> list[tuple[Dispatch, dict[str, int]]]:
    workload = attempt.workload
    assert workload
    with attempt.sharing():
        return [
            (Dispatch(name), dict(counts))
            for recipe in workload.recipes
            for name, counts in workload.builder.resources(recipe).items()
        ]
