"""`halo locate` on faults that IREE really has, on other releases, and on another driver."""

from pathlib import Path

import pytest
from planting import CONCATENATION, DYNAMIC, DYNAMIC_JOB, miscompiling, script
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


def release(version):
    """Return a release's tools, fetching it if need be."""
    halo("compile", "double.mlir", "--iree", version)
    rows = halo("toolchain", "list", records=False).out.splitlines()
    line = next(row for row in rows if row.startswith(version))
    return toolchains.at(Path(line.split()[-1].partition("/iree/compiler")[0]))


@pytest.mark.slow
def test_wide_attention_inside_a_model_gets_its_pass_and_the_tile_size_that_cures_it():
    write("block.mlir", BLOCK)
    found = halo("locate", "block.mlir", "--input=random", "-o", "out", status=1).record
    assert found["dispatches"] == [found["dispatch"]] and "attention" in found["dispatch"]
    assert (found["pass"], found["pass_run"]) == ("iree-llvmcpu-tile-and-fuse-producer-consumer", 2)
    assert any("vector_reduction = [0, 0, 0," in cure.get("config", "") for cure in found["cures"])
    assert len(Path("out/repro.mlir").read_text().splitlines()) <= 30 and script() == 1
    issue = Path("out/issue.md").read_text()
    assert found["pass"] in issue.partition("\n")[0] and "+        %" in issue
    assert all(text in issue for text in ("### The lowering config", "commit ", "`host` is"))


@pytest.mark.slow
@pytest.mark.releases
def test_a_fault_of_scheduling_names_its_pass_and_the_release_that_mends_it():
    write("join.mlir", CONCATENATION)
    job = ("join.mlir", "--input=1x3xf32=1 2 3", "--iree=3.4.0")
    found = halo("locate", *job, "-o", "out", status=1).record
    assert (found["phase"], found["pass"]) == ("stream", "iree-stream-emplace-allocations")
    assert (script(tools=release("3.4.0")), script()) == (1, 0)
    issue = Path("out/issue.md").read_text()
    assert "in other places" in issue and "the newest with the fault is 3.4.0" in issue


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


# A reshape of an input is returned, and another reshape of it is updated.
ALIAS = """\
func.func @main(%a: tensor<4x6xf32>, %b: tensor<2x1xf32>) -> (tensor<24xf32>, tensor<24x1xf32>) {
  %flat = stablehlo.reshape %a : (tensor<4x6xf32>) -> tensor<24xf32>
  %column = stablehlo.reshape %a : (tensor<4x6xf32>) -> tensor<24x1xf32>
  %at = stablehlo.constant dense<0> : tensor<i32>
  %part = stablehlo.tanh %b : tensor<2x1xf32>
  %new = stablehlo.dynamic_update_slice %column, %part, %at, %at
    : (tensor<24x1xf32>, tensor<2x1xf32>, tensor<i32>, tensor<i32>) -> tensor<24x1xf32>
  %twice = stablehlo.add %new, %new : tensor<24x1xf32>
  return %flat, %twice : tensor<24xf32>, tensor<24x1xf32>
}
"""
LOOKUP = """\
func.func @main(%table: tensor<6xf32>, %at: tensor<2x1xi32>) -> tensor<2xf32> {
  %e = stablehlo.exponential %table : tensor<6xf32>
  %r = "stablehlo.gather"(%e, %at) <{slice_sizes = array<i64: 1>, dimension_numbers =
    #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}>
    : (tensor<6xf32>, tensor<2x1xi32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
"""
# The upper triangle of a product.
TRIANGLE = """\
!t = tensor<3x3xf32>
#id = affine_map<(r, c) -> (r, c)>
func.func @main(%x: !t, %w: !t) -> !t {
  %zero = arith.constant 0.0 : f32
  %zeros = arith.constant dense<0.0> : !t
  %p = linalg.matmul ins(%x, %w : !t, !t) outs(%zeros : !t) -> !t
  %r = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%p : !t) outs(%zeros : !t) {
  ^bb0(%a: f32, %o: f32):
    %row = linalg.index 0 : index
    %column = linalg.index 1 : index
    %keep = arith.cmpi ult, %row, %column : index
    %y = arith.select %keep, %a, %zero : f32
    linalg.yield %y : f32
  } -> !t
  return %r : !t
}
"""


@pytest.mark.slow
def test_an_alias_is_cut_down_in_its_own_dialect_and_blamed_on_the_pass_that_makes_it():
    found = halo("locate", write("m.mlir", ALIAS), "--input=random", "-oout", status=1).record
    assert (found["phase"], found["pass"], found["dispatch"]) == ("stream", "canonicalize", None)
    text = Path("out/repro.mlir").read_text()
    assert "= stablehlo.dynamic_update_slice" in text and "tanh" not in text and "add" not in text
    assert script() == 1


@pytest.mark.slow
def test_a_gather_that_is_not_clamped_fails_by_default_and_is_the_front_ends_fault():
    job = (write("m.mlir", LOOKUP), "--input=6xf32=random", "--input=2x1xi32=1 9")
    assert halo("check", *job, status=1).record["reference"] == "interpreter"
    found = halo("locate", *job, "-oout", status=1).record
    assert (found["phase"], found["operation"]) == ("input", "stablehlo.gather")
    assert found["pass"] == "iree-stablehlo-to-stablehlo-preprocessing"
    assert "exponential" not in Path("out/repro.mlir").read_text() and script() == 1


@pytest.mark.slow
@pytest.mark.releases
def test_a_fault_of_data_tiling_needs_its_flag_and_its_script_passes_once_it_is_mended():
    flags = ("--flag=--iree-opt-data-tiling", "--flag=--iree-opt-const-eval=false")
    job = (write("m.mlir", TRIANGLE), "--input=random", "--iree=3.10.0", *flags)
    found = halo("locate", *job, "-oout", status=1).record
    assert found["pass"] == "iree-codegen-materialize-device-encoding"
    assert found["needs"] == ["--iree-opt-data-tiling"]
    assert {"flags": ["--iree-opt-data-tiling=false"]} in found["cures"]
    assert (script(tools=release("3.10.0")), script()) == (1, 0)
