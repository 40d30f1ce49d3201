"""What holds for every plugin that ships with halo."""

import subprocess
import sys

import pytest

from halo_core import UsageError, list_cases, testing
from halo_core._plan import targets

PLUGINS = ["sdxl", "sd3", "flux", "llama", "kernels"]
SMALLEST = ["*@mini", "matmul.smoke", "attention.smoke", "conv.smoke"]
GPUS = [
    row["device"]
    for row in list_cases("matmul.8x8x8_f32", matrix=True)
    if not row["device"].startswith("cpu")
]


def test_listing_imports_nothing_heavy():
    code = """if True:
        import sys, halo_core
        assert halo_core.list_cases(*sys.argv[1:])
        assert not {"numpy", "torch"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", code, *PLUGINS], check=True)


def assert_passes_or_says_why(command, device, *targets):
    records = testing.halo(command, *targets, "--device", device).records
    assert records and {record["outcome"] for record in records} <= {"pass", "skip", "xfail"}
    assert all(record["message"] for record in records if record["outcome"] != "pass")


@pytest.mark.parametrize("device", ["hip-gfx90a", "hip-gfx1201", "cuda-sm120", "vulkan"])
def test_each_kind_of_gpu_compiles_f16_and_f8_or_says_why(device):
    assert_passes_or_says_why("compile", device, "matmul.128x128x128_f16", "matmul.1x2x4_f8")


def test_f8_is_emulated_on_every_amd_chip_that_lacks_it():
    chips = {device.removeprefix("hip-") for device in GPUS if device.startswith("hip-")}
    for name in ("sdxl.punet_fp8@mini", "llama.decode_fp8@full", "attention.2x8x8x8_f8"):
        flags = testing.case(name).modules[0].flags
        emulating = {chip for chip in chips if "small-float-emulation" in str(flags.get(chip))}
        assert emulating == chips - {"gfx942"}, name


@pytest.mark.full
@pytest.mark.parametrize("device", GPUS)
def test_every_mini_and_smoke_kernel_compiles_or_says_why(device):
    assert_passes_or_says_why("compile", device, *SMALLEST)


@pytest.mark.full
@pytest.mark.parametrize(
    "device",
    [
        "vmvx",
        pytest.param("cpu-aarch64", marks=pytest.mark.releases),
        pytest.param("vulkan", marks=pytest.mark.vulkan),
    ],
)
def test_every_mini_and_small_kernel_is_right_or_says_why(device):
    assert_passes_or_says_why("check", device, *SMALLEST, "attention.heads")


@pytest.mark.vulkan
def test_f16_on_vulkan_is_right_only_for_a_target_that_has_it():
    command = ["check", "matmul.33x65x127_f16", "--device=vulkan"]
    assert testing.halo(*command).records[0]["outcome"] == "xfail"
    target = "--flag=--iree-vulkan-target=valhall4"
    assert testing.halo(*command, target).records[0]["outcome"] == "pass"


def test_irees_own_files_are_not_tried_on_vmvx():
    records = testing.halo("compile", "*@upstream*", "--device=vmvx", "--offline", status=2).records
    assert {record["outcome"] for record in records} == {"skip"}
    assert "it needs a device without vmvx." in {record["message"] for record in records}


@pytest.mark.parametrize("target", ["model.pt2", "model.py:build", "hf://owner/name"])
def test_without_the_torch_plugin_its_targets_say_what_to_install(target):
    with pytest.raises(UsageError, match=r"pip install \./plugins/torch"):
        targets.Index({}, {}).find(target)
