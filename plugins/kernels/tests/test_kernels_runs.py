"""Compiling and running kernels through the command line."""

import csv
from pathlib import Path

import pytest

from halo_core import testing

# Between them, every branch of the templates.
TEMPLATES = [
    "matmul.97x130x61_f32",
    "matmul.16x24x32_f16_batch2",
    "matmul.16x24x32_bf16_tb",
    "matmul.16x24x32_i8_ta_batch2_split4",
    "conv.1x5x4x8x8x3x2_f16",
    "conv.2x5x4x8x8x2x3_i8_nchw_stride2",
    "attention.3x50x77x64_f16",
    "attention.4x16x32x32_f32_causal_gqa2",
    "attention.2x16x32x32_bf16_masked",
]
F8 = ["matmul.16x24x32_f8fn", "attention.2x16x32x32_f8"]
SMALL = "matmul.97x130x61_f32"
LATER = ["3.2.0", "3.3.0", "3.8.0", "3.11.0"]
RELEASES = ["3.0.0", *(pytest.param(release, marks=pytest.mark.full) for release in LATER)]

PROFILER_COLUMNS = (
    "Provider,op_kind,Operation,bytes,flops,batch_count,M,N,K,lhs,rhs,result,split_k_mode,"
    "split_k_slices,Tile config,Core class,Instruction class,Verification,Runtime(ms),GFLOPs"
)
HAND_WRITTEN = """
from pathlib import Path
from halo_core import File, Module, Variant, hookimpl

@hookimpl
def halo_variants(case):
    if case.name == "matmul.8x8x1_f32":
        for name in ("mulf", "addf"):
            yield Variant(name, modules=[Module(File(Path(__file__).with_name(f"{name}.mlir")))])
"""
OUTER = """
func.func @main(%a: tensor<8x1xf32>, %b: tensor<1x8xf32>) -> tensor<8x8xf32> {
  %empty = tensor.empty() : tensor<8x8xf32>
  %c = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [
      affine_map<(m, n) -> (m, 0)>, affine_map<(m, n) -> (0, n)>, affine_map<(m, n) -> (m, n)>]}
      ins(%a, %b : tensor<8x1xf32>, tensor<1x8xf32>) outs(%empty : tensor<8x8xf32>) {
  ^bb0(%x: f32, %y: f32, %out: f32):
    %z = arith.OP %x, %y : f32
    linalg.yield %z : f32
  } -> tensor<8x8xf32>
  return %c : tensor<8x8xf32>
}
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HALO_KERNELS_BLAS", raising=False)


def halo(*arguments, status=0):
    run = testing.halo(*arguments, status=status)
    assert "cannot fail" not in run.err
    return run


def by_variant(run):
    return {record["variant"]: record["outcome"] for record in run.records}


def variants(*names):
    return [f"--variant={name}" for name in names]


def test_the_plugin_conforms():
    testing.conform("kernels", ["matmul.smoke", "attention.smoke", "conv.smoke"])


@pytest.mark.full
def test_every_template_gives_right_answers():
    assert halo("check", *TEMPLATES, *F8).outcomes == dict.fromkeys([*TEMPLATES, *F8], "pass")


def test_decomposed_attention_gives_right_answers():
    run = halo("check", *TEMPLATES[-3:-1], "--variant=decomposed")
    assert [record["outcome"] for record in run.records] == ["pass"] * 2
    assert all(record["metrics"]["dispatches"]["value"] > 1 for record in run.records)


@pytest.mark.parametrize("name", [SMALL, "attention.3x50x77x64_f16"])
def test_real_results_pass_and_spoilt_ones_fail(name):
    testing.reject_wrong_outputs(testing.case(name))


def test_a_head_above_128_is_wrong_only_when_fused():
    run = halo("check", "attention.1x64x64x160_f32", *variants("default", "fused", "decomposed"))
    assert by_variant(run) == {"default": "xfail", "fused": "xfail", "decomposed": "pass"}


def test_a_bench_gives_rates_a_baseline_and_the_profilers_columns(monkeypatch):
    monkeypatch.setenv("HALO_KERNELS_BLAS", "1")
    run = halo("bench", SMALL, "--launches=1", "--csv=out.csv")
    metrics = {name: metric["value"] for name, metric in run.records[0]["metrics"].items()}
    flops, traffic = 2 * 97 * 130 * 61, 4 * (97 * 61 + 61 * 130 + 97 * 130)
    assert metrics["throughput"] * metrics["latency"] == pytest.approx(flops / 1e6)
    assert (metrics["traffic"], metrics["intensity"]) == (traffic, flops / traffic)
    assert metrics["numpy_f32"] > 0
    text = Path("out.csv").read_text()
    (row,) = csv.DictReader(text.splitlines())
    assert PROFILER_COLUMNS in text
    assert [row[key] for key in ("Operation", "M", "N", "K")] == [SMALL, "97", "130", "61"]
    assert (row["Verification"], float(row["GFLOPs"])) == ("pass", metrics["throughput"])
    assert float(row["Runtime(ms)"]) == metrics["latency"]


def test_a_corpus_gets_a_summary_and_no_baseline_unasked():
    run = halo("bench", "matmul.sweep", "-k", r"\.16x16x(4|16)_", "--launches=1", "--bins=2")
    assert "matmul.sweep-v1 on cpu: 2 pass, 998 not run" in run.out
    assert "only 2 of 1000 cases" in run.out
    assert not any("numpy_f32" in record["metrics"] for record in run.records)


def test_ways_of_compiling_stand_side_by_side():
    names = ["default", "tile-6x16x1", "data-tiling", "split-reduction"]
    run = halo("check", SMALL, *variants(*names))
    assert by_variant(run) == dict.fromkeys(names, "pass")
    assert "matched nothing" not in run.err


def test_a_tile_configuration_that_matches_nothing_is_pointed_out():
    run = halo("compile", "matmul.1x64x32_f32", "--variant=tile-8x8x8")
    assert "the tuning spec matched nothing" in run.err


def test_a_gpu_tile_configuration_compiles_and_applies():
    run = halo(
        "compile", "matmul.128x128x64_f16", "--device=hip-gfx942", *variants("tile-64x64x64")
    )
    assert "matched nothing" not in run.err


def test_a_hand_written_kernel_is_verified_like_any_other():
    Path("mine.py").write_text(HAND_WRITTEN)
    for op in ("mulf", "addf"):
        Path(f"{op}.mlir").write_text(OUTER.replace("OP", op))
    run = halo("check", "matmul.8x8x1_f32", "--plugin=mine.py", *variants("mulf", "addf"), status=1)
    assert by_variant(run) == {"mulf": "pass", "addf": "fail"}


@pytest.mark.parametrize(
    ("name", "device"),
    [("matmul.32x32x32_f8", "cuda-sm80"), ("attention.1x32x32x64_f32", "vulkan")],
)
def test_what_iree_cannot_compile_for_a_gpu_is_a_known_failure(name, device):
    assert halo("compile", name, "--device", device).outcomes == {name: "xfail"}


@pytest.mark.releases
@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.full
def test_the_templates_and_the_xfails_hold_on_a_release(release):
    heads = ["attention.1x64x64x128_f32", "attention.1x64x64x160_f32"]
    found = halo("check", *TEMPLATES, *heads, "matmul.128x128x128_f8", "--iree", release).outcomes
    assert [found[name] for name in TEMPLATES] == ["pass"] * len(TEMPLATES)
    run = halo("check", TEMPLATES[-2], "--variant=decomposed", "--iree", release)
    assert run.records[0]["outcome"] == "pass"


@pytest.mark.releases
@pytest.mark.parametrize("release", ["3.11.0", pytest.param("3.12.0", marks=pytest.mark.full)])
def test_tile_configurations_apply_on_a_release(release):
    run = halo("check", SMALL, "--variant=default", "--variant=tile-6x16x1", "--iree", release)
    # By size, since a release that ignores a spec may not write the same bytes twice.
    assert len({record["metrics"]["binary_size"]["value"] for record in run.records}) == 2


@pytest.mark.slow
def test_the_smoke_corpora_pass():
    run = halo("check", "matmul.smoke", "attention.smoke", "conv.smoke")
    assert set(run.outcomes.values()) == {"pass"}
