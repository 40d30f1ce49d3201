"""Stable Diffusion 3 for halo: the text encoders, the MMDiT and the VAE decoder."""

from collections.abc import Iterator

from halo_core import Case, hookimpl
from halo_plugin_sd3 import _exported, _upstream


@hookimpl
def halo_cases() -> Iterator[Case]:
    yield from _exported.cases()
    yield from _upstream.cases()
