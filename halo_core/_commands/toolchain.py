import click

from halo_core._cache.store import Store
from halo_core._console.reporting import width
from halo_core._iree import releases as _releases
from halo_core._iree import toolchains
from halo_core._reports.figures import size
from halo_core._reports.table import columns
from halo_core._system.folders import cache_folder
from halo_core._values.errors import Unavailable, UsageError, nearest


@click.group("toolchain", invoke_without_command=True)
@click.pass_context
def toolchain_command(context: click.Context) -> None:
    """List or remove the IREE releases in the cache."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@toolchain_command.command("list")
def show() -> None:
    """List the installed IREE, and the releases that halo has fetched.

    Put a release's path at the front of PATH to use its tools.
    """
    store, installed = Store(cache_folder()), toolchains.installed()
    rows = [[installed.version or "unknown", "installed", "", toolchains.search_path(installed)]]
    for release, usage in _releases.cached(store).items():
        found = _releases.in_cache(store, release)
        path = toolchains.search_path(found) if found else ""
        rows.append([release, "cache", size(usage.size), path])
    click.echo(columns([["release", "where", "size", "path"], *rows], width=width(to_stderr=False)))


@toolchain_command.command()
@click.argument("releases", nargs=-1, required=True, metavar="RELEASE...")
def remove(releases: tuple[str, ...]) -> None:
    """Remove releases from the cache. They are fetched again when next wanted."""
    store = Store(cache_folder())
    cached = _releases.cached(store)
    for release in map(_releases.normalised, releases):
        if release not in cached:
            raise UsageError(f"{release} is not in the cache.{nearest(release, cached)}")
        if not all(map(store.remove, (cached[release].key, _releases.bindings_key(release)))):
            raise Unavailable(f"{release} is in use by another halo.")
        click.echo(f"removed {release}")
