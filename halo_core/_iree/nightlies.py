"""IREE's nightly builds: the wheels on a page of links, or in a folder."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

from packaging import tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from halo_core._cache.leases import Cache, Leases
from halo_core._cache.urls import download_in, redact
from halo_core._iree import toolchains
from halo_core._values.errors import Unavailable, UsageError

PAGE = "https://iree.dev/pip-release-links.html"

_WHEEL = re.compile(r"iree_base_(?:compiler|runtime)-[\w.-]+?\.whl")


def is_nightly(text: str) -> bool:
    return toolchains.is_release(text) and "rc" in text


def night(version: str) -> str:
    """Return the date in a nightly's version, as YYYYMMDD. A release's has none."""
    return version.partition("rc")[2]


def installer_options(cache: Cache, requirements: Sequence[str] = ()) -> list[str]:
    """Return where pip or uv is to look besides its index: IREE's page only for a nightly."""
    options, is_wanted = [], any(is_nightly(each.partition("==")[2]) for each in requirements)
    for place in cache.find_links or [PAGE] * is_wanted:
        found = cache.network.locate(_url(place))
        if found is not None:
            options += ["--find-links", str(found) if isinstance(found, Path) else found.url]
    return options


def published(leases: Leases) -> list[str]:
    """Return the nights that have a compiler and a runtime for this Python, oldest first."""
    places, supported = leases.cache.find_links or [PAGE], set(tags.sys_tags())
    packages: dict[Version, set[str]] = {}
    for name in {name for place in places for name in _wheels(leases, _url(place))}:
        with contextlib.suppress(InvalidWheelFilename):
            package, version, _, own = parse_wheel_filename(name)
            if is_nightly(str(version)) and not own.isdisjoint(supported):
                packages.setdefault(version, set()).add(package)
    if not (whole := sorted(version for version, found in packages.items() if len(found) == 2)):
        raise Unavailable(
            f"{redact(' and '.join(places))} has no nightly of IREE for this Python and platform."
        )
    return sorted(map(str, whole), key=night)


def _url(place: str) -> str:
    return place if "://" in place else Path(place).expanduser().absolute().as_uri()


def _wheels(leases: Leases, url: str) -> list[str]:
    """Return the names of the wheels on a page or in a folder."""
    page = leases.cache.network.locate(url)
    if page is None:
        raise Unavailable(f"--offline forbids reading {redact(url)}.")
    if not isinstance(page, Path):
        folder = leases.scratch()
        download_in(folder, page, None, leases.cache.workers, leases.log, "listing the nightlies")
        page = folder / "data"
    if not page.exists():
        raise UsageError(f"--find-links {page} does not exist.")
    if page.is_dir():
        return [path.name for path in page.glob("iree_base_*.whl")]
    return _WHEEL.findall(page.read_text(errors="replace"))
