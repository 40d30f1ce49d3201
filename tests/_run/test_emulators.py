"""Devices that run under an emulator: `cpu-aarch64` under QEMU, and a plugin's."""

import subprocess
from pathlib import Path

import pytest
from support import IREE, RIGHT, build_folder, halo, needs, plugin, write

ARM = ("double.mlir", *RIGHT, "--device=cpu-aarch64")
EM_AARCH64 = 183


def board(**fields):
    code = f"""
        @hookimpl
        def halo_devices():
            flags = ["--iree-hal-target-backends=vmvx"]
            yield Device("board", "local-task", compile_flags=flags, **{fields!r})
    """
    return "double.mlir", *RIGHT, plugin(code=code), "--device=board"


def test_what_a_plugins_emulator_runs_is_checked_and_never_timed_or_gated():
    script = write("emulate", '#!/bin/sh\necho "$1 $2" >> log\nshift\nexec "$@"\n').absolute()
    script.chmod(0o755)
    build_folder("own")
    options = board(emulator=[str(script), "an argument"], runtime="own/tools")
    write("lab.toml", "golden.'double.mlir'.default.board-emulated.latency = 1e-9")
    record = halo("bench", *options, "--expectations=lab.toml").record
    assert Path("log").read_text() == f"an argument {Path.cwd()}/own/tools/iree-run-module\n"
    assert (record["stage"], record["gates"]) == ("check", []) and record["checks"][0]["passed"]
    assert not {"latency", "peak_memory"} & record["metrics"].keys()
    assert "not timed" in record["warnings"][0]
    compared = halo("compare", *options, "--always-measure").record
    assert (compared["verdict"], compared["ratio"]) == ("inconclusive", None)


def test_a_missing_emulator_or_runtime_is_named():
    assert "no-such, is not installed" in halo("check", *board(emulator="no-such"), status=3).err
    assert "lacks iree-run-module" in halo("check", *board(runtime="."), status=2).err
    needs("qemu-aarch64", "qemu-user")
    assert "no runtime for aarch64" in halo("check", *ARM, build_folder(), status=3).err


@pytest.mark.releases
def test_aarch64_is_checked_under_qemu_here_and_in_a_pack():
    needs("qemu-aarch64", "qemu-user")
    local = halo("bench", *ARM).record
    halo("check", "double.mlir", RIGHT[0], "--expected_output=4xf32=2", ARM[-1], status=1)
    assert "Could not open" in halo("check", *ARM, status=3, QEMU_LD_PREFIX="/no/such").err
    halo("pack", *ARM, "-okit", "--offline", records=False)
    for tool in Path("kit/runtime").glob("*/bin/*"):
        assert tool.read_bytes()[18] == EM_AARCH64 != IREE.tool(tool.name).read_bytes()[18]
    subprocess.run("kit/run.sh", env={"HALO_LOCK_DIR": "locks"}, check=True)
    assert not [*Path("kit/results").rglob("time*")]
    halo("pack", *ARM[:-1], "--device=cuda-sm80", "--arch=aarch64", "-ogpu", records=False)
    assert next(Path("gpu/runtime").glob("*/bin/*")).read_bytes()[18] == EM_AARCH64
    for record in (local, halo("collect", "kit").record):
        assert record["checks"][0]["passed"] and "latency" not in record["metrics"]
        assert record["machine"]["sku"] == "cpu-aarch64-emulated"


@pytest.mark.full
@pytest.mark.releases
def test_every_mini_passes_on_aarch64_and_their_pack_is_small():
    assert set(halo("check", "*@mini", ARM[-1]).outcomes.values()) <= {"pass", "xfail"}
    halo("pack", "*@mini", ARM[-1], "-okit", records=False)
    assert sum(path.stat().st_size for path in Path("kit").rglob("*")) < 50 << 20
