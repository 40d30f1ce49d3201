"""The upstream declarations, against stand-ins that have the published files' signatures."""

import json

import pytest

from halo_core import HaloError, testing
from halo_core.testing import halo
from halo_plugin_llama import _recipe

SOURCES = {
    "iree-test-suites/torch-models/llama_8b_fp16/bs4-2025-10-22.mlir": "f16",
    "iree-test-suites/torch-models/llama_8b_fp16/greedy_scheduler.mlir": "f16",
    "iree-test-suites/torch-models/llama_8b_fp8/bs4.mlir": "f8E4M3FNUZ",
    "halo-models/llm-dev/llama3_8b_random/8b_f16_random.mlir": "f16",
}
MODEL = """
util.global private @w = #stream.parameter.named<"model"::"blk.0.attn_q.weight"> : tensor<8x12xf16>
util.global private @g = #flow.parameter.named<"model"::"output_norm.weight"> : tensor<8xf32>
func.func @prefill_bs4(%tokens: tensor<4x?xi64>, %lengths: tensor<4xi64>, %pages: tensor<4x?xi64>,
    %cache: tensor<?x2097152xELEMENT>) -> tensor<8x12xf16> {
  %w = util.global.load @w : tensor<8x12xf16>
  %y = arith.addf %w, %w : tensor<8x12xf16>
  return %y : tensor<8x12xf16>
}
func.func @decode_bs4(%tokens: tensor<4x1xi64>, %lengths: tensor<4xi64>, %starts: tensor<4xi64>,
    %pages: tensor<4x?xi64>, %cache: tensor<?x2097152xELEMENT>) -> tensor<8xf32> {
  %g = util.global.load @g : tensor<8xf32>
  %y = arith.addf %g, %g : tensor<8xf32>
  return %y : tensor<8xf32>
}
"""
# The cases are for AMD's GPUs alone, so their inputs and weights are tried on copies.
ON_CPU = """
import attrs
from halo_core import hookimpl
from halo_plugin_llama import _upstream

@hookimpl
def halo_cases():
    for case in _upstream.cases():
        yield attrs.evolve(case, name=case.name.replace("llama", "copy"), requires=())
"""


@pytest.fixture(scope="module")
def option(tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / "sharkpublic"
    for path, element in SOURCES.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(MODEL.replace("ELEMENT", element))
    with testing.mirror(root.parent, "https://sharkpublic.blob.core.windows.net/") as [option]:
        yield option


def test_every_case_compiles_with_its_flags(option):
    run = halo("compile", "llama.*@upstream", "--device", "hip-gfx942", option)
    assert [*run.outcomes.values()] == ["pass"] * 11


def test_data_tiling_has_goldens_of_its_own(option):
    name = "llama.decode_fp8@upstream"
    [record] = halo("compile", name, "--device=hip-gfx942", "--variant=data_tiling", option).records
    assert {gate["metric"]: gate["golden"] for gate in record["gates"]}["dispatches"] == 1744


def test_inputs_and_generated_weights_fit_the_signatures(option, tmp_path):
    (tmp_path / "copies.py").write_text(ON_CPU)
    names = ["copy.prefill_fp8@upstream", "copy.decode_fp8_2048@upstream"]
    run = halo("check", *names, f"--plugin={tmp_path}/copies.py", option)
    assert run.outcomes == dict.fromkeys(names, "pass")


def test_recipe_scales_matrices_and_gains(tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL)
    _recipe.from_mlir(tmp_path, tmp_path / "model.mlir")
    assert json.loads((tmp_path / "recipe.json").read_text())["tensors"] == {
        "blk.0.attn_q.weight": ["8x12xf16", -0.5, 0.5],
        "output_norm.weight": ["8xf32", 0.9, 1.1],
    }


def test_recipe_is_not_fooled_by_comments_strings_or_spacing(tmp_path):
    (tmp_path / "model.mlir").write_text(r"""
    // util.global @old = #flow.parameter.named<"model"::"old"> : tensor<2xf32>
    util.global @a {note = "\" #flow.parameter.named<\"model\"::\"text\"> : tensor<2xf32> //"}
        = #flow.parameter.named< "model" :: // An odd " quote.
          "a//b" > : tensor<3xf16>
    util.global @b = #flow.parameter.named<"other"::"b"> : tensor<2xf32>
    """)
    _recipe.from_mlir(tmp_path, tmp_path / "model.mlir")
    tensors = json.loads((tmp_path / "recipe.json").read_text())["tensors"]
    assert tensors == {"a//b": ["3xf16", 0.9, 1.1]}


def test_recipe_names_a_parameter_that_it_cannot_read(tmp_path):
    (tmp_path / "model.mlir").write_text(MODEL.replace("> : tensor<8xf32>", "> : !gain"))
    with pytest.raises(HaloError, match="output_norm"):
        _recipe.from_mlir(tmp_path, tmp_path / "model.mlir")


def test_recipe_refuses_a_graph_without_parameters(tmp_path):
    (tmp_path / "model.mlir").write_text("module {}")
    with pytest.raises(HaloError, match="names no parameters"):
        _recipe.from_mlir(tmp_path, tmp_path / "model.mlir")
