"""From a `--device` to a declared device and, where the job will run, a card to run it on."""

import contextlib
import functools
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import attrs

from halo_core._build.compiling import Compiler
from halo_core._cache.leases import Cache, Leases
from halo_core._iree import backends, cards, compiler, targets
from halo_core._iree.flags import names_cpu
from halo_core._system import machine
from halo_core._values.devices import Card, Device, Place, chip_of
from halo_core._values.errors import Failure, Unavailable, UsageError, nearest
from halo_core._values.toolchain import Toolchain

# Returns the cards of a device's driver, or raises `Unavailable`.
Probe = Callable[[Device], Sequence[Card]]
# Tells whether the compiler knows a device's chip.
Accepts = Callable[[Device], bool]

_CARD = re.compile(r"(.+):(\d{1,9}|(?:GPU-)?[0-9a-f-]{16,40})", re.I)


@attrs.frozen
class Choice:
    """A `--device`, with what else decides its place."""

    text: str
    runs: bool  # Whether the job needs a card.
    sku: str | None = None
    run_flags: tuple[str, ...] = ()

    def parts(self, devices: Mapping[str, Device]) -> tuple[str, str | None]:
        """Return the name of the device or the driver, and the card's number or UUID."""
        if found := _CARD.fullmatch(name := self.text.strip()):
            return found[1], found[2]
        device = devices.get(name) or backends.for_chip(name) or Device(name, name)
        return name, backends.of(device.driver).default_card([*device.run_flags, *self.run_flags])


def prober(cache: Cache, toolchain: Callable[[], Toolchain]) -> Probe:
    """Return a probe of this machine, which asks each driver once."""

    @functools.cache
    def listed(driver: str, *flags: str) -> Sequence[Card] | Unavailable:
        try:
            return cards.probe(cache.supervisor, toolchain(), driver, flags)
        except (Unavailable, Failure) as error:
            return Unavailable(str(error))

    def probe(device: Device) -> Sequence[Card]:
        if device.emulator:
            if not shutil.which(device.emulator[0]):
                raise Unavailable(
                    f"no {device.name} device found: its emulator, {device.emulator[0]}, is not "
                    "installed. `halo pack` and --on take jobs to a real one."
                )
            return [cards.emulated(device)]
        if not device.is_cpu:
            found = listed(device.driver, *cards.listing_flags(device))
            if isinstance(found, Unavailable):
                raise found
            return found
        if aimed := list(filter(names_cpu, device.compile_flags)):
            with Leases(cache, device.name) as leases:
                if misfit := Compiler(leases, toolchain()).other_cpu(aimed):
                    raise Unavailable(f"no {device.name} device found: {misfit}")
        return [cards.cpu(device, machine.cpu_name(), machine.cores())]

    return probe


def acceptor(cache: Cache, toolchain: Callable[[], Toolchain]) -> Accepts:
    """Return a test that compiles one dispatch: with none, CUDA's back end takes any name."""

    @functools.cache
    def accepts(device: Device) -> bool:
        with Leases(cache, device.name) as leases:
            tool = Compiler(leases, toolchain())
            flags = tool.spelled(device.compile_flags)

            def attempt(folder: Path) -> dict[str, bool]:
                (folder / "probe.mlir").write_text(targets.ONE_DISPATCH)
                argv = compiler.command(toolchain(), "probe.mlir", flags)
                return {"accepted": not cache.supervisor.run(argv, folder).status}

            key = ["target", tool.digest, flags]
            return bool(leases.facts(key, attempt)["accepted"])

    return accepts


def resolve(
    choice: Choice, devices: Mapping[str, Device], probe: Probe, accepts: Accepts | None = None
) -> Place:
    """Return the place for a `--device`. It probes only if the job runs, or to tell the chip.

    With `accepts`, a chip that no plugin declares gets a device if the compiler knows it.
    """
    name, wanted = choice.parts(devices)
    device, card, problem = devices.get(name), None, None

    def cards_of(device: Device) -> Sequence[Card]:
        return probe(attrs.evolve(device, run_flags=(*device.run_flags, *choice.run_flags)))

    if device is None and name not in choices(devices):
        device = _on_demand(name, devices, accepts)
    try:
        if device is None and (chip := os.environ.get(backends.of(name).chip_variable, "").strip()):
            device = _for_chip(name, chip, devices, accepts)
        if device is None:
            card = _pick(cards_of(Device(name, name)), wanted or "0", name)
            device = _for_chip(name, card.chip, devices, accepts)
        elif choice.runs:
            card = _card_for(device, wanted, cards_of(device))
    except Unavailable as error:
        problem = str(error)
    return placed(device or Device(name, name, tags={name}), card, choice.sku, problem)


def _on_demand(name: str, devices: Mapping[str, Device], accepts: Accepts | None) -> Device:
    """Return the device for a name such as `hip-gfx1150`, `cuda-sm87` or `sm_87`."""
    if not accepts or not (plain := backends.for_chip(name)):
        raise UsageError(f"there is no device {name!r}.{nearest(name, choices(devices))}")
    chip, driver = chip_of(plain), plain.driver
    try:
        device = _for_chip(driver, chip, devices, accepts)
    except Unavailable:
        hint = nearest(name, choices(devices))
        raise UsageError(f"there is no device {name!r}: the compiler lacks {chip}.{hint}") from None
    if chip_of(device) != chip:
        raise UsageError(
            f"there is no device {name!r}: the compiler lacks {chip}. Such a card runs "
            f"{device.name}, which --device {driver} picks for it."
        )
    return device


def choices(devices: Mapping[str, Device]) -> list[str]:
    """Return what `--device` takes: each device, and each GPU driver."""
    drivers = (device.driver for device in devices.values() if not device.is_cpu)
    return list(dict.fromkeys([*devices, *drivers]))


def survey(
    devices: Mapping[str, Device], probe: Probe, sku: str | None, wanted: Iterable[str]
) -> dict[str, list[Place]]:
    """Return, for each of the `wanted` choices, a place on every card that suits it."""

    def places(choice: str) -> Iterator[Place]:
        with contextlib.suppress(Unavailable):
            for index in range(len(probe(devices.get(choice) or Device(choice, choice)))):
                yield resolve(Choice(f"{choice}:{index}", True, sku), devices, probe)

    return {choice: [place for place in places(choice) if not place.problem] for choice in wanted}


def placed(device: Device, card: Card | None, sku: str | None, problem: str | None = None) -> Place:
    """Return the place, with its device's tags completed. `sku` stands in for the card's own."""
    card = attrs.evolve(card, sku=sku, alias=None) if card and sku else card
    sku = card.sku if card else sku
    tags = {device.name, "cpu" if device.is_cpu else "gpu", sku, card.alias if card else None}
    own = device.tags.union(filter(None, tags))
    return Place(attrs.evolve(device, tags=own, sku=sku), card, problem)


def _for_chip(
    driver: str, chip: str | None, devices: Mapping[str, Device], accepts: Accepts | None
) -> Device:
    """Return the device for a chip or, for NVIDIA, the newest older one that the compiler has."""
    family = {d.name: d for d in devices.values() if d.driver == driver}
    if chip is None:
        raise Unavailable(f"cannot tell the card's chip. Name the device: {', '.join(family)}.")
    backend, plain = backends.of(driver), backends.for_chip(chip)
    fitting = [d for d in family.values() if chip_of(d) and backend.runs_on(d, chip)]
    if accepts and plain and chip not in map(chip_of, fitting):
        fitting += filter(accepts, [plain])
    if not fitting:
        raise Unavailable(f"no device is declared for {chip}, and the compiler has no such target.")

    def nearness(device: Device) -> tuple[int, bool]:
        target = chip_of(device) or ""
        return backend.generation(target), device.name == f"{driver}-{target}"

    def is_usable(device: Device) -> bool:
        """An old release lacks the newest PTX. A plugin's own device is taken on trust."""
        is_plain = backend.has_portable_code and device == backends.for_chip(chip_of(device) or "")
        return not accepts or not is_plain or accepts(device)

    fitting.sort(key=nearness, reverse=True)
    return next(filter(is_usable, fitting), fitting[0])


def _pick(cards: Sequence[Card], wanted: str, name: str) -> Card:
    """Return a card by its number or its UUID."""

    def bare(uuid: str) -> str:
        return uuid.lower().removeprefix("gpu-").replace("-", "")

    for number, card in enumerate(cards):
        if bare(wanted) in (str(number).zfill(len(wanted)), bare(card.uri.partition("://")[2])):
            return card
    has = f"{len(cards)}, from 0" if len(wanted) < 10 else ", ".join(card.uri for card in cards)
    raise Unavailable(f"there is no {name}:{wanted}; this machine has {has}.")


def _card_for(device: Device, wanted: str | None, found: Sequence[Card]) -> Card:
    name = device.name if device.is_cpu else device.driver
    candidates = found if wanted is None else [_pick(found, wanted, name)]
    for card in candidates:
        if backends.of(device.driver).runs_on(device, card.chip):
            return card
    others = ", ".join(f"{card.name} ({card.chip})" for card in candidates)
    raise Unavailable(f"no {device.name} device found, only {others}.")
