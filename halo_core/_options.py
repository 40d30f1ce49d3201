"""A run's options, and the workshop that they describe."""

import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from halo_core import _registry, _targets
from halo_core._errors import UsageError
from halo_core._folders import cache_folder
from halo_core._process import DEFAULT_TIMEOUT, Supervisor
from halo_core._store import Store
from halo_core._urls import Network
from halo_core._workers import Workers
from halo_core._workshop import Observer, Workshop


@attrs.frozen(kw_only=True)
class Options:
    """The command line's options; docs/commands.md describes them."""

    targets: Sequence[str] = ()
    one_off: _targets.OneOff = attrs.field(factory=_targets.OneOff)
    devices: Sequence[str] = ()
    sku: str | None = None
    variants: Sequence[str] = ()
    flags: Sequence[str] = ()
    tuning_spec: str | None = None
    benchmark_flags: Sequence[str] = ()
    iree: str | None = None
    tags: str = ""
    names: str = ""
    plugins: Sequence[Path] = ()
    expectations: Sequence[Path] = ()
    timeout: float = DEFAULT_TIMEOUT
    deadline: float | None = None
    jobs: int | None = None
    launches: int | None = None
    offline: bool = False
    mirrors: Sequence[str] = ()
    refresh: bool = False
    second_cache: str | None = None
    shard: str | None = None
    cluster: str | None = None
    tls_ca_file: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None


def workshop(
    options: Options, registry: _registry.Registry, supervisor: Supervisor, observer: Observer
) -> Workshop:
    network = Network(registry.fetchers, list(map(_mirror, options.mirrors)), options.offline)
    store = Store(cache_folder(), supervisor.check)
    shop = Workshop(store, supervisor, Workers(supervisor), network, observer, options.refresh)
    if location := second_cache(options):
        from halo_core._second_cache import SecondCache

        shop.second_cache = SecondCache(location, offline=options.offline)
    return shop


def second_cache(options: Options) -> str | None:
    location = (options.second_cache or os.environ.get("HALO_SECOND_CACHE", "")).strip()
    if not location or "://" in location:
        return location or None
    return str(Path(location).expanduser().absolute())


def _mirror(text: str) -> tuple[str, str]:
    old, _, new = (part.strip() for part in text.partition("="))
    if not old or not new:
        raise UsageError("--mirror takes FROM=TO, two URL prefixes.")
    if "://" not in new:  # A folder.
        new = Path(new).expanduser().absolute().as_uri() + ("/" if old.endswith("/") else "")
    return old, new
