"""The upstream declarations, against stand-ins that have the published files' signatures."""

import numpy as np
import pytest
from iree.runtime import ParameterIndex

from halo_core import testing
from halo_core.testing import halo

TOKENS, LATENTS = "1x77x2xi64", "1x16x128x128xf16"
MODELS = {
    "clip": ("prompt-encoder", "encode_tokens", [TOKENS] * 6, ["2x154x4096xf32", "2x2048xf32"]),
    "mmdit": (
        "mmdit",
        "run_forward",
        ["2x16x128x128xf16", "2x154x4096xf16", "2x2048xf16", "2xf16"],
        ["2x16x128x128xf32"],
    ),
    "vae": ("vae", "decode", [LATENTS], ["3x1024x1024xf32"]),
}
DTYPES = {"i64": np.int64, "f16": np.float16, "f32": np.float32}


@pytest.fixture
def mirror(tmp_path):
    """The folder that stands in for the upstream host, and the option that puts it there."""
    with testing.mirror(tmp_path, "https://sharkpublic.blob.core.windows.net/") as [option]:
        yield tmp_path / "sharkpublic", option


def filled(type, value):
    *shape, element = type.split("x")
    return np.full([int(size) for size in shape], value, DTYPES[element])


def publish(root, model, error=0.0):
    """A model whose results are all its one weight, 1, and references that are `error` away."""
    name, function, inputs, outputs = MODELS[model]
    folder = root / "sai" / f"sd3-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    arguments = ", ".join(f"%x{n}: tensor<{type}>" for n, type in enumerate(inputs))
    types = ", ".join(f"tensor<{type}>" for type in outputs)
    fills = "".join(
        f"""%e{n} = tensor.empty() : tensor<{type}>
        %y{n} = linalg.fill ins(%v : f32) outs(%e{n} : tensor<{type}>) -> tensor<{type}>
        """
        for n, type in enumerate(outputs)
    )
    (folder / "model.mlir").write_text(f"""
        util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<f32>
        func.func @{function}({arguments}) -> ({types}) {{
          %w = util.global.load @w : tensor<f32>
          %v = tensor.extract %w[] : tensor<f32>
          {fills}
          return {", ".join(f"%y{n}" for n in range(len(outputs)))} : {types}
        }}""")
    weights = ParameterIndex()
    weights.add_buffer("w", np.ones(1, np.float32))
    weights.create_archive_file(str(folder / "real_weights.irpa"))
    for kind, group, value in (("input", inputs, 0), ("output", outputs, 1 + error)):
        for n, type in enumerate(group):
            filled(type, value).tofile(folder / f"inference_{kind}.{n}.bin")


@pytest.mark.parametrize(
    ("errors", "outcomes"),
    [
        ({"clip": 0.14, "vae": 0.009, "mmdit": 0.001}, ["pass", "pass", "xfail"]),
        ({"clip": 0.16, "vae": 0.011}, ["fail", "fail"]),
    ],
)
def test_cpu_thresholds(mirror, errors, outcomes):
    root, option = mirror
    for model, error in errors.items():
        publish(root, model, error)
    names = [f"sd3.{model}@upstream" for model in errors]
    run = halo("check", *names, option, status=int("fail" in outcomes))
    assert [run.outcomes[name] for name in names] == outcomes
    assert {record["stage"] for record in run.records} == {"check"}


def test_cpu_and_hip_have_flags_of_their_own(mirror):
    root, option = mirror
    for model in MODELS:
        publish(root, model)

    def flags(target, device):
        run = halo("compile", target, "--device", device, option)
        assert set(run.outcomes.values()) == {"pass"}
        [steps] = (r["steps"] for r in run.records if r["case"] == "sd3.clip@upstream")
        return set(next(step["argv"] for step in steps if step["name"] == "compile"))

    cpu, hip = flags("sd3.clip@upstream", "cpu"), flags("sd3.*@upstream", "hip-gfx942")
    assert {"--iree-opt-level=O1", "--iree-opt-data-tiling"} <= cpu - hip
    assert {"--iree-opt-level=O3", "--iree-rocm-waves-per-eu=2"} <= hip - cpu
