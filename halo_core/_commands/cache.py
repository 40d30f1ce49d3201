import re
import time
from collections.abc import Callable, Mapping

import click

from halo_core._cache.store import Store
from halo_core._reports.figures import size
from halo_core._reports.table import columns
from halo_core._system.folders import cache_folder
from halo_core._values.records import FAILED

_BYTES = {"": 1, "b": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1024), ("ib", 1024), ("b", 1000))
}
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def _amount(units: Mapping[str, int], example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        found = re.fullmatch(r"\s*(\d+\.?\d*)\s*([a-z]*)\s*", text.lower())
        if not found or found[2] not in units:
            raise ValueError(f"{text!r} is not an amount such as {example}.")
        return float(found[1]) * units[found[2]]

    return parse


@click.group("cache", invoke_without_command=True)
@click.pass_context
def cache_command(context: click.Context) -> None:
    """Show the cache's size, verify it or prune it."""
    if context.invoked_subcommand is None:
        context.invoke(show)


@cache_command.command("size")
def show() -> None:
    """Show where the cache is, and what takes its space."""
    store = Store(cache_folder())
    kinds: dict[str, list[int]] = {}
    for usage in store.usage():
        kinds.setdefault(usage.key.partition("-")[0], []).append(usage.size)
    total = [each for sizes in kinds.values() for each in sizes]
    groups = [*sorted(kinds.items()), ("total", total)]
    rows = [[kind, str(len(sizes)), size(sum(sizes))] for kind, sizes in groups]
    click.echo(f"{store.folder}\n{columns([['kind', 'entries', 'size'], *rows])}")


@cache_command.command()
def verify() -> None:
    """Read every byte, and remove damaged entries. Exits 1 if there were any."""
    results = list(Store(cache_folder()).verify())
    damaged = [key for key, intact in results if not intact]
    for key in damaged:
        click.echo(f"{key} was damaged, and is removed; it will be rebuilt.", err=True)
    click.echo(f"{len(results) - len(damaged)} intact, {len(damaged)} damaged")
    if damaged:
        raise click.exceptions.Exit(FAILED)


@cache_command.command()
@click.option(
    "--max-size",
    type=_amount(_BYTES, "20GiB"),
    metavar="SIZE",
    help="Remove the least recently used entries until at most this is left: 20GiB, 500MB, 0.",
)
@click.option(
    "--older-than",
    type=_amount(_SECONDS, "30d"),
    metavar="AGE",
    help="Remove the entries that were not used for this long: 12h, 30d, 2w.",
)
def prune(max_size: float | None, older_than: float | None) -> None:
    """Remove entries by size or age. Those that a run is using stay."""
    if max_size is None and older_than is None:
        raise click.UsageError("Give --max-size or --older-than.")
    store = Store(cache_folder())
    usages = store.usage()
    before = left = sum(usage.size for usage in usages)
    cutoff = time.time() - older_than if older_than is not None else 0.0
    for usage in usages:
        too_old = older_than is not None and time.time() - usage.last_used > older_than
        if (too_old or (max_size is not None and left > max_size)) and store.remove(usage.key):
            left, cutoff = left - usage.size, max(cutoff, usage.last_used)
    store.forget_digests(time.time() if max_size == 0 else cutoff)
    click.echo(f"{size(before - left)} removed, {size(left)} left")
