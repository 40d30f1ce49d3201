"""Devices as plugins declare them, and the cards in a machine that can run them."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Protocol

import attrs

from halo_core._values.cases import ANY_DEVICE, clean_flags, clean_name, name_set
from halo_core._values.simulations import SIMULATED

_CHIP = re.compile(r"gfx[0-9a-f]+|sm\d+")


@attrs.frozen
class Device:
    """Where a case runs, and the flags that compile for it.

    `driver` is IREE's. A chip's name among the `tags` (`gfx942`, `sm80`) lets halo detect it.
    halo sets `sku` on the device of a job, once it knows the card.

    `emulator` is a command that goes before `iree-run-module`; what it runs is never timed.
    `runtime` is a folder with the device's own build of IREE's runtime tools. Without one, a device
    for another architecture gets those of the release's wheel for it.
    """

    name: str = attrs.field(converter=clean_name)
    driver: str
    tags: frozenset[str] = attrs.field(default=(), converter=name_set, kw_only=True)
    compile_flags: tuple[str, ...] = attrs.field(default=(), converter=clean_flags, kw_only=True)
    run_flags: tuple[str, ...] = attrs.field(default=(), converter=clean_flags, kw_only=True)
    sku: str | None = attrs.field(default=None, kw_only=True)
    emulator: tuple[str, ...] = attrs.field(default=(), converter=clean_flags, kw_only=True)
    runtime: Path | None = attrs.field(
        default=None, converter=attrs.converters.optional(Path), kw_only=True
    )

    @property
    def is_cpu(self) -> bool:
        return self.driver.startswith("local")


@attrs.frozen
class Card:
    """One piece of hardware that can run a module."""

    uri: str
    name: str
    sku: str
    chip: str | None = None
    driver_version: str | None = None
    # The SKU spelled straight from the name, where that differs. Goldens under it hold too.
    alias: str | None = None
    is_emulated: bool = False
    number: int = 0  # Among its driver's cards.


class Host(Protocol):
    """Another machine: one that is reached over SSH, or that a pack was run on."""

    def runner(self, place: "Place", leases: Any) -> Any:
        """Return a runner for one job there."""

    def load(self) -> tuple[float, float, float]:
        """Return its cores' whole time, their busy time and halo's own, over the launches."""


@attrs.frozen
class Place:
    """A job's device, with its name and SKU among its tags, and its card or why it has none."""

    device: Device
    card: Card | None = None
    problem: str | None = None
    host: Host | None = None  # None is this machine.

    @property
    def is_emulated(self) -> bool:
        return self.card is not None and self.card.is_emulated

    @property
    def is_simulated(self) -> bool:
        return SIMULATED in self.device.tags

    @property
    def portable_uri(self) -> str:
        """The device for a script that others may run too: by its number, and not by its UUID."""
        number = self.card.number if self.card else 0
        return f"{self.device.driver}://{number}" if number else self.device.driver


def chip_of(device: Device) -> str | None:
    return next((tag for tag in sorted(device.tags) if _CHIP.fullmatch(tag)), None)


def specificity(tag: str, device: Device) -> int:
    """Rank one of a device's tags: the fewer machines it stands for, the higher."""
    ranks = {ANY_DEVICE: 0, "gpu": 1, device.driver: 2, device.name: 4, "cpu": 1, device.sku: 5}
    return ranks.get(tag, 3)


def matching(tags: Iterable[str], device: Device) -> list[str]:
    """Return those of `tags` that the device has, the most specific last."""
    found = (tag for tag in tags if tag == ANY_DEVICE or tag in device.tags)
    return sorted(found, key=lambda tag: specificity(tag, device))
