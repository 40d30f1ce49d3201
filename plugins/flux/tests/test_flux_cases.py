import pytest

from halo_core import testing
from halo_core.testing import halo

MINI = ["flux.transformer@mini", "flux.vae@mini"]


def test_conforms():
    testing.conform("flux")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "weight"),
    [
        (MINI[0], "transformer.transformer_blocks.0.attn.to_k.weight"),
        (MINI[1], "decoder.mid_block.attentions.0.to_k.weight"),
    ],
)
def test_a_cpu_passes_and_the_limits_reject_wrong_outputs(name, weight):
    testing.reject_wrong_outputs(testing.case(name), weight)


@pytest.mark.parametrize(
    "name",
    [pytest.param(MINI[0], marks=pytest.mark.slow), pytest.param(MINI[1], marks=pytest.mark.full)],
)
def test_the_simulator_passes(name):
    assert halo("check", name, "--device=hip", "--on=simulator").outcomes == {name: "pass"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["flux.transformer@full", "flux.vae@full"])
def test_full_size_meets_its_goldens(name):
    [record] = halo("compile", name, "--device", "hip-gfx942").records
    assert record["outcome"] == "pass"
    assert {gate["metric"] for gate in record["gates"]} == {"dispatches", "binary_size"}


@pytest.mark.full
@pytest.mark.parametrize("name", ["flux.transformer@full", "flux.vae@full"])
def test_a_sample_of_each_kernel_is_right_in_the_simulator(name):
    (record,) = testing.halo("check", name, "--device=hip", "--on=simulator").records
    assert [row["name"] for row in record["checks"]] == ["sampled kernels"]
