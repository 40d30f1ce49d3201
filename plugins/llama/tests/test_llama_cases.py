import numpy as np
import pytest

from halo_core import testing
from halo_core.testing import halo

F16 = ["llama.prefill", "llama.decode"]
FP8 = ["llama.prefill_fp8", "llama.decode_fp8"]
MINI = [f"{name}@mini" for name in F16 + FP8]
FULL = [f"{name}{length}@full" for name in F16 + FP8 for length in ("", "_2048")]
GENERATE = ["llama.generate@mini"]
PARIS = 7042  # SmolLM2's token for " Paris".


def test_conforms():
    testing.conform("llama")


@pytest.mark.slow
def test_a_cpu_runs_the_minis_offline_and_nothing_larger():
    found = halo("check", "llama", "--offline").outcomes
    assert {name: found[name] for name in found if found[name] != "skip"} == {
        name: "xfail" if "fp8" in name else "pass" for name in MINI + GENERATE
    }


@pytest.mark.full
def test_minis_compile_for_hip():
    names = ["llama.prefill_fp8@mini", "llama.decode@mini", "llama.generate@mini"]
    run = halo("compile", *names, "--device", "hip-gfx942")
    assert run.outcomes == dict.fromkeys(names, "pass")


@pytest.mark.full
@pytest.mark.parametrize("device", ["hip-gfx942", "cuda-sm80"])
def test_minis_compile_for_gpus_except_in_fp8_for_cuda(device):
    assert halo("compile", "llama.*@mini", "--device", device).outcomes == {
        name: "xfail" if "fp8" in name and "cuda" in device else "pass" for name in MINI + GENERATE
    }


SLOW = [pytest.mark.hub, pytest.mark.full]


@pytest.mark.parametrize(
    "name",
    [*MINI, GENERATE[0], *(pytest.param(f"{name}@small", marks=SLOW) for name in F16)],
)
@pytest.mark.slow
def test_limits_reject_wrong_outputs(name):
    # Queries reach the results through a softmax alone, so a fault in them is the hardest to see.
    testing.reject_wrong_outputs(testing.case(name), "model.layers.1.self_attn.q_proj.weight")


@pytest.mark.parametrize(("name", "tokens"), [("llama.prefill@mini", 64), ("llama.decode@mini", 4)])
def test_reports_tokens_per_second(name, tokens):
    metrics = halo("bench", name, "--launches=1").records[0]["metrics"]
    rate = 1000 * tokens / metrics["latency"]["value"]
    assert metrics["tokens_per_second"]["value"] == pytest.approx(rate, rel=1e-3)


@pytest.mark.parametrize("name", ["llama.prefill@mini", "llama.prefill@small", "llama.decode@full"])
def test_token_count_is_that_of_the_input(name):
    case = testing.case(name)
    tokens = case.inputs[0]
    shape = tokens.type.split("x")[:-1] if hasattr(tokens, "type") else np.load(tokens.path).shape
    assert case.info["tokens"] == np.prod([int(size) for size in shape])


@pytest.mark.hub
@pytest.mark.parametrize("name", F16)
def test_trained_model_names_the_capital_of_france(name):
    logits, _, _ = testing.outputs(testing.case(f"{name}@small"))
    assert logits[0, -1].argmax() == PARIS


@pytest.mark.full
@pytest.mark.parametrize("name", [*FULL, "llama.generate@full"])
def test_full_size_meets_its_goldens(name):
    [record] = halo("compile", name, "--device", "hip-gfx942").records
    assert record["outcome"] == "pass"
    assert {gate["metric"] for gate in record["gates"]} == {"dispatches", "binary_size"}
