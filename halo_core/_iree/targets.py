"""The flags that aim the compiler at each kind of hardware."""

import re
from collections.abc import Sequence

CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O2",
)
# Armv8.0, which every such CPU has.
AARCH64 = (
    *CPU[:2],
    "--iree-llvmcpu-target-triple=aarch64-unknown-linux-gnu",
    "--iree-llvmcpu-target-cpu=generic",
    "--iree-opt-level=O2",
)
VMVX = ("--iree-hal-target-backends=vmvx",)
VULKAN = ("--iree-hal-target-device=vulkan",)

# The least that takes a back end through code generation.
ONE_DISPATCH = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}
"""


def opt_level(level: str) -> str:
    return f"--iree-opt-level={level}"


def architecture(flags: Sequence[str]) -> str | None:
    """Return the architecture of the CPU that the flags name, as `uname -m` spells it."""
    triples = [flag.partition("=")[2] for flag in flags if "llvmcpu-target-triple=" in flag]
    return triples[-1].partition("-")[0].replace("arm64", "aarch64") if triples else None


def is_vmvx(flags: Sequence[str]) -> bool:
    """Tell whether the flags choose VMVX, which runs on a CPU and shares no code with LLVM's."""
    return any(re.fullmatch(r"--?iree-hal-.*backends=vmvx(-inline)?", flag) for flag in flags)
