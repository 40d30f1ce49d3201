"""The plugins that come with halo. They use the same hooks as any other."""

from halo_core._builtin import checks, devices, fetchers, metrics, runners, variants

PLUGINS = (checks, devices, fetchers, metrics, runners, variants)
