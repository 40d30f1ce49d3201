"""`halo locate` on faults that IREE really has, on other releases, and on another driver."""

from pathlib import Path

import pytest
from planting import DYNAMIC, DYNAMIC_JOB, miscompiling, script
from support import halo, write

from halo_core._iree import toolchains

# A projection, attention with a head dimension of 256, and a residual sum.
BLOCK = """\
!x = tensor<1x32x256xf32>
func.func @main(%x: !x, %w: tensor<1x256x256xf32>) -> !x {
  %zeros = arith.constant dense<0.0> : !x
  %scale = arith.constant 0.0625 : f32
  %q = linalg.batch_matmul ins(%x, %w : !x, tensor<1x256x256xf32>) outs(%zeros : !x) -> !x
  %empty = tensor.empty() : !x
  %a = "iree_linalg_ext.attention"(%q, %x, %x, %scale, %empty) <{indexing_maps = [
      affine_map<(b, m, n, k, s) -> (b, m, k)>, affine_map<(b, m, n, k, s) -> (b, s, k)>,
      affine_map<(b, m, n, k, s) -> (b, s, n)>, affine_map<(b, m, n, k, s) -> ()>,
      affine_map<(b, m, n, k, s) -> (b, m, n)>]}> ({
  ^bb0(%score: f32):
    "iree_linalg_ext.yield"(%score) : (f32) -> ()
  }) : (!x, !x, !x, f32, !x) -> !x
  %r = arith.addf %a, %x : !x
  return %r : !x
}
"""
# IREE 3.4 swaps the parts of this concatenation, unless it is traced.
CONCATENATION = """\
func.func @main(%x: tensor<1x3xf32>) -> tensor<1x4xf32> {
  %s = tensor.extract_slice %x[0, 1] [1, 2] [1, 1] : tensor<1x3xf32> to tensor<1x2xf32>
  %square = arith.mulf %s, %s : tensor<1x2xf32>
  %cube = arith.mulf %s, %square : tensor<1x2xf32>
  %r = tensor.concat dim(1) %cube, %square : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x4xf32>
  return %r : tensor<1x4xf32>
}
"""


def release(version):
    """Return a release's tools, fetching it if need be."""
    halo("compile", "double.mlir", "--iree", version)
    rows = halo("toolchain", "list", records=False).out.splitlines()
    line = next(row for row in rows if row.startswith(version))
    return toolchains.at(Path(line.split()[-1].partition("/iree/compiler")[0]))


@pytest.mark.full
@pytest.mark.releases
def test_wide_attention_inside_a_model_is_found_and_is_right_in_an_older_release():
    write("block.mlir", BLOCK)
    found = halo("locate", "block.mlir", "--input=random", "-o", "out", status=1).record
    assert found["dispatches"] == [found["dispatch"]] and "attention" in found["dispatch"]
    assert len(Path("out/repro.mlir").read_text().splitlines()) < 60
    assert (script(), script(tools=release("3.10.0"))) == (1, 0)


@pytest.mark.slow
@pytest.mark.releases
def test_a_fault_of_scheduling_is_not_clean():
    write("join.mlir", CONCATENATION)
    job = ("join.mlir", "--input=1x3xf32=1 2 3", "--iree=3.4.0")
    found = halo("locate", *job, "-o", "out", status=1).record
    assert (found["verdict"], found["coverage"]) == ("unexplained", 1.0)
    assert (script(tools=release("3.4.0")), script()) == (1, 0)
    halo("check", *job, "--reference=iree:3.10.0", status=1)


@pytest.mark.parametrize(
    "option",
    [
        pytest.param("--iree=3.2.0", marks=pytest.mark.releases),
        pytest.param("--iree=3.0.0", marks=pytest.mark.releases),
        pytest.param("--device=vulkan", marks=pytest.mark.vulkan),
        "--device=vmvx",
    ],
)
@pytest.mark.full
def test_other_releases_and_devices_are_traced(option):
    write("dynamic.mlir", DYNAMIC)
    # Without a scalar argument, the trace is read through the Python runtime.
    write(
        "fixed.mlir",
        DYNAMIC.replace(", %s: f32", "").replace("%e =", "%s = arith.constant 2.0 : f32\n%e ="),
    )
    for job in (DYNAMIC_JOB, ("fixed.mlir", *DYNAMIC_JOB[1:-1])):
        found = halo("locate", *job, option).record
        assert (found["verdict"], found["coverage"]) == ("clean", 1.0)
    fault = miscompiling("math.sin", "math.cos")
    assert "is wrong" in halo("check", *job, option, fault, "--deep", status=1).err


@pytest.mark.slow
def test_a_float_that_rounds_up_to_the_smallest_normal_f8_is_lost():
    write(
        "f8.mlir",
        """func.func @main(%a: tensor<3xf32>) -> tensor<3xf8E4M3FNUZ> {
          %r = arith.truncf %a : tensor<3xf32> to tensor<3xf8E4M3FNUZ>
          return %r : tensor<3xf8E4M3FNUZ>
        }""",
    )
    # Smaller numbers are kept, so the device does not flush subnormals.
    assert halo("locate", "f8.mlir", "--input=3xf32=0.001 0.004 0.0073").record["kind"] is None
    found = halo("locate", "f8.mlir", "--input=3xf32=0.0077", "-o", "out", status=1).record
    assert "got 0, expected 0.0078125" in found["message"]
    assert script() == 1


@pytest.mark.slow
def test_a_shipped_model_agrees_with_the_interpreter_whole_and_in_each_dispatch():
    record = halo("check", "sdxl.clip@mini", "--reference=interpreter").record
    assert record["reference"] == "interpreter" and record["checks"]
    found = halo("locate", "sdxl.clip@mini").record
    assert (found["verdict"], found["coverage"]) == ("clean", 1.0)
