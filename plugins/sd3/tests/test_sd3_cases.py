import subprocess
import sys

import pytest

from halo_core import testing

MINI = ["sd3.clip@mini", "sd3.t5@mini", "sd3.mmdit@mini", "sd3.vae@mini"]
FULL = ["sd3.clip@full", "sd3.mmdit@full", "sd3.vae@full"]


def outcomes(records):
    return {name: record["outcome"] for name, record in records.items()}


def test_conforms():
    testing.conform("sd3")


def test_listing_imports_nothing_heavy():
    code = (
        "import sys, halo_plugin_sd3; list(halo_plugin_sd3.halo_cases());"
        "assert not {'numpy', 'torch'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_cpu_runs_the_minis_offline(halo):
    assert outcomes(halo("check", "sd3", "--offline")) == dict.fromkeys(MINI, "pass")


@pytest.mark.full
@pytest.mark.parametrize("device", ["hip-gfx942", "cuda-sm80"])
def test_minis_compile_for_gpus(halo, device):
    records = halo("compile", "sd3.*@mini", "--device", device)
    assert outcomes(records) == dict.fromkeys(MINI, "pass")


@pytest.mark.parametrize(
    ("name", "weight"),
    [
        ("sd3.clip@mini", "clip_l.text_model.encoder.layers.1.self_attn.k_proj.weight"),
        ("sd3.clip@mini", "clip_g.text_model.encoder.layers.0.mlp.fc2.weight"),
        ("sd3.clip@mini", "t5.encoder.block.1.layer.0.SelfAttention.q.weight"),
        ("sd3.t5@mini", "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"),
        ("sd3.mmdit@mini", "transformer.transformer_blocks.0.attn.to_k.weight"),
        ("sd3.vae@mini", "decoder.mid_block.attentions.0.to_k.weight"),
        pytest.param(
            "sd3.t5@small", "encoder.block.3.layer.0.SelfAttention.k.weight", marks=pytest.mark.hub
        ),
    ],
)
def test_limits_reject_wrong_outputs(name, weight):
    testing.reject_wrong_outputs(testing.case(name), weight)


@pytest.mark.vulkan
def test_t5_passes_on_vulkan(halo):
    assert outcomes(halo("check", "sd3.t5@mini", "--device", "vulkan")) == {"sd3.t5@mini": "pass"}


@pytest.mark.full
@pytest.mark.parametrize("name", FULL)
def test_full_size_meets_its_goldens(halo, name):
    record = halo("compile", name, "--device", "hip-gfx942")[name]
    assert record["outcome"] == "pass"
    assert {gate["metric"] for gate in record["gates"]} == {"dispatches", "binary_size"}
