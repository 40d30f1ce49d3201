"""ONNX files as targets, through the real importer, IREE and ONNX Runtime."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import halo_core
from halo_core import Case, File, Module, UsageError, testing

ADD = "g (float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }"
LAYER = "g (float[n, 32] x) => (float[n, 64] y) { t = MatMul(x, w) y = Add(t, b) }"
WEIGHTS = {
    "w": np.random.default_rng(0).standard_normal((32, 64), np.float32),
    "b": np.linspace(-1, 1, 64, dtype=np.float32),
}
OF_ONES = WEIGHTS["w"].sum(axis=0) + WEIGHTS["b"]
EXTERNAL = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
RANDOM = {"inputs": "random", "dims": "n=1"}
SUBTRACT = "--iree-hal-preprocess-executables-with=sed s/arith.addf/arith.subf/"
MINILM = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx"


def check(target, outcome="pass", command=halo_core.check, **options):
    (record,) = command(target, **options)
    assert record["outcome"] == outcome, record["message"]
    return record


def step(record, name):
    return next(step for step in record["steps"] if step["name"] == name)


def test_inputs_size_the_model_and_the_import_is_cached(save):
    call = ["check", save(ADD), "--input=1x2xf32=-1 2"]
    testing.halo(*call, "--expected_output=1x2xf32=-2 4")
    (wrong,) = testing.halo(*call, "--expected_output=1x2xf32=-2 5", status=1).records
    assert step(wrong, "import")["cached"] and "expected 5" in wrong["message"]


@pytest.mark.slow
def test_onnx_runtime_catches_a_miscompile_that_locate_then_names(save):
    check(save(ADD), **RANDOM)
    assert "onnxruntime" in check("model.onnx", "fail", flags=SUBTRACT, **RANDOM)["message"]
    call = ["model.onnx", "--input=random", "--dim=n=1", f"--flag={SUBTRACT}"]
    (found,) = testing.halo("locate", *call, "-o", "bug", status=1).records
    assert found["kind"] == "wrong" and "dispatch_0" in found["dispatch"]
    (compared,) = halo_core.compare("model.onnx", head_flags=[SUBTRACT], **RANDOM)
    assert compared["verdict"] == "broken"


def test_a_small_fault_cannot_hide_behind_a_floor(save):
    # By rounding alone, the floor of exp(0) could be 0 or 1, so the derived limits allow anything.
    save("""g (float[8] x, float[8] d, float[8] z) => (float[8] y) {
        e = Exp(z) f = Floor(e) s = Add(x, d) y = Mul(s, f) }""")
    inputs = ["8xf32=random", "8xf32=0.002", "8xf32=0"]
    assert not check("model.onnx", inputs=inputs)["warnings"]
    wrong = check("model.onnx", "fail", inputs=inputs, flags=SUBTRACT)
    assert "differs from onnxruntime" in wrong["message"]


@pytest.mark.slow
def test_a_dimension_can_stay_dynamic(save):
    first = check(save(ADD), inputs="1x2xf32=random", dims="n=?")
    fixed = check("model.onnx", **RANDOM)
    assert first["metrics"]["binary_size"] != fixed["metrics"]["binary_size"]
    assert "?x2xf32" in check("model.onnx", "error", inputs="random", dims="n=?")["message"]


def test_a_plugins_own_case_may_be_an_onnx_file(save):
    record = check(Case("toy.add", [Module(File(save(ADD)))], inputs=["1x2xf32=random"]))
    assert [row["name"] for row in record["checks"]] == ["rounding"]


def test_an_old_opset_is_upgraded_with_its_meaning(save):
    # Up to opset 12, Softmax flattens from its axis on, and Unsqueeze's axes are an attribute.
    graph = """g (float[2, 3, 4] x) => (float[1, 2, 3, 4] y) {
        t = Softmax<axis=1>(x) y = Unsqueeze<axes=[0]>(t) }"""
    check(save(graph, opset=9), inputs="random", outputs="@y.npy")
    assert np.allclose(np.load("y.npy").sum(axis=(2, 3)), 1)


def test_every_type_of_input_reaches_both_runtimes(save):
    graph = """g (uint8[4] x, bool[4] b, int64 s, double[2] d, bfloat16[2] h, float[2] unused)
        => (uint8[4] y, bool[4] c, int64 t, double[2] e, bfloat16[2] i) {
        y = Add(x, x) c = Not(b) t = Add(s, s) e = Mul(d, d) i = Identity(h) }"""
    assert len(check(save(graph), inputs=["4xui8=1 2 100 127", "random"])["checks"]) == 5


def test_a_reference_that_draws_random_numbers_blames_nobody(save):
    save("g (float[8] x) => (float[8] y) { r = RandomUniformLike(x) y = Mul(x, r) }")
    assert "RandomUniformLike" in check("model.onnx", "error", inputs="8xf32=1")["message"]
    check("model.onnx", inputs="8xf32=1", expected="(ignored)")
    check("model.onnx", inputs="8xf32=0")


@pytest.mark.slow
def test_external_data_is_found_and_becomes_parameters(save):
    save(LAYER, WEIGHTS, name="lab/model.onnx", **EXTERNAL)
    first = check("lab/model.onnx", outputs="@y.npy", inputs="1x32xf32=1")
    assert np.allclose(np.load("y.npy"), OF_ONES, atol=1e-4)
    assert any(word.startswith("--parameters=model=") for word in step(first, "run")["argv"])

    # The Hugging Face client's cache is all links, which ONNX's own loader refuses.
    Path("snapshot").mkdir()
    for name in ("model.onnx", "weights.bin"):
        Path("snapshot", name).symlink_to(Path("lab", name).absolute())
    data = Path("lab/weights.bin")
    data.write_bytes((np.fromfile(data, np.float32) * 2).tobytes())
    check("snapshot/model.onnx", outputs="@z.npy", inputs="1x32xf32=1")
    assert np.allclose(np.load("z.npy"), 2 * OF_ONES, atol=1e-4)
    second = check("lab/model.onnx", inputs="1x32xf32=1")
    assert second["job"] != first["job"] and second["workload"] != first["workload"]

    data.write_bytes(data.read_bytes()[:100])
    assert "weights.bin, is cut short" in check("lab/model.onnx", "error", **RANDOM)["message"]
    data.unlink()
    assert "weights.bin does not exist" in check("lab/model.onnx", "error", **RANDOM)["message"]


@pytest.mark.slow
def test_a_url_brings_its_external_data_and_repro_needs_no_onnx(save):
    save(LAYER, WEIGHTS, name="served/onnx/model.onnx", **EXTERNAL)
    url = "https://models.invalid/onnx/model.onnx"
    with testing.mirror("served", "https://models.invalid/") as options:
        (fetched,) = testing.halo("fetch", url, "--input=random", *options).records
        assert [step["name"] for step in fetched["steps"]] == ["fetch", "fetch"]
        call = [url, "--input=1x32xf32=1", "--offline"]
        testing.halo("check", *call)
        subprocess.run([sys.executable, "-m", "halo_core", "repro", *call, "-o", "bug"], check=True)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
    subprocess.run(["bug/run.sh"], env={"PATH": path}, check=True, capture_output=True)
    assert np.allclose(np.fromfile("bug/result0.bin", np.float32), OF_ONES, atol=1e-4)
    np.zeros(32, np.float32).tofile("bug/input0.bin")  # The script holds ONNX Runtime's results.
    assert subprocess.run(["bug/run.sh"], env={"PATH": path}, capture_output=True).returncode


@pytest.mark.slow
def test_a_cluster_gets_the_external_data(save):
    save(LAYER, WEIGHTS, **EXTERNAL)
    check("model.onnx", inputs="1x32xf32=1", cluster="local:1")


@pytest.mark.parametrize("operator", ["Frob", "com.example.Frob"])
@pytest.mark.slow
def test_an_operator_that_iree_lacks_is_a_failure_to_compile(save, operator):
    save(f"g (float[2] x) => (float[2] y) {{ t = Relu(x) y = {operator}(t) }}")
    record = check("model.onnx", "fail", inputs="random")
    assert record["stage"] == "compile" and "Frob" in record["message"]


def test_an_error_within_the_importer_names_its_operator(save):
    model = onnx.load(save("g (float[2] x) => (float[2] y) { y = com.example.Frob(x) }"))
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("kind", kind))
    onnx.save(model, "model.onnx")
    (found,) = testing.halo("locate", "model.onnx", "--input=random", status=1).records
    assert found["phase"] == "import" and "at the operator Frob" in found["message"]


def test_a_file_that_is_not_a_whole_model_gets_one_line(save):
    whole = Path(save(LAYER, WEIGHTS)).read_bytes()
    tensor = numpy_helper.from_array(WEIGHTS["b"]).SerializeToString()
    foreign = [b"", b"<!DOCTYPE html>", b"module {}", b"PK\x03\x04" + bytes(40), tensor]
    for data in [*foreign, *(whole[:end] for end in (1, 2, 50, len(whole) // 2, -6, -1))]:
        Path("model.onnx").write_bytes(data)
        record = check("model.onnx", "error", **RANDOM)
        assert record["message"].endswith(".onnx: it is not an ONNX model, or it is cut short.")
        assert record["cause"] == "usage"
    Path("model.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\n")
    assert "git lfs pull" in check("model.onnx", "error", **RANDOM)["message"]


def test_external_data_outside_the_models_folder_is_refused(save):
    model = onnx.load(save(LAYER, WEIGHTS, **EXTERNAL), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights.bin"
    Path("model.onnx").write_bytes(model.SerializeToString())
    assert "outside its folder" in check("model.onnx", "error", **RANDOM)["message"]


def test_the_peer_is_timed_in_turn_on_as_many_threads(save):
    call = ["bench", save(ADD), "--input=random", "--dim=n=1", "--peer=onnxruntime", "--launches=1"]
    run = testing.halo(*call, "--benchmark-flag=--task_topology_group_count=3")
    peer = run.records[0]["peer"]
    ratios = [ours / theirs for ours, theirs in peer["pairs_ms"]]
    low, high = peer["interval"]
    assert len(ratios) == 10 and min(ratios) <= low <= peer["ratio"] <= high <= max(ratios)
    assert peer["threads"] == 3 and f"[{low:.2f}, {high:.2f}] onnxruntime" in run.out
    wrong = {"peer": "onnxruntime", "flags": SUBTRACT, **RANDOM}
    assert "peer" not in check("model.onnx", "fail", halo_core.bench, **wrong)
    with pytest.raises(UsageError, match="Did you mean onnxruntime"):
        halo_core.bench("model.onnx", peer="onnxrt", **RANDOM)


def write_data_set(folder, **tensors):
    Path(folder).mkdir(parents=True)
    for name, array in tensors.items():
        onnx.save_tensor(numpy_helper.from_array(array), f"{folder}/{name}.pb")


def test_folders_in_onnxs_test_layout_bring_their_inputs_and_outputs(save):
    x = np.array([[1, 2]], np.float32)
    for name in ("sets", "loose", "cut"):
        save(ADD, name=f"node/{name}/model.onnx")
        write_data_set(f"node/{name}/test_data_set_0", input_0=x, output_0=2.1 * x)
    write_data_set("node/sets/test_data_set_1", input_0=x, output_0=2 * x)
    write_data_set("node/sets/test_data_set_2", input_0=x)
    Path("node/loose/data.json").write_text(json.dumps({"rtol": 0.1, "model_name": "loose"}))
    cut = Path("node/cut/test_data_set_0/input_0.pb")
    cut.write_bytes(cut.read_bytes()[:-3])
    records = {record["case"]: record for record in halo_core.check("./node/")}
    assert {name: record["outcome"] for name, record in records.items()} == {
        "node/cut": "error",
        "node/loose": "pass",
        "node/sets/test_data_set_0": "fail",
        "node/sets/test_data_set_1": "pass",
        "node/sets/test_data_set_2": "pass",
    }
    assert "input_0.pb is not an ONNX tensor, or it is cut short" in records["node/cut"]["message"]
    check("node/sets/test_data_set_1")


@pytest.mark.slow
def test_a_data_set_may_hold_types_that_numpy_lacks(save):
    save("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }", name="neg/model.onnx")
    x = np.array([1.5, -3], ml_dtypes.bfloat16)
    write_data_set("neg/test_data_set_0", input_0=x, output_0=-x)
    check("neg")


def test_the_plugin_loads_no_library_until_it_is_used():
    code = """import sys, halo_core, halo_plugin_onnx as plugin
list(plugin.halo_importers()), list(plugin.halo_references()), list(plugin.halo_cases(["."]))
assert not {"onnx", "onnxruntime", "numpy"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.releases
@pytest.mark.slow
def test_a_release_imports_with_its_own_importer(save):
    save(LAYER, WEIGHTS, **EXTERNAL)
    new, old = (check("model.onnx", iree=release, **RANDOM) for release in (None, "3.3.0"))
    weights = [[w for w in step(r, "run")["argv"] if "--parameters" in w] for r in (new, old)]
    assert weights[0] != weights[1] and new["workload"] == old["workload"]


@pytest.mark.hub
@pytest.mark.full
def test_minilm_agrees_with_onnx_runtime_at_o0_and_its_fault_at_o2_is_located():
    call = [MINILM, "--dim=batch_size=1", "--dim=sequence_length=64", "--input=random"]
    testing.halo("check", *call, "--variant=O0")
    (found,) = testing.halo("locate", *call, status=1).records
    assert found["kind"] == "compile" and "dispatch" in found["dispatch"]


@pytest.mark.slow
def test_locate_names_the_first_node_that_is_lowered_wrongly(save):
    """IREE 3.14 divides the edge windows by the wrong count."""
    pool = (
        "<kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>"
    )
    body = f"t = Tanh(x) p = AveragePool {pool} (t) y = Exp(p)"
    model = save(f"g (float[1, 2, 6] x) => (float[1, 2, 4] y) {{ {body} }}", opset=19)
    (found,) = halo_core.locate(model, inputs="random", folder="out")
    assert (found["phase"], found["operation"]) == ("input", "onnx.AveragePool")
    assert (
        "(node 1)" in found["message"] and Path("out/repro.mlir").read_text().count("onnx.Av") == 1
    )
    assert "Tanh" not in Path("out/repro.mlir").read_text()
