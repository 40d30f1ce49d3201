"""A job: one case on one device, compiled one way by one toolchain."""

import re

import attrs

from halo_core._values.artifacts import Artifact
from halo_core._values.cases import STAGES, Case, Module, Variant
from halo_core._values.devices import Place
from halo_core._values.expectations import Golden, Xfail
from halo_core._values.importers import Importer
from halo_core._values.records import label
from halo_core._values.toolchain import Toolchain


@attrs.frozen(kw_only=True)
class Job:
    """A plain value, which can be pickled."""

    case: Case  # As it is on this device.
    place: Place
    variant: Variant
    toolchain: Toolchain
    flags: tuple[str, ...] = ()
    tuning_spec: Artifact | None = None
    benchmark_flags: tuple[str, ...] = ()
    xfails: tuple[Xfail, ...] = ()
    goldens: tuple[Golden, ...] = ()  # Of several for one metric, the last holds.
    golden_warnings: tuple[str, ...] = ()  # About goldens that nearly apply.
    skip: str | None = None
    # Its modules hold every compiler flag already, and `flags` are only for the record.
    flags_are_settled: bool = False
    reference: str | None = None  # What computes the right outputs, in place of the case's own.
    reference_job: "Job | None" = None  # For a reference that is another device or toolchain.
    outputs: tuple[str, ...] = ()  # Where to save each result, as `--output` spells it.
    deep: bool = False  # Whether each dispatch is judged too.
    # A pack of format 1 has its random inputs in fixed ranges, and no launch that echoes inputs.
    is_from_first_pack: bool = False
    importer: Importer | None = None  # For a module that is not MLIR.
    dims: tuple[tuple[str, int | None], ...] = ()  # Sizes for the importer, by name.

    @property
    def modules(self) -> tuple[Module, ...]:
        return self.variant.modules or self.case.modules

    def spec(self, module: Module) -> Artifact | None:
        return self.tuning_spec or self.variant.tuning_spec or module.tuning_spec

    def without_goldens(self) -> "Job":
        return attrs.evolve(self, goldens=(), golden_warnings=())

    def reach(self, goal: str) -> str:
        """Return the last stage that a command with this goal takes the job to."""
        return min(goal, self.case.last_stage, key=STAGES.index)

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w@.-]+", "-", self.label).lstrip(".-")[-150:]

    @property
    def label(self) -> str:
        return label(self.case.name, self.place.device.name, self.variant.name)
