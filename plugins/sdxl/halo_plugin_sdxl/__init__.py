"""Stable Diffusion XL cases for halo."""

from collections.abc import Iterator

from halo_core import Case, hookimpl
from halo_plugin_sdxl import _exported, _upstream


@hookimpl
def halo_cases() -> Iterator[Case]:
    yield from _exported.cases()
    yield from _upstream.cases()
