"""What differs between IREE's drivers. Nothing else in core asks which one a device has."""

import re
from collections.abc import Sequence

from halo_core._values.devices import Device, chip_of

_CHANNELS_LAST = "builtin.module(iree-preprocessing-convert-conv-to-channels-last)"
_PREFETCH = ["llvmgpu-prefetch-num-stages=2", "llvmgpu-prefetch-num-stages=0"]
_GPU_DETOURS = (
    "codegen-llvmgpu-use-vector-distribution=false",
    "codegen-llvmgpu-use-tile-and-fuse-matmul=false",
    "codegen-llvmgpu-use-igemm=false",
    _PREFETCH[1],
)

# Each is an axis for `tune`, the most promising first. A choice is flags, less their `--iree-`.
Axes = Sequence[Sequence[str]]


class Backend:
    """A GPU driver of which halo knows nothing more, such as Vulkan."""

    chips = "(?!)"  # The pattern of its chips' names.
    chip_variable = ""  # Of the environment, which names the chip where there is no card.
    usual_chip = ""  # For a machine that cannot be asked.
    has_portable_code = True  # Whether a module runs on other chips than its own.
    has_kernel_resources = False  # Whether the compiler tells each kernel's registers.
    vendor_listing: Sequence[str] = ()  # A command that tells more of the cards than IREE does.
    tuning_axes: Axes = (
        ["opt-level=O3", "opt-level=O2"],
        ["dispatch-creation-enable-aggressive-fusion"],
        ["dispatch-creation-enable-split-reduction"],
    )

    # Other ways through code generation, one of which may avoid a fault.
    detours: Sequence[str] = ()
    other_driver = ""  # One that runs the same modules.

    def __init__(self, driver: str) -> None:
        self.driver = driver

    @property
    def title(self) -> str:
        return self.driver.upper() if self.usual_chip else self.driver

    def device(self, chip: str) -> Device:
        """Return the device for one of its chips."""
        flags = f"--iree-hal-target-device={self.driver}", self._target_flag(chip)
        tags = {"gpu", self.driver, chip}
        return Device(f"{self.driver}-{chip}", self.driver, tags=tags, compile_flags=flags)

    def generation(self, chip: str) -> int:
        """Rank a chip: code for a lower rank runs on a higher one. Zero has no such order."""
        return 0

    def runs_on(self, device: Device, chip: str | None) -> bool:
        """Tell whether a device's code runs on a chip."""
        if not (target := chip_of(device)) or not chip:
            return True
        return target == chip or 0 < self.generation(target) <= self.generation(chip)

    def listed_chip(self, fields: dict[str, str]) -> str | None:
        """Return a card's chip, from its fields in `--dump_devices`."""
        return fields.get("gpu-arch-name", "").partition(":")[0] or None

    def loading_flags(self, run_flags: Sequence[str]) -> list[str]:
        """Return the flags that tell the runtime where the vendor's library is."""
        return [flag for flag in run_flags if flag.startswith(f"--{self.driver}_dylib_path=")]

    def default_card(self, run_flags: Sequence[str]) -> str | None:
        """Return the number of the card that the flags make the runtime's default."""
        found = (re.fullmatch(rf"--{self.driver}_default_index=(\d{{1,9}})", f) for f in run_flags)
        return next((one[1] for one in reversed([*found]) if one), None)

    def _target_flag(self, chip: str) -> str:
        raise NotImplementedError


class _Cpu(Backend):
    detours = ("llvmcpu-target-cpu=generic", "llvmcpu-target-cpu=x86-64-v3")
    tuning_axes = (
        ["llvmcpu-loop-unrolling"],
        ["opt-data-tiling", "opt-data-tiling llvmcpu-enable-ukernels=all"],
        [f"preprocessing-pass-pipeline={_CHANNELS_LAST}", "global-opt-use-im2col-for-convs"],
        ["opt-level=O3", "opt-level=O1"],
        ["llvmcpu-loop-vectorization llvmcpu-slp-vectorization"],
        ["llvmcpu-disable-distribution", "llvmcpu-distribution-size=128"],
    )

    def __init__(self, driver: str) -> None:
        super().__init__(driver)
        self.other_driver = "local-task" if driver == "local-sync" else "local-sync"


class _Amd(Backend):
    chips, chip_variable, usual_chip = r"gfx[0-9a-f]{3,4}", "ROCM_CHIP", "gfx942"
    has_portable_code, has_kernel_resources, detours = False, True, _GPU_DETOURS
    tuning_axes = (
        *Backend.tuning_axes,
        _PREFETCH,
        ["rocm-waves-per-eu=2", "rocm-waves-per-eu=4"],
        ["opt-data-tiling", "opt-data-tiling rocm-enable-tensor-ukernels"],
        ["codegen-llvmgpu-use-igemm=false"],
    )

    def _target_flag(self, chip: str) -> str:
        return f"--iree-rocm-target={chip}"


class _Nvidia(Backend):
    chips, usual_chip = r"sm_?[1-9]\d{1,2}", "sm80"  # Every card since 2020 runs its PTX.
    detours = _GPU_DETOURS
    vendor_listing = (
        "nvidia-smi",
        "--query-gpu=uuid,compute_cap,driver_version",
        "--format=csv,noheader",
    )
    tuning_axes = (*Backend.tuning_axes, _PREFETCH)

    def generation(self, chip: str) -> int:
        return int(chip[2:]) if re.fullmatch(r"sm\d+", chip) else 0

    def listed_chip(self, fields: dict[str, str]) -> str | None:
        capability = fields.get("gpu-compute-capability")
        return capability and "sm" + capability.replace(".", "")

    def _target_flag(self, chip: str) -> str:
        return f"--iree-cuda-target=sm_{chip.removeprefix('sm')}"


_KNOWN = {one.driver: one for one in (_Amd("hip"), _Nvidia("cuda"), _Amd("amdgpu"))}
_DRIVERS = {"rocm": "hip", "hip": "hip", "cuda": "cuda", "vulkan": "vulkan", "metal": "metal"}


def of(driver: str) -> Backend:
    return _KNOWN.get(driver) or (_Cpu if driver.startswith("local") else Backend)(driver)


def for_chip(name: str) -> Device | None:
    """Return the device for a name such as `gfx1150`, `cuda-sm87` or `sm_87`, if it is a chip's."""
    for backend in _KNOWN.values():
        if found := re.fullmatch(rf"(?:{backend.driver}-)?({backend.chips})", name):
            return backend.device(found[1].replace("_", ""))
    return None


def aimed_at(compile_flags: Sequence[str]) -> tuple[str, str | None]:
    """Return the driver that runs what these flags compile, and the chip if they name one."""
    text = " ".join(compile_flags)
    target = re.search(r"iree-hal-target-(?:device|backends)=([a-z]+)", text)
    chips = re.findall(r"iree-(?:hip|rocm|cuda)-target(?:-chip)?=(gfx\w+|sm_\d+)", text)
    driver = _DRIVERS.get(target[1] if target else "", "local-task")
    return driver, chips[-1].replace("_", "") if chips else None


def is_tag(name: str) -> bool:
    """Tell whether a name starts with that of a driver or a chip, as no card's SKU does."""
    start = name.partition("-")[0]
    return start in ("cpu", *_DRIVERS) or for_chip(start) is not None
