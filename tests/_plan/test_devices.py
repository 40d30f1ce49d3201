"""Detecting cards. The listings follow the format of IREE's `--dump_devices`."""

import os
from pathlib import Path

import pytest
from support import RIGHT, build_folder, halo, plugin, write

from halo_core._iree.cards import parse, sku
from halo_core._plan.expectations import parse as parse_expectations
from halo_core._plan.goldens import choose, near_misses
from halo_core._plan.hardware import placed
from halo_core._values.devices import Card, Device

RULE = "# ===" + "-" * 70 + "==="


def machine(driver, *cards):
    """A toolchain whose runtime lists these cards: (name, chip) pairs."""
    blocks = [
        f"{RULE}\n# --device={driver}://GPU-{number}\n#   {name}\n{RULE}\n"
        + (f"\n- gpu-compute-capability: 9.4\n- gpu-arch-name: {chip}\n" if driver == "hip" else "")
        for number, (name, chip) in enumerate(cards)
    ]
    listing = write(
        "cards.txt", f"# Enumerated devices for driver '{driver}'\n\n" + "\n".join(blocks)
    )
    rows = "".join(f"echo 'GPU-{n}, {chip}, 580.1'\n" for n, (_, chip) in enumerate(cards))
    write("bin/nvidia-smi", f"#!/bin/sh\n{rows}").chmod(0o755)
    return build_folder(iree_run_module=f'[ "$1" = --dump_devices={driver} ] && exec cat {listing}')


def detect(device, *arguments, **more):
    path = f"{Path('bin').absolute()}:{os.environ['PATH']}"
    return halo("fetch", "double.mlir", f"--device={device}", *arguments, PATH=path, **more).record


def test_hip_detects_chip_and_sku_and_picks_a_card():
    build = machine(
        "hip",
        ("AMD Instinct MI300X", "gfx942:sramecc+:xnack-"),
        ("AMD Radeon PRO W7900", "gfx1100"),
    )
    first, second = detect("hip", build), detect("hip:1", build)
    assert (first["device"], first["machine"]["sku"]) == ("hip-gfx942", "mi300x")
    assert (second["device"], second["machine"]["gpu"]) == ("hip-gfx1100", "AMD Radeon PRO W7900")
    assert "no hip:2" in detect("hip:2", build, status=3)["message"]
    other = halo("check", "double.mlir", *RIGHT, build, "--device=hip-gfx90a", status=3)
    assert "no hip-gfx90a device found, only AMD Instinct MI300X (gfx942)" in other.err


def test_a_plugin_adds_a_chip():
    build = machine("hip", ("AMD Radeon 8060S Graphics", "gfx1150"))
    assert detect("hip", build)["device"] == "hip-gfx1150"
    code = "@hookimpl\ndef halo_devices(): yield Device('strix', driver='hip', tags={'gfx1150'})"
    assert detect("hip", build, plugin(code=code))["device"] == "strix"


@pytest.mark.parametrize(
    ("capability", "device"),
    [("8.0", "cuda-sm80"), ("9.0", "cuda-sm89"), ("13.0", "cuda-sm120")],
)
def test_an_nvidia_card_gets_the_nearest_older_target(capability, device):
    record = detect("cuda", machine("cuda", ("NVIDIA H100 80GB HBM3", capability)))
    assert (record["device"], record["machine"]["driver_version"]) == (device, "580.1")


def test_a_card_older_than_every_target_is_refused():
    assert "sm30" in detect("cuda", machine("cuda", ("Tesla K10", "3.0")), status=3)["message"]


def test_rocm_chip_needs_no_card():
    assert (
        halo("compile", "double.mlir", "--device=hip", ROCM_CHIP="gfx90a").record["device"]
        == "hip-gfx90a"
    )


@pytest.mark.parametrize("device", ["hip", "hip-gfx942"])
def test_a_missing_device_is_an_error_that_says_what_to_do(device):
    build = build_folder(iree_run_module="exit 1")
    run = halo("bench", "double.mlir", *RIGHT, build, f"--device={device}", status=3)
    assert run.record["outcome"] == "error" and not run.record["steps"]
    assert "no HIP device found" in run.err
    assert "halo compile double.mlir --device hip-gfx942" in run.err


def test_a_module_for_another_device_is_an_error():
    flag = "--flag=--iree-hal-target-device=vulkan"
    assert "INCOMPATIBLE" in halo("check", "double.mlir", *RIGHT, flag, status=3).err


def test_boards_of_one_chip_keep_different_skus():
    assert sku("AMD Instinct MI308X") == "mi308x"
    assert sku("AMD Instinct MI250X/MI250") == "mi250"
    assert sku("NVIDIA H100 PCIe") != sku("NVIDIA H100 80GB HBM3")


@pytest.mark.vulkan
def test_vulkan_runs():
    record = halo("bench", "double.mlir", *RIGHT, "--device=vulkan", "--launches=1").record
    assert record["metrics"]["latency"]["value"] > 0 and record["machine"]["gpu"]


def test_a_plugins_own_device_for_a_newer_chip_still_serves():
    build = machine("hip", ("AMD Radeon 8060S Graphics", "gfx1151"))
    assert detect("hip", build)["device"] == "hip-gfx1151"
    for name in ("strix", "hip-gfx1151"):
        code = f"@hookimpl\ndef halo_devices(): yield Device('{name}', 'hip', tags={{'gfx1151'}})"
        assert detect("hip", build, plugin(code=code))["device"] == name


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("AMD Instinct MI300X VF", "mi300x"),
        ("AMD Instinct MI300X OAM", "mi300x"),
        ("Aqua Vanjaram [Instinct MI325X]", "mi325x"),
        ("AMD Radeon Graphics", "unnamed-gfx942"),
        ("", "unnamed-gfx942"),
    ],
)
def test_the_usual_names_of_a_card_are_recognised(name, found):
    assert sku(name, "gfx942") == found


def test_goldens_for_the_chip_that_do_not_apply_are_pointed_out():
    goldens = {"golden": {"a.b": {"default": {"mi300x": {"latency": 1}}}}}
    own = parse_expectations(goldens, "lab").goldens["a.b"]

    def place(name, chip="gfx942"):
        card = Card("hip://0", name, sku(name, chip), chip)
        return placed(Device(f"hip-{chip}", "hip", tags={chip}), card, None)

    assert "add --sku mi300x" in next(near_misses(own, place("")))
    assert choose(own, place("MI300X VF")) == own
    assert not [*near_misses(own, place("MI300X VF")), *near_misses(own, place("W7900", "gfx1100"))]


def test_a_listing_gives_cudas_capability_and_never_one_uri_for_two_cards():
    card = "# --device={}://GPU-XX\n#   A card\n- gpu-compute-capability: 7.5\n"
    assert parse(card.format("cuda"))[0].chip == "sm75"
    assert [found.uri for found in parse(card.format("hip") * 2)] == ["hip://0", "hip://1"]


def test_a_drivers_own_error_is_kept():
    build = build_folder(iree_run_module="echo 'INTERNAL; hipErrorInvalidDevice' >&2; exit 1")
    assert "hipErrorInvalidDevice" in detect("hip", build, status=3)["message"]


def test_a_device_for_another_cpu_is_not_this_machine():
    code = """
        @hookimpl
        def halo_devices():
            flags = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-triple=riscv64"]
            yield Device("board", "local-task", compile_flags=flags)
    """
    run = halo("check", "double.mlir", *RIGHT, plugin(code=code), "--device=board", status=3)
    assert "compiled for riscv64" in run.err and run.record["machine"]["sku"] is None


def test_a_plugins_copy_of_vmvx_takes_no_rule_or_golden_of_the_cpus():
    code = """
        @hookimpl
        def halo_devices():
            yield Device("copy", "local-task", compile_flags=["--iree-hal-target-backends=vmvx"])
    """
    rule = {"case": "toy.a", "on": "cpu", "stage": "check", "reason": "LLVM's own fault."}
    tables = {"xfail": [rule], "golden": {"toy.a": {"default": {"cpu": {"dispatches": 0}}}}}
    cases = plugin(f"double('toy.a', expectations={tables})", code=code)
    for record in halo("check", "toy", cases, "--device=copy", "--device=vmvx").records:
        assert (record["outcome"], record["gates"]) == ("pass", [])
