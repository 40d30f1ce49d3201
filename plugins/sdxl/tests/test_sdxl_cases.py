"""The cases whose graphs are in the package, compiled and run."""

import lzma
import re

import pytest

from halo_core import testing
from halo_core.testing import halo

MODELS = ["clip", "unet", "punet_fp16", "punet_fp8", "vae", "e2e"]
MINI_MODELS = [*MODELS, "vae_fused"]
MIDDLE = "unet.mid_block.attentions.0.transformer_blocks.0"


def test_conforms():
    testing.conform("sdxl")


@pytest.mark.slow
def test_the_bare_prefix_means_the_minis_and_they_pass_offline():
    outcomes = halo("check", "sdxl", "--offline").outcomes
    assert outcomes == {f"sdxl.{model}@mini": "pass" for model in MINI_MODELS}


@pytest.mark.parametrize("model", MINI_MODELS)
@pytest.mark.slow
def test_mini_rejects_wrong_outputs(model):
    testing.reject_wrong_outputs(testing.case(f"sdxl.{model}@mini"))


@pytest.mark.parametrize("model", ["punet_fp16", "punet_fp8"])
@pytest.mark.parametrize("layer", ["attn1.to_k", "attn2.to_q", "ff.net.2"])
@pytest.mark.slow
def test_rounding_noise_does_not_hide_the_layers_that_matter_least(model, layer):
    testing.reject_wrong_outputs(testing.case(f"sdxl.{model}@mini"), f"{MIDDLE}.{layer}.weight")


@pytest.mark.parametrize("edition", ["mini", "full"])
def test_the_pipeline_loops_over_the_single_cases_modules(edition):
    *parts, driver = testing.case(f"sdxl.e2e@{edition}").modules
    singles = [testing.case(f"sdxl.{model}@{edition}") for model in ("clip", "unet", "vae")]
    assert parts == [case.modules[0] for case in singles]
    text = lzma.decompress(driver.source.path.read_bytes()).decode()
    assert re.search(r"scf\.for.*call @unet\.main.*scf\.yield", text, re.S)


@pytest.mark.slow
def test_punet_fp8_uses_int8_and_fp8_matrix_instructions_on_gfx942(tmp_path):
    dump = f"--flag=--iree-hal-dump-executable-files-to={tmp_path}"
    halo("compile", "sdxl.punet_fp8@mini", "--device", "hip-gfx942", dump)
    assembly = "".join(path.read_text() for path in tmp_path.glob("*.rocmasm"))
    kernels = re.findall(r"^([\w$]+):(.*?)^\.Lfunc_end", assembly, re.M | re.S)
    for kind, instruction in [
        ("conv", r"v_mfma_i32_\w+_i8"),
        ("matmul", r"v_mfma_i32_\w+_i8"),
        ("attention", r"v_mfma_f32_\w+_fp8_fp8"),
    ]:
        own = [text for name, text in kernels if f"_{kind}_" in name]
        assert any(re.search(instruction, text) for text in own), kind


@pytest.mark.full
@pytest.mark.parametrize("device", ["hip-gfx942", "cuda-sm80"])
def test_mini_compiles_for_gpus(device):
    # The test above compiles punet_fp8 for gfx942.
    models = [model for model in MINI_MODELS if (model, device) != ("punet_fp8", "hip-gfx942")]
    run = halo("compile", *(f"sdxl.{model}@mini" for model in models), "--device", device)
    assert run.outcomes == {
        f"sdxl.{model}@mini": "xfail" if model == "punet_fp8" else "pass" for model in models
    }


@pytest.mark.hub
@pytest.mark.full
def test_the_trained_vae_passes_and_rejects_wrong_outputs():
    testing.reject_wrong_outputs(testing.case("sdxl.vae@small"))


@pytest.mark.hub
@pytest.mark.full
def test_fused_attention_gives_a_wrong_picture_on_the_cpu():
    [record] = halo("check", "sdxl.vae_fused@small").records
    assert (record["outcome"], record["stage"]) == ("xfail", "check")


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_full_compiles_for_gfx942_within_its_goldens(model):
    [record] = halo("compile", f"sdxl.{model}@full", "--device", "hip-gfx942").records
    assert record["outcome"] == "pass"
