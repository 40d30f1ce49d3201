"""CPUs, AMD and NVIDIA GPUs, and Vulkan."""

import os
from collections.abc import Iterator

from halo_core._iree import backends, targets
from halo_core._values.devices import Device
from halo_core._values.hooks import hookimpl

_AMD = (
    "gfx908",
    "gfx90a",
    "gfx942",
    "gfx950",
    "gfx1100",
    "gfx1101",
    "gfx1151",
    "gfx1200",
    "gfx1201",
)
_NVIDIA = ("sm75", "sm80", "sm86", "sm89", "sm120")
_ARM_LIBRARIES = "/usr/aarch64-linux-gnu"  # Where Debian and Ubuntu put them.
# No plugin can have used these names. Any other device here gives way to a plugin's.
RESERVED = {"cpu", "cpu-sync", "vulkan", "cuda-sm80", "cuda-sm86", "cuda-sm89", "cuda-sm120"}
RESERVED |= {"hip-gfx90a", "hip-gfx942", "hip-gfx950", "hip-gfx1100", "hip-gfx1201"}


@hookimpl
def halo_devices() -> Iterator[Device]:
    yield Device("cpu", "local-task", tags={"cpu"}, compile_flags=targets.CPU)
    yield Device("cpu-sync", "local-sync", tags={"cpu", "sync"}, compile_flags=targets.CPU)
    qemu = ("qemu-aarch64", "-L", os.environ.get("QEMU_LD_PREFIX") or _ARM_LIBRARIES)
    yield Device(
        "cpu-aarch64",
        "local-task",
        tags={"cpu", "aarch64"},
        compile_flags=targets.AARCH64,
        emulator=() if os.uname().machine in ("aarch64", "arm64") else qemu,
    )
    yield Device("vmvx", "local-task", tags={"vmvx"}, compile_flags=targets.VMVX)
    yield from map(backends.of("hip").device, _AMD)
    yield from map(backends.of("cuda").device, _NVIDIA)
    yield Device("vulkan", "vulkan", tags={"gpu", "vulkan"}, compile_flags=targets.VULKAN)
