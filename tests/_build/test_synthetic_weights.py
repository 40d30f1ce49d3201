"""Weights made from what a module declares."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from support import SCALED, write

import halo_core
from halo_core import Case, File, Module, Synthetic, UsageError, testing
from halo_core._build import seeded

# Each weight with its scope; the function returns them all.
WEIGHTS = {
    "matrix": ("model", "64x64xf32"),
    "vector": ("model", "64xbf16"),
    "bytes": ("model", "64xi8"),
    "small": ("model", "8x8xf8E4M3FNUZ"),
    "index": ("", "64xi64"),
}


@pytest.fixture
def source():
    types = ", ".join(f"tensor<{type}>" for _, type in WEIGHTS.values())
    declared, loads = "", ""
    for key, (scope, type) in WEIGHTS.items():
        name = f'"{scope}"::"{key}.w"' if scope else f'"{key}"'
        declared += f"util.global private @{key} = #flow.parameter.named<{name}> : tensor<{type}>\n"
        loads += f"%{key} = util.global.load @{key} : tensor<{type}>\n"
    results = ", ".join(f"%{key}" for key in WEIGHTS)
    text = f"{declared}func.func @main() -> ({types}) {{\n{loads}return {results} : {types}\n}}"
    return File(write("weights.mlir", text))


def weights(source, parameters):
    results = testing.outputs(Case("toy.weights", [Module(source)], parameters=parameters))
    return {key: value.astype(np.float64) for key, value in zip(WEIGHTS, results, strict=True)}


def test_random_weights_are_varied_and_follow_the_seed(source):
    first = weights(source, {"*": Synthetic(source, seed=1)})
    assert first["matrix"].std() == pytest.approx(0.01, rel=0.05)
    assert first["vector"].min() > 0
    assert first["bytes"].min() < -64 < 64 < first["bytes"].max()
    assert first["small"].min() < 0 < first["small"].max()
    assert set(first["index"]) == {0, 1}
    twice = [Synthetic(source, seed=1), Synthetic(source, seed=3)]
    second = weights(source, {"model": twice, "*": Synthetic(source, seed=2)})
    assert (first["matrix"] == second["matrix"]).all()
    assert (first["index"] != second["index"]).any()


def test_a_splat_is_its_value_in_every_type(source):
    found = weights(source, {"*": Synthetic(source, splat=-2.5)})
    assert {key: set(values.flat) for key, values in found.items()} == {
        **{key: {-2.5} for key in ("matrix", "vector", "small")},
        **{key: {-2} for key in ("bytes", "index")},
    }
    with pytest.raises(UsageError, match=r"does not fit the weight bytes\.w"):
        weights(source, {"*": Synthetic(source, splat=200)})


def test_a_splat_takes_no_room_and_covers_packed_types(cache):
    text = """
    util.global private @big = #flow.parameter.named<"model"::"big"> : tensor<65536x65536xf16>
    util.global private @q = #flow.parameter.named<"model"::"q"> : tensor<4xi4>
    func.func @main() -> tensor<4xi32> {
      %q = util.global.load @q : tensor<4xi4>
      %y = arith.extui %q : tensor<4xi4> to tensor<4xi32>
      return %y : tensor<4xi32>
    }"""
    path = write("packed.mlir", text)
    (record,) = halo_core.check(path, parameters="splat:33", expected="4xi32=1 2 1 2")
    assert record["outcome"] == "pass"
    assert sum(file.stat().st_size for file in cache.rglob("*.irpa")) < 1 << 16


def test_random_weights_are_written_in_bounded_memory():
    tracemalloc.start()
    try:
        seeded.write_safetensors(Path("w.safetensors"), {"w": ["4096x2048xf32", -1, 1]}, 0)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < Path("w.safetensors").stat().st_size / 2


def test_the_spellings_of_a_one_off_case():
    def check(parameters, expected="(ignored)"):
        path = write("scaled.mlir", SCALED)
        return halo_core.check(path, inputs="2x2xf32=2", parameters=parameters, expected=expected)[
            0
        ]

    assert check("model=splat:1.5", "2x2xf32=3")["outcome"] == "pass"
    assert check("random")["workload"] == check("model=random:0")["workload"]
    assert check("random")["workload"] != check("random:7")["workload"]
    wrong = check("modle=random")
    assert wrong["outcome"] == "error"
    assert "Did you mean model?" in wrong["warnings"][0]
    for text in ("splat", "random:x", "splat:nan"):
        with pytest.raises(UsageError, match="splat"):
            check(text)
