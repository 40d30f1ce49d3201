"""Each kernel's registers, spills and shared memory, on both sides of a comparison."""

from halo_core._commands.compare.matching import match
from halo_core._commands.compare.record import KernelChange
from halo_core._iree import backends
from halo_core._iree.dispatches import Dispatch
from halo_core._run.trials import Trial


def kernels(base: Trial, head: Trial) -> list[KernelChange]:
    """Return each AMD kernel's resources on both sides; those that grew most come first."""
    if not backends.of(head.job.place.device.driver).has_kernel_resources:
        return []
    sides = [_resources(trial) for trial in (base, head)]
    ours, theirs = ([dispatch for dispatch, _ in side] for side in sides)
    counts = {id(dispatch): found for side in sides for dispatch, found in side}
    rows = [
        KernelChange(
            base=old.name if old else None,
            head=new.name if new else None,
            base_resources=counts.get(id(old)),
            head_resources=counts.get(id(new)),
        )
        for old, new in match(ours, theirs)
    ]

    def growth(row: KernelChange) -> tuple[int, ...]:
        old, new = row.base_resources or {}, row.head_resources or {}
        order = ("vgpr_spills", "sgpr_spills", "vgprs", "shared_memory")
        return tuple(old.get(name, 0) - new.get(name, 0) for name in order)

    return sorted(rows, key=growth)


def _resources(trial: Trial) -> list[tuple[Dispatch, dict[str, int]]]:
    compiler, workload = trial.build.whole()
    with trial.runner.sharing():
        return [
            (Dispatch(name), dict(counts))
            for recipe in workload.recipes
            for name, counts in compiler.resources(recipe).items()
        ]
