"""What a client and its workers tell each other."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from halo_core._cache.store import fingerprint, sha256
from halo_core._plan.registry import Plugin
from halo_core._system import sources
from halo_core._values.devices import Device, Place
from halo_core._values.options import Options
from halo_core._values.toolchain import Toolchain
from halo_core._values.version import __version__

CORES = "halo-compile"  # The Dask resource. A card's is named after its device.

# A client's files: the digest of each, by its absolute path there.
Files = Mapping[Path, str]


@attrs.frozen
class Wanted:
    """One of the client's toolchains."""

    toolchain: Toolchain
    digest: str
    platform: str
    release: str | None  # If it was asked for by number, a worker may install it.


@attrs.frozen
class RunConfig:
    """The options, plugins and toolchains that a worker must match."""

    run: str
    options: Options
    plugins: Mapping[str, str]  # The installed ones, as `describe` has them.
    plugin_files: Mapping[str, Path]  # By module name.
    files: Files
    devices: Mapping[str, Device]
    toolchains: Sequence[Wanted]  # The first looks for cards. A later call may have more.
    data_folder: Path
    is_local: bool  # The workers see the client's own files.

    def resource(self, *parts: str) -> str:
        """Return the name of a Dask resource that only workers admitted to this run have."""
        return " ".join([self.run, *parts])


@attrs.frozen
class Offer:
    """The devices and cores of an admitted worker."""

    places: Mapping[str, Sequence[Place]]  # By `--device`, one for each card.
    cpu: str  # Equal where `host` is the same target.
    name: str = ""
    cores: int = 0

    def slots(self, device: str, sku: str | None = None) -> int:
        cards = (place.card for place in self.places.get(device, ()))
        return sum(card is not None and sku in (None, card.sku) for card in cards)


@attrs.frozen
class RemoteCall:
    """A method of `worker_process.Server`, with its pickled arguments and their files."""

    method: str
    arguments: bytes
    files: Files


@attrs.frozen
class Reply:
    """What the method returned, pickled, and the mode and bytes of each file for the client."""

    value: bytes
    files: Mapping[Path, tuple[int, bytes]]


def inside(root: Path, path: Path) -> Path:
    """Return where a client's absolute path lies in a worker's copy of its files."""
    return root / path.relative_to(path.anchor)


def platform() -> str:
    return f"{sys.platform} {os.uname().machine}"


def core() -> str:
    """Describe this halo. Clients of other releases call this too, so it keeps its name."""
    return _with_code(__version__, Path(__file__).parents[1])


def describe(plugins: Sequence[Plugin]) -> dict[str, str]:
    """Return each installed plugin, by its version and its code.

    Its data files travel with the jobs.
    """
    found = {}
    for plugin in plugins:
        if plugin.version is not None and plugin.distribution != "halo-core":
            file = sources.locate(plugin.module)
            is_package = "." in plugin.module or file.name == "__init__.py"
            found[plugin.name] = _with_code(plugin.version, file.parent if is_package else file)
    return found


def _with_code(version: str, place: Path) -> str:
    files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
    return f"{version} (code {fingerprint(list(map(sha256, files)))[:12]})"
