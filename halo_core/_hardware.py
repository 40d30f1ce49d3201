"""From a `--device` to a declared device and, where the job will run, a card to run it on."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import attrs

from halo_core import _machine
from halo_core._errors import Failure, Unavailable, UsageError, nearest
from halo_core._iree.cards import Card, slug
from halo_core._values import Device

Probe = Callable[[str], Sequence[Card]]

_CHIP = re.compile(r"gfx[0-9a-f]+|sm\d+")


@attrs.frozen
class Place:
    """`device` has its name and its card's SKU among its tags. `problem` says why nothing runs."""

    device: Device
    card: Card | None = None
    problem: str | None = None


def resolve(
    choice: str, devices: Mapping[str, Device], probe: Probe, *, runs: bool, sku: str | None = None
) -> Place:
    """Hardware is probed only if the job `runs`, or if nothing else tells the chip."""
    found = re.fullmatch(r"(.+):(\d{1,9})", choice.strip())
    name, index = (found[1], int(found[2])) if found else (choice.strip(), None)
    if name not in devices and name not in (known := choices(devices)):
        raise UsageError(f"there is no device {name!r}.{nearest(name, known)}")
    device, card, problem = devices.get(name), None, None
    try:
        if device is None and name == "hip" and (chip := os.environ.get("ROCM_CHIP", "").strip()):
            device = _for_chip(name, chip, devices)
        if device is None:
            card = _pick(probe(name), index, name)
            device = _for_chip(name, card.chip, devices)
        elif runs:
            card = _card_for(device, index, probe)
    except (Unavailable, Failure) as error:
        problem = str(error)
    return placed(device or Device(name, name, tags={name}), card, sku, problem)


def choices(devices: Mapping[str, Device]) -> list[str]:
    """What `--device` takes: each device, and each GPU driver."""
    drivers = (device.driver for device in devices.values() if not device.is_cpu)
    return list(dict.fromkeys([*devices, *drivers]))


def survey(
    devices: Mapping[str, Device], probe: Probe, sku: str | None, wanted: Iterable[str]
) -> dict[str, list[Place]]:
    """For each of the `wanted` choices, a place on every card of this machine that suits it."""

    @functools.cache
    def cards(driver: str) -> Sequence[Card]:
        with contextlib.suppress(Unavailable, Failure):
            return probe(driver)
        return []

    def places(choice: str) -> Iterator[Place]:
        device = devices.get(choice) or Device(choice, choice)
        for index in range(1 if device.is_cpu else len(cards(device.driver))):
            yield resolve(f"{choice}:{index}", devices, cards, runs=True, sku=sku)

    return {choice: [place for place in places(choice) if not place.problem] for choice in wanted}


def placed(device: Device, card: Card | None, sku: str | None, problem: str | None = None) -> Place:
    card = attrs.evolve(card, sku=sku) if card and sku else card
    sku = card.sku if card else sku
    tags = {device.name, "cpu" if device.is_cpu else "gpu", *([sku] if sku else [])}
    return Place(attrs.evolve(device, tags=device.tags | tags), card, problem)


def _chip(device: Device) -> str | None:
    return next((tag for tag in sorted(device.tags) if _CHIP.fullmatch(tag)), None)


def _runs_on(target: str | None, chip: str | None) -> bool:
    """NVIDIA's PTX runs on every later card; AMD's code on its own chip alone."""
    if target and chip and target.startswith("sm") and chip.startswith("sm"):
        return int(target[2:]) <= int(chip[2:])
    return target is None or chip is None or target == chip


def _for_chip(driver: str, chip: str | None, devices: Mapping[str, Device]) -> Device:
    family = {d.name: _chip(d) for d in devices.values() if d.driver == driver}
    if chip is None:
        raise Unavailable(f"cannot tell the card's chip. Name the device: {', '.join(family)}.")
    fitting = {name: target for name, target in family.items() if target and _runs_on(target, chip)}
    if not fitting:
        raise Unavailable(f"no device is declared for {chip}. A plugin adds one in a few lines.")

    def nearness(name: str) -> tuple[int, bool]:
        target = fitting[name]
        return int(target[2:]) if target.startswith("sm") else 0, name == f"{driver}-{target}"

    return devices[max(fitting, key=nearness)]


def _pick(cards: Sequence[Card], index: int | None, name: str) -> Card:
    if index is not None and index >= len(cards):
        raise Unavailable(f"there is no {name}:{index}; this machine has {len(cards)}, from 0.")
    return cards[index or 0]


def _card_for(device: Device, index: int | None, probe: Probe) -> Card:
    if device.is_cpu:
        # A time depends on the driver and on the number of cores as well as on the model.
        name = _machine.cpu_name()
        sku = f"{device.name}-{slug(name)}-{_machine.cores()}c"
        return _pick([Card(device.driver, name, sku)], index, device.name)
    cards = probe(device.driver)
    candidates = cards if index is None else [_pick(cards, index, device.driver)]
    for card in candidates:
        if _runs_on(_chip(device), card.chip):
            return card
    others = ", ".join(f"{card.name} ({card.chip})" for card in candidates)
    raise Unavailable(f"no {device.name} device found, only {others}.")
