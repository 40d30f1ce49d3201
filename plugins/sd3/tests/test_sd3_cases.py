import pytest

from halo_core import testing
from halo_core.testing import halo

MINI = ["sd3.clip@mini", "sd3.t5@mini", "sd3.mmdit@mini", "sd3.vae@mini"]
FULL = ["sd3.clip@full", "sd3.mmdit@full", "sd3.vae@full"]


def test_conforms():
    testing.conform("sd3")


@pytest.mark.slow
def test_a_cpu_runs_the_minis_offline():
    assert halo("check", "sd3", "--offline").outcomes == dict.fromkeys(MINI, "pass")


@pytest.mark.full
@pytest.mark.parametrize("device", ["hip-gfx942", "cuda-sm80"])
def test_minis_compile_for_gpus(device):
    run = halo("compile", "sd3.*@mini", "--device", device)
    assert run.outcomes == dict.fromkeys(MINI, "pass")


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
@pytest.mark.slow
def test_limits_reject_wrong_outputs(name, weight):
    testing.reject_wrong_outputs(testing.case(name), weight)


@pytest.mark.vulkan
def test_t5_passes_on_vulkan():
    assert halo("check", "sd3.t5@mini", "--device", "vulkan").outcomes == {"sd3.t5@mini": "pass"}


@pytest.mark.full
@pytest.mark.parametrize("name", FULL)
def test_full_size_meets_its_goldens(name):
    [record] = halo("compile", name, "--device", "hip-gfx942").records
    assert record["outcome"] == "pass"
    assert {gate["metric"] for gate in record["gates"]} == {"dispatches", "binary_size"}
