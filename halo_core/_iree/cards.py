"""The GPUs in this machine, as IREE's runtime lists them, and the SKUs that they go by."""

import re
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import attrs

from halo_core._iree import backends
from halo_core._system.process import Finished, Supervisor
from halo_core._values.devices import Card, Device
from halo_core._values.errors import Unavailable
from halo_core._values.toolchain import Toolchain

UNNAMED = "unnamed"

_BRANDS = {"amd", "instinct", "radeon", "nvidia", "geforce", "tesla", "oam"}
# What a driver calls a card that it has no name for.
_GENERIC = re.compile(r"(amd|radeon|instinct|nvidia|gpu|graphics|device|unknown|gfx\w+|0x\w+|-)*")
_CHIPS = {
    "gfx908": "mi100",
    "gfx90a": "mi2[15]0x?",
    "gfx942": "mi3(00[ax]?|08x?|25x?)",
    "gfx950": "mi35[05]x?",
    "gfx1100": "(pro-)?w7[89]00|rx-7900",
    "gfx1101": "(pro-)?(w7700|v710)|rx-7[78]00",
    "gfx1200": "rx-9060",
    "gfx1201": "rx-9070|(ai-pro-)?r9700",
    "sm75": "t4|rtx-20[678]0",
    "sm80": "a100|a30",
    "sm86": "a10g?|a40|rtx-30[5-9]0|rtx-a[456]000",
    "sm89": "l4|l40s?|rtx-40[6-9]0",
    "sm90": "g?h[12]00",
    "sm120": "rtx-50[6-9]0",
}
# From the makers' data sheets, for one device as the runtime lists it: dense TFLOP/s on elements of
# 32, 16 and 8 bits, and GB/s.
_PEAKS = {
    "mi2(10|50)": (45.3, 181, 181, 1638),
    "mi250x": (47.9, 191.5, 191.5, 1638),
    "mi300a": (122.6, 980.6, 1961, 5300),
    "mi300x": (163.4, 1307, 2615, 5300),
    "mi325x": (163.4, 1307, 2615, 6000),
    "mi350x": (144.2, 2307, 4614, 8000),
    "mi355x": (157.3, 2517, 5033, 8000),
    "(pro-)?w7900": (61.3, 123, 123, 864),
    "rx-7900-xtx": (61.4, 123, 123, 960),
    "a100-.*40gb": (19.5, 312, 624, 1555),
    "a100-sxm4-80gb": (19.5, 312, 624, 2039),
    "h100-80gb-hbm3": (67, 989, 1979, 3350),
}


def peaks(sku: str) -> tuple[float, float, float, float] | None:
    return next((found for names, found in _PEAKS.items() if re.fullmatch(names, sku)), None)


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", text.lower())))


def sku(name: str, chip: str | None = None) -> str:
    """Return a card's SKU: `AMD Instinct MI300X VF` is `mi300x`. What tells boards apart stays."""
    if _GENERIC.fullmatch(slug(name)):
        return f"{UNNAMED}-{chip}" if chip else UNNAMED
    spelled = _spelled(name)
    instinct = re.search(r"\bmi-?(\d{2,3}[a-z]?)\b", slug(name.replace("MI250X", "", "/" in name)))
    return f"mi{instinct[1]}" if instinct else spelled


def _spelled(name: str) -> str:
    name = re.sub(r"MI250X ?/ ?MI250", "MI250", name)  # Both boards go by this one name.
    words = slug(name.partition(" (")[0]).split("-")
    return "-".join(word for word in words if word not in _BRANDS) or slug(name)


def chip_of_sku(sku: str) -> str | None:
    """Return the chip in a well-known card."""
    return next((c for c, names in _CHIPS.items() if re.match(rf"({names})(\W|$)", sku)), None)


def parse(dump: str) -> list[Card]:
    """Return the devices in what `--dump_devices` printed."""
    blocks = enumerate(dump.split("# --device=")[1:])
    cards = [attrs.evolve(_card(block), number=number) for number, block in blocks]
    # A driver may give every card one placeholder for a UUID, which then opens the first.
    uses = Counter(card.uri for card in cards)
    return [
        attrs.evolve(card, uri=f"{card.uri.partition('://')[0]}://{index}")
        if uses[card.uri] > 1 or card.uri.endswith("://GPU-XX")
        else card
        for index, card in enumerate(cards)
    ]


def _card(block: str) -> Card:
    uri, name, *_ = [*block.splitlines(), ""]
    uri, name = uri.strip(), name.lstrip("#").strip()
    fields = dict(re.findall(r"^(?:- )?([\w-]+): (.+?)\s*$", block, re.M))
    chip = backends.of(uri.partition(":")[0]).listed_chip(fields)
    drivers = ("driver_info", "amdhip64_dylib_path", "driver-max-cuda-version")
    driver = next((fields[key] for key in drivers if key in fields), None)
    found, alias = sku(name, chip), _spelled(name)
    return Card(uri, name, found, chip, driver, alias if alias not in ("", found) else None)


def listing_flags(device: Device) -> list[str]:
    """Return the flags with which `iree-run-module` lists the cards of a device's driver."""
    loading = backends.of(device.driver).loading_flags(device.run_flags)
    return [*loading, f"--dump_devices={device.driver}"]


def probe(
    supervisor: Supervisor, toolchain: Toolchain, driver: str, flags: Sequence[str]
) -> list[Card]:
    """Return the cards that one driver sees, of which there is at least one."""
    done = supervisor.run([toolchain.tool("iree-run-module"), *flags])
    vendors = backends.of(driver).vendor_listing
    more = supervisor.run(vendors).stdout if vendors and shutil.which(vendors[0]) else ""
    return listed(driver, done, more)


def listed(driver: str, done: Finished, vendor_listing: str, where: str = "") -> list[Card]:
    """Return the cards in a `--dump_devices`, with what the vendor's own tool printed added."""
    backend = backends.of(driver)
    cards, title = parse(done.stdout), backend.title
    if done.status and not backend.has_portable_code:  # It failed before the last one's chip.
        cards = [card for card in cards if card.chip]
    if not cards:
        raise Unavailable(f"no {title} device found{where} ({_why_none(done, title)}).")
    return _with_nvidia_smi(vendor_listing, cards)


def cpu(device: Device, name: str, cores: int) -> Card:
    """Return a CPU as a card. A time depends on the driver and on the cores, as on the model."""
    return Card(device.driver, name, f"{device.name}-{slug(name)}-{cores}c")


def emulated(device: Device) -> Card:
    """Return the card of a device that runs under its emulator."""
    name = Path(device.emulator[0]).name if device.emulator else "an emulator"
    return Card(device.driver, name, f"{device.name}-emulated", is_emulated=True)


def _why_none(done: Finished, title: str) -> str:
    said = re.sub(r"\S+\.[ch]c?:\d+: |FLAGS ERROR: .*|\x1b\[\d+m", "", done.stderr).strip()
    said = said.partition("\n")[0].rstrip(".; ")[:400]
    # HIP's driver asks for room for its list of cards, even when that is empty.
    if not done.status or re.search("allocations must be >0|ErrorNoDevice|ERROR_NO_DEVICE", said):
        return "its driver lists none"
    if not said or re.search(r"(library|libraries|dylib).*(not |n't )|load", said):
        return f"IREE could not load the {title} runtime"
    return f"its driver failed: {said}"


def _with_nvidia_smi(listing: str, cards: list[Card]) -> list[Card]:
    """Add the driver's version, and the chip where an old runtime does not print it."""
    known = {
        f"cuda://{uuid}": {"chip": f"sm{major}{minor}", "driver_version": version}
        for uuid, major, minor, version in re.findall(r"(GPU-\S+), (\d+)\.(\d), (\S+)", listing)
    }
    return [attrs.evolve(card, **known.get(card.uri, {})) for card in cards]
