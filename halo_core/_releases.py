"""IREE releases, installed on demand from the user's package index into the cache."""

import importlib.util
import re
import shutil
import sys
from pathlib import Path

from packaging.version import Version

from halo_core._errors import Failure, Unavailable, UsageError
from halo_core._iree import toolchains
from halo_core._store import Store, Usage
from halo_core._toolchain import Toolchain
from halo_core._urls import redact
from halo_core._workshop import Desk

KIND = "toolchain"


def key(release: str) -> str:
    return f"{KIND}-{release}"


def normalised(release: str) -> str:
    return f"{release}.0" if release.count(".") == 1 and "rc" not in release else release


def published(desk: Desk) -> list[str]:
    """The releases in the user's package index, oldest first; offline, those in the cache."""
    if desk.shop.network.offline:
        found = [*cached(desk.shop.store), toolchains.installed().version or ""]
    else:
        done = desk.shop.supervisor.run(
            [sys.executable, "-m", "pip", *toolchains.listing_arguments()]
        )
        if done.status:
            raise Unavailable(f"cannot list IREE's releases.\n{redact(done.stderr.strip())}")
        found = re.findall(r"[\w.]+", done.stdout.partition("versions:")[2].partition("\n")[0])
    return sorted(set(filter(toolchains.is_release, found)), key=Version)


def cached(store: Store) -> dict[str, Usage]:
    """The releases in the cache, oldest first."""
    usages = {u.key.partition("-")[2]: u for u in store.usage() if u.key.startswith(f"{KIND}-")}
    return {
        release: usages[release]
        for release in sorted(filter(toolchains.is_release, usages), key=Version)
    }


def resolve(desk: Desk, choice: str) -> Toolchain:
    """The toolchain that `--iree` names. A release stays in the cache while `desk` is open."""
    if not toolchains.is_release(choice):
        return toolchains.at(Path(choice))
    release = normalised(choice)
    if (installed := toolchains.installed()).version == release:
        return installed
    return toolchains.at(desk.ensure(key(release), lambda to: _install(desk, release, to)).folder)


def _install(desk: Desk, release: str, folder: Path) -> dict[str, str]:
    if desk.shop.network.offline:
        raise Unavailable(f"IREE {release} is not in the cache, and --offline forbids fetching it.")
    if importlib.util.find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install", "--no-compile"]
    elif uv := shutil.which("uv"):
        installer = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise Unavailable(f"installing IREE {release} needs pip or uv.")
    desk.say(f"installing IREE {release}")
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--target", str(folder)]
    try:
        done = desk.shop.supervisor.run([*installer, *options, *toolchains.requirements(release)])
    except Failure as error:
        raise Unavailable(f"cannot install IREE {release}: {error}") from None
    finally:
        desk.shop.observer.idle(desk.label)
    if done.status:
        listed = "from versions: " in done.stderr and "from versions: none" not in done.stderr
        raise (UsageError if listed else Unavailable)(
            f"cannot install IREE {release}.\n{redact(done.stderr.strip())}"
        )
    toolchains.keep_only_tools(folder)
    return {"release": release}
