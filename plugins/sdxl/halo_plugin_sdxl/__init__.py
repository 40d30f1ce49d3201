"""Stable Diffusion XL cases for halo."""

from collections.abc import Iterator

from halo_core import Case, hookimpl


@hookimpl
def halo_cases() -> Iterator[Case]:
    from halo_plugin_sdxl import _exported, _upstream  # Late: every command imports every plugin.

    yield from _exported.cases()
    yield from _upstream.cases()
