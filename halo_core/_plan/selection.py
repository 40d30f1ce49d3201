"""Which cases the targets, `-k` and `-m` select, and in which edition."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from halo_core._plan.targets import Index
from halo_core._values import tags
from halo_core._values.cases import EDITIONS, Case
from halo_core._values.devices import Device
from halo_core._values.errors import UsageError
from halo_core._values.simulations import SIMULATED


class CaseSelection(Struct, frozen=True):
    """The cases that targets name, narrowed by `-k` and `-m`."""

    settled: Sequence[Case]
    open_edition: Sequence[Case]  # Named without an edition.
    order: Mapping[str, int]
    name_pattern: re.Pattern[str]
    tag_test: tags.Test

    def all_editions(self, devices: Sequence[Device]) -> list[Case]:
        """Return every case that the filters let through on at least one of the devices."""
        return [
            case
            for case in self._named([*self.settled, *self.open_edition])
            if any(self._tagged(case, device) for device in devices)
        ]

    def on(self, device: Device, *, every_edition: bool = False) -> list[Case]:
        """Return the cases for a device. Filters come first, so `-m full` finds that edition."""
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
) -> CaseSelection:
    try:
        pattern = re.compile(name_pattern)
    except re.error as error:
        raise UsageError(f"-k {name_pattern!r} is not a regular expression: {error}.") from None
    test = tags.parse(tag_expression) if tag_expression.strip() else lambda _: True
    settled: list[Case] = []
    loose = [] if targets else list(cases.values())
    order = {case.name: number for number, case in enumerate(loose)}
    index = Index(cases, plugin_names)
    for target in targets:
        found, has_edition = index.find(target)
        (settled if has_edition else loose).extend(found)
        for case in found:
            order.setdefault(case.name, len(order))
    return CaseSelection(settled, loose, order, pattern, test)


def _rank(case: Case, device: Device) -> tuple[bool, bool, int]:
    """Put first the smallest edition on a CPU or the simulator, and `full` on a card."""
    sizes = ("", *EDITIONS)
    size = sizes.index(case.edition) if case.edition in sizes else len(sizes)
    is_slow = device.is_cpu or SIMULATED in device.tags
    return bool(unmet(case, device)), is_slow or case.edition != "full", size


def unmet(case: Case, device: Device) -> list[str]:
    return sorted(need for need in case.requires if not tags.parse(need)(device.tags))
