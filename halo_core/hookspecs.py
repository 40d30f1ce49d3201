"""The hooks. A plugin marks its functions with `halo_core.hookimpl` and yields named values."""

from halo_core._values.hooks import (
    halo_cases,
    halo_checks,
    halo_commands,
    halo_devices,
    halo_fetchers,
    halo_importers,
    halo_metrics,
    halo_references,
    halo_runners,
    halo_variants,
)

__all__ = [
    "halo_cases",
    "halo_checks",
    "halo_commands",
    "halo_devices",
    "halo_fetchers",
    "halo_importers",
    "halo_metrics",
    "halo_references",
    "halo_runners",
    "halo_variants",
]
