"""The ways of compiling a kernel that can stand beside the default."""

import re
from collections.abc import Iterator

from halo_core import Device, Module, Variant
from halo_plugin_kernels import _cases, _names
from halo_plugin_kernels._shapes import Attention, Kernel


def variants(kernel: Kernel, device: Device, version: str | None) -> Iterator[Variant]:
    # A local build has no version, and counts as newer than every release.
    release = tuple(map(int, re.findall(r"\d+", version or "9999")[:2]))
    if isinstance(kernel, Attention):
        yield Variant("fused")
        if 3 * kernel.scores.nbytes <= _names.MOST_BYTES:
            yield Variant("decomposed", modules=[Module(_cases.source(kernel, decomposed=True))])
        return
    if release >= (3, 8):
        yield Variant("split-reduction", ["--iree-dispatch-creation-enable-split-reduction"])
