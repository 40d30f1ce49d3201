"""Other IREE releases, installed from the package index."""

import programs
import pytest
from support import RIGHT, halo, write

from halo_core._iree.toolchains import requirements

ATTENTION = (
    "model.mlir",
    "--input=512x512xf32=0.01",
    "--input=2x256x64xf16=0.1",
    "--device=cpu-sync",
    # Not the host's: compiled for a Skylake's AVX-512, this model is faster on 3.3.0.
    "--flag=--iree-llvmcpu-target-cpu=x86-64-v3",
)


def test_a_compiler_patch_takes_the_runtime_of_its_series():
    assert requirements("3.7.1") == ["iree-base-compiler==3.7.1", "iree-base-runtime>=3.7,<=3.7.1"]


def test_offline_installs_nothing(cache):
    assert "--offline" in halo("check", "double.mlir", "--iree=3.2", "--offline", status=3).err
    assert "not in the cache" in halo("toolchain", "remove", "3.2", records=False, status=2).err


@pytest.mark.releases
def test_the_oldest_release_runs_with_its_own_runtime_and_nan_still_fails(cache):
    record = halo("bench", "double.mlir", *RIGHT, "--iree=3.0.0").record
    assert record["toolchain"]["version"] == "3.0.0"
    halo(
        "check", "double.mlir", "--input=4xf32=nan", RIGHT[1], "--iree=3.0.0", "--offline", status=1
    )
    assert (
        "becomes --iree-hip-target"
        in halo("compile", "double.mlir", "--iree=3.0", "--device=hip-gfx942").err
    )
    assert "3.0.0" in halo("toolchain", records=False).out
    halo("toolchain", "remove", "3.0.0", records=False)
    assert "3.0.0" not in halo("toolchain", records=False).out


@pytest.mark.releases
def test_a_real_regression_is_traced_inside_a_model():
    """f16 attention takes about twice as long on 3.3.0 as on 3.2.0."""
    write("model.mlir", programs.with_attention(matmuls=20))
    record = halo("compare", *ATTENTION, "--base=3.2.0", "--head=3.3.0", status=1).record
    assert record["verdict"] == "slower" and record["head"]["metrics"]["dispatches"]["value"] >= 50
    assert (
        "attention" in record["dispatches"][0]["base"]
        and "attention" in record["dispatches"][0]["head"]
    )
