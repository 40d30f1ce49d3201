"""From targets, plugins and expectations to jobs. Nothing here touches a file or a device."""

import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import attrs

from halo_core import _tags
from halo_core._artifacts import Artifact
from halo_core._errors import UsageError, nearest
from halo_core._expectations import Expectations, Golden, Xfail
from halo_core._hardware import Place
from halo_core._targets import Index
from halo_core._toolchain import Toolchain
from halo_core._values import EDITIONS, STAGES, Case, Device, Module, Variant


@attrs.frozen(kw_only=True)
class Job:
    """One case on one device, compiled one way by one toolchain. It can be pickled."""

    case: Case  # As it is on this device.
    place: Place
    variant: Variant
    toolchain: Toolchain
    flags: tuple[str, ...] = ()
    tuning_spec: Artifact | None = None
    benchmark_flags: tuple[str, ...] = ()
    xfails: tuple[Xfail, ...] = ()
    goldens: tuple[Golden, ...] = ()
    skip: str | None = None
    # Its modules hold every compiler flag already, and `flags` are only for the record.
    flags_are_settled: bool = False

    @property
    def modules(self) -> tuple[Module, ...]:
        return self.variant.modules or self.case.modules

    def spec(self, module: Module) -> Artifact | None:
        return self.tuning_spec or self.variant.tuning_spec or module.tuning_spec

    def reach(self, goal: str) -> str:
        """The last stage that a command with this goal takes the job to."""
        return min(goal, self.case.last_stage, key=STAGES.index)

    @property
    def file_name(self) -> str:
        return re.sub(r"[^\w@.-]+", "-", self.label).lstrip(".-")[-150:]

    @property
    def label(self) -> str:
        variant = "" if self.variant.name == "default" else f", {self.variant.name}"
        return f"{self.case.name} on {self.place.device.name}{variant}"


@attrs.frozen
class Selection:
    """The cases that targets name, narrowed by `-k` and `-m`."""

    settled: Sequence[Case]
    open_edition: Sequence[Case]  # Named without an edition.
    order: Mapping[str, int]
    name_pattern: re.Pattern[str]
    tag_test: _tags.Test

    def all_editions(self, devices: Sequence[Device]) -> list[Case]:
        """Every case that the filters let through on at least one of the devices."""
        return [
            case
            for case in self._named([*self.settled, *self.open_edition])
            if any(self._tagged(case, device) for device in devices)
        ]

    def on(self, device: Device, *, every_edition: bool = False) -> list[Case]:
        """The filters come first, so that `-m full` finds an edition that is not the default."""
        settled, loose = (
            [case for case in self._named(cases) if self._tagged(case, device)]
            for cases in (self.settled, self.open_edition)
        )
        if not every_edition:
            editions: dict[str, list[Case]] = {}
            for case in loose:
                editions.setdefault(case.name.partition("@")[0], []).append(case)
            loose = [min(cases, key=lambda c: _rank(c, device)) for cases in editions.values()]
        return self._named([*settled, *loose])

    def _named(self, cases: Sequence[Case]) -> list[Case]:
        unique = {case.name: case for case in cases if self.name_pattern.search(case.name)}
        return sorted(unique.values(), key=lambda case: self.order[case.name])

    def _tagged(self, case: Case, device: Device) -> bool:
        if case.device:  # Its own tags say where it runs; the card's would select too much.
            return self.tag_test({*case.tags, case.edition})
        return self.tag_test({*case.tags, case.edition, *device.tags, device.name})


def select(
    cases: Mapping[str, Case],
    plugin_names: Mapping[str, str],
    targets: Sequence[str],
    name_pattern: str = "",
    tag_expression: str = "",
) -> Selection:
    try:
        pattern = re.compile(name_pattern)
    except re.error as error:
        raise UsageError(f"-k {name_pattern!r} is not a regular expression: {error}.") from None
    test = _tags.parse(tag_expression) if tag_expression.strip() else lambda tags: True
    settled: list[Case] = []
    loose = [] if targets else list(cases.values())
    order = {case.name: number for number, case in enumerate(loose)}
    index = Index(cases, plugin_names)
    for target in targets:
        found, has_edition = index.find(target)
        (settled if has_edition else loose).extend(found)
        for case in found:
            order.setdefault(case.name, len(order))
    return Selection(settled, loose, order, pattern, test)


def _rank(case: Case, device: Device) -> tuple[bool, bool, int]:
    """The smallest edition on a CPU and `full` on a GPU, among those that can run there."""
    sizes = ("", *EDITIONS)
    size = sizes.index(case.edition) if case.edition in sizes else len(sizes)
    return bool(unmet(case, device)), device.is_cpu or case.edition != "full", size


def unmet(case: Case, device: Device) -> list[str]:
    return sorted(need for need in case.requires if not _tags.parse(need)(device.tags))


def _for_device(case: Case, device: Device) -> Case:
    for tag, changes in case.overrides.items():
        if tag in device.tags:
            case = attrs.evolve(case, **changes)
    return case


def _golden_on(golden: Golden, place: Place) -> Golden:
    """A golden for a glob of SKUs becomes one for this SKU, if that matches."""
    if "*" in golden.on and place.card and fnmatch.fnmatchcase(place.card.sku, golden.on):
        return attrs.evolve(golden, on=place.card.sku)
    return golden


def jobs(
    selection: Selection,
    places: Sequence[Place],
    variant_names: Sequence[str],
    toolchain: Toolchain,
    variants: Callable[[Case, Device, Toolchain], Mapping[str, Variant]],
    expectations: Callable[[Case], Sequence[Expectations]],
    *,
    every_edition: bool = False,
    own_place: Callable[[Case, Place], Place] = lambda case, place: place,
) -> list[Job]:
    """A case that lacks a tag or a variant still makes a job, which is skipped and says why.

    `own_place` gives where a case goes in place of each of `places`.
    """
    offered: set[str] = set()

    def for_case(case: Case, place: Place) -> Iterator[Job]:
        device = place.device
        case = _for_device(case, device)
        files = expectations(case)
        available = variants(case, device, toolchain)
        offered.update(available)
        needs = [] if place.problem else unmet(case, device)
        for name in variant_names:
            skip = f"it needs a device with {' and '.join(needs)}." if needs else None
            if name not in available and not place.problem:
                skip = skip or f"it has no variant {name} on this device."
            yield Job(
                case=case,
                place=place,
                variant=available.get(name) or Variant(name),
                toolchain=toolchain,
                xfails=tuple(
                    rule
                    for file in files
                    for rule in file.xfails
                    if rule.covers(case.name) and rule.applies(device.tags, name, toolchain.version)
                ),
                goldens=tuple(
                    golden
                    for file in files
                    for golden in (_golden_on(g, place) for g in file.goldens.get(case.name, ()))
                    if golden.variant == name and golden.on in device.tags
                ),
                skip=skip,
            )

    placed = {
        (case.name, own_place(case, place)): case
        for place in places
        for case in selection.on(place.device, every_edition=every_edition)
    }
    planned = [job for (_, place), case in placed.items() for job in for_case(case, place)]
    for name in variant_names:
        if planned and name not in offered and not any(job.place.problem for job in planned):
            raise UsageError(f"no selected case has a variant {name!r}.{nearest(name, offered)}")
    return sorted(planned, key=lambda job: selection.order[job.case.name])
