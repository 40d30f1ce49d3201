"""IREE releases, installed on demand from the user's package index into the cache."""

import os
import re
import shutil
import sys
from importlib.metadata import distributions
from pathlib import Path

from packaging.version import Version

from halo_core._cache.leases import Leases
from halo_core._cache.store import LAYOUT, Store, Usage
from halo_core._cache.urls import redact
from halo_core._iree import nightlies, toolchains
from halo_core._values.errors import Failure, Unavailable, UsageError
from halo_core._values.toolchain import Toolchain

KIND = "toolchain"
_PIP = (sys.executable, "-m", "pip")
_WHEELS_ALONE = ("--quiet", "--no-deps", "--only-binary=:all:")


def key(release: str) -> str:
    return f"{KIND}-{release}"


def bindings_key(release: str) -> str:
    return f"bindings-{release}"


def normalised(release: str) -> str:
    return f"{release}.0" if release.count(".") == 1 and "rc" not in release else release


def published(leases: Leases) -> list[str]:
    """Return the releases in the user's package index, oldest first.

    Offline, those in the cache.
    """
    if leases.cache.network.offline:
        found = [*cached(leases.cache.store), toolchains.installed().version or ""]
    else:
        found = _listed_by_uv(leases, uv) if (uv := _uv()) else _listed_by_pip(leases)
    stable = {name for name in found if toolchains.is_release(name) and "rc" not in name}
    return sorted(stable, key=Version)


def nights(leases: Leases) -> list[str]:
    """Return the nightlies, oldest first. Offline, those in the cache."""
    if leases.cache.network.offline:
        return sorted(filter(nightlies.is_nightly, cached(leases.cache.store)), key=nightlies.night)
    return nightlies.published(leases)


def named(leases: Leases, choice: str) -> str:
    """Return the version that a choice stands for today, or a folder's name as it is."""
    if not toolchains.is_name(choice):
        return normalised(choice) if toolchains.is_release(choice) else choice
    if not (found := published(leases) if choice == toolchains.LATEST else nights(leases)):
        raise Unavailable(f"there is no {choice} IREE in the cache, and --offline forbids looking.")
    return found[-1]


def _uv() -> str | None:
    """uv's path, if it installed IREE or there is no pip. Neither reads the other's settings."""
    wheel = next(iter(distributions(name=toolchains.COMPILER_PACKAGE)), None)
    installer = (wheel and wheel.read_text("INSTALLER")) or ""
    if installer.strip() == "uv" or not any(distributions(name="pip")):
        return shutil.which(os.environ.get("UV") or "uv")  # `uv run` sets it.
    return None


def _cause(stderr: str) -> str:
    """Return what an installer said, without its secrets."""
    if "Missing dependencies for SOCKS" in stderr:  # At the end of a traceback, from `pip index`.
        return "pip needs PySocks to use the SOCKS proxy in the environment; install that first."
    return redact(stderr.strip())


def _listed_by_pip(leases: Leases) -> list[str]:
    argv = [*_PIP, "index", "versions", *nightlies.installer_options(leases.cache)]
    done = leases.cache.supervisor.run([*argv, toolchains.COMPILER_PACKAGE])
    if done.status:
        raise Unavailable(f"cannot list IREE's releases.\n{_cause(done.stderr)}")
    return re.findall(r"[\w.]+", done.stdout.partition("versions:")[2].partition("\n")[0])


def _listed_by_uv(leases: Leases, uv: str) -> list[str]:
    """uv has no command that lists versions, so ask it for the newest below the last it gave."""
    found: list[str] = []
    wanted = leases.scratch() / "requirements.in"
    argv = [uv, "pip", "compile", "--python", sys.executable, "--no-header", *_WHEELS_ALONE]
    argv += nightlies.installer_options(leases.cache)
    while True:
        wanted.write_text(toolchains.COMPILER_PACKAGE + (f"<{found[-1]}" if found else ""))
        done = leases.cache.supervisor.run([*argv, wanted])
        if found and "No solution found" in done.stderr:
            return found
        newest = re.search(rf"{toolchains.COMPILER_PACKAGE}==([\w.]+)", done.stdout)
        if not newest or newest[1] in found:
            cause = _cause(done.stderr) or "uv's settings override the version."
            raise Unavailable(f"cannot list IREE's releases.\n{cause}")
        found.append(newest[1])


def cached(store: Store) -> dict[str, Usage]:
    """Return the releases in the cache, oldest first."""
    usages = {u.key.partition("-")[2]: u for u in store.usage() if u.key.startswith(f"{KIND}-")}
    return {
        release: usages[release]
        for release in sorted(filter(toolchains.is_release, usages), key=Version)
    }


def in_cache(store: Store, release: str) -> Toolchain | None:
    """Return a cached release, unchecked and with no lease on it.

    None while it is being installed.
    """
    try:
        return toolchains.at(store.folder / LAYOUT / "entries" / key(release))
    except UsageError:
        return None


def resolve(leases: Leases, choice: str) -> Toolchain:
    """Return the toolchain that `--iree` names.

    A release stays in the cache while `leases` is open.
    """
    if not toolchains.is_fetched(choice):
        return toolchains.at(Path(choice))
    release = named(leases, choice)
    if (installed := toolchains.installed()).version == release:
        return installed
    return toolchains.at(
        leases.ensure(key(release), lambda to: _install(leases, release, to)).folder
    )


def bindings(leases: Leases, toolchain: Toolchain, part: str) -> Path | None:
    """Return the folder from which Python imports a toolchain's own `iree.PART`, if it has one.

    `part` is "compiler" or "runtime". A release that was cached without its bindings is installed
    again beside the first, which others may be running.
    """
    release = toolchain.version or ""
    found = toolchains.bindings(toolchain, part)
    if found or toolchain != in_cache(leases.cache.store, release):
        return found
    try:
        entry = leases.ensure(bindings_key(release), lambda to: _install(leases, release, to))
    except Unavailable as error:
        raise Unavailable(f"IREE {release} was cached without its bindings: {error}") from None
    return toolchains.bindings(toolchains.at(entry.folder), part)


def _install(leases: Leases, release: str, folder: Path) -> dict[str, str]:
    install(leases, f"IREE {release}", toolchains.requirements(release), folder)
    # These commands would run whichever IREE their Python has installed.
    shutil.rmtree(folder / "bin", ignore_errors=True)
    return {"release": release}


def install(
    leases: Leases, what: str, requirements: list[str], folder: Path, architecture: str = ""
) -> None:
    """Unpack wheels into `folder`: this machine's, or Linux's on another `architecture`."""
    if leases.cache.network.offline:
        raise Unavailable(f"{what} has to be installed, and --offline forbids that.")
    if uv := _uv():  # Its links would share files, which the store makes read-only, with venvs.
        installer = [uv, "pip", "install", "--python", sys.executable, "--link-mode=copy"]
        platform = f"--python-platform={architecture}-manylinux_2_28"
    else:
        installer = [*_PIP, "install", "--no-compile"]
        platform = f"--platform=manylinux_2_28_{architecture}"
    leases.log.say(f"installing {what}")
    options = [*_WHEELS_ALONE, *([platform] if architecture else []), "--target", str(folder)]
    options += nightlies.installer_options(leases.cache, requirements)
    try:
        done = leases.cache.supervisor.run([*installer, *options, *requirements])
    except Failure as error:
        raise Unavailable(f"cannot install {what}: {error}") from None
    finally:
        leases.log.idle()
    if done.status:
        no_such_release = re.search("from versions: (?!none)|there is no version of", done.stderr)
        raise (UsageError if no_such_release else Unavailable)(
            f"cannot install {what}.\n{_cause(done.stderr)}"
        )
