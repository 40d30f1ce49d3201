"""The GPUs in this machine, as IREE's runtime lists them."""

import re
import shutil

import attrs

from halo_core._errors import Unavailable
from halo_core._process import Supervisor
from halo_core._toolchain import Toolchain


@attrs.frozen
class Card:
    """One piece of hardware that can run a module."""

    uri: str
    name: str
    sku: str
    chip: str | None = None
    driver_version: str | None = None


def slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((r|tm)\)", "", text.lower())))


def sku(name: str) -> str:
    """`AMD Instinct MI300X` is `mi300x`. All that tells two boards apart stays."""
    name = re.sub(r"MI250X ?/ ?MI250", "MI250", name)  # Both boards go by this one name.
    words = slug(name.partition(" (")[0]).split("-")
    brands = {"amd", "instinct", "radeon", "nvidia", "geforce", "tesla", "oam"}
    return "-".join(word for word in words if word not in brands) or slug(name)


def parse(dump: str) -> list[Card]:
    """The devices in what `--dump_devices` printed."""
    cards = []
    for block in dump.split("# --device=")[1:]:
        uri, name, *_ = [*block.splitlines(), ""]
        name = name.lstrip("#").strip()
        chip = re.search(r"^- gpu-arch-name: (\w+)", block, re.M)
        driver = re.search(r"^(?:driver_info|- amdhip64_dylib_path): (.+)", block, re.M)
        cards.append(
            Card(uri.strip(), name, sku(name), chip and chip[1], driver and driver[1].strip())
        )
    return cards


def probe(supervisor: Supervisor, toolchain: Toolchain, driver: str) -> list[Card]:
    """The cards that one driver sees, at least one."""
    done = supervisor.run([toolchain.tool("iree-run-module"), f"--dump_devices={driver}"])
    cards, title = parse(done.stdout), driver.upper() if driver in ("hip", "cuda") else driver
    if not cards:
        cause = f"IREE could not load the {title} runtime" if done.status else "IREE lists none"
        raise Unavailable(f"no {title} device found ({cause}).")
    return _with_capabilities(supervisor, cards) if driver == "cuda" else cards


def _with_capabilities(supervisor: Supervisor, cards: list[Card]) -> list[Card]:
    """IREE's CUDA driver prints only a card's name and UUID; `nvidia-smi` knows its chip."""
    if not (tool := shutil.which("nvidia-smi")):
        return cards
    query = "--query-gpu=uuid,compute_cap,driver_version"
    listing = supervisor.run([tool, query, "--format=csv,noheader"]).stdout
    known = {
        f"cuda://{uuid}": {"chip": f"sm{major}{minor}", "driver_version": version}
        for uuid, major, minor, version in re.findall(r"(GPU-\S+), (\d+)\.(\d), (\S+)", listing)
    }
    return [attrs.evolve(card, **known.get(card.uri, {})) for card in cards]
