"""`--on simulator`, with every command that takes it."""

import sys
from pathlib import Path

import pytest
from planting import DYNAMIC, DYNAMIC_JOB
from support import RIGHT, SCALED, build_folder, halo, write

ON = ("--device=hip", "--on=simulator")
MATMUL = "matmul.128x128x128_f16"
PLANT = Path(__file__).parents[2] / "benchmarks/plant_in_kernel.py"


def planted(fault):
    plant = f"[ ! -d kernels ] || {sys.executable} -IS {PLANT} {fault} matmul"
    return build_folder(fault, iree_compile=f'"$REAL" "$@" || exit\n{plant}\nexit')


def test_a_simulated_job_has_counts_and_no_time_and_never_passes_for_a_card():
    run = halo("bench", MATMUL, *ON, "--sku=mi300x", "--html=p.html", "--markdown=p.md")
    record, metrics = run.record, run.record["metrics"]
    assert (record["runner"], record["device"]) == ("simulator", "hip-gfx942")
    assert record["machine"]["sku"] == "gfx942-simulated" and "latency" not in metrics
    assert metrics["matrix_instructions"]["value"] == (128 // 16) ** 3
    for text in (run.err, Path("p.html").read_text(), Path("p.md").read_text()):
        assert "hip-gfx942 (simulated)" in text


def test_counts_have_goldens_and_a_history():
    write("run.jsonl", halo("bench", MATMUL, *ON).out)
    halo("accept", "run.jsonl", "--expectations=lab.toml", records=False)
    golden = "gfx942-simulated.matrix_instructions = "
    write("lab.toml", Path("lab.toml").read_text().replace(f"{golden}512", f"{golden}256"))
    failed = halo("bench", MATMUL, *ON, "--expectations=lab.toml", status=1).record
    assert "matrix_instructions is 512, against a golden of 256" in failed["message"]
    assert halo("history", "--metric=barriers").record["points"]


@pytest.mark.parametrize("device", ["hip-gfx90a", "hip-gfx950", "gfx1100", "gfx1201", "cuda"])
@pytest.mark.slow
def test_each_chips_matrix_instructions(device):
    records = halo("check", "matmul.33x65x127_f16", MATMUL, f"--device={device}", ON[1]).records
    assert all(record["outcome"] == "pass" for record in records)
    assert any(record["metrics"]["matrix_instructions"]["value"] for record in records)


def test_dynamic_shapes_scalars_and_parameters():
    write("dynamic.mlir", DYNAMIC), write("scaled.mlir", SCALED)
    assert halo("locate", *DYNAMIC_JOB, *ON).record["verdict"] == "clean"
    assert halo("check", "scaled.mlir", "--input=random", "--parameters=random", *ON).record[
        "checks"
    ]


def test_mistakes():
    assert "Give --device hip" in halo("check", MATMUL, "--device=cpu", ON[1], status=2).err
    assert "--device hip --on simulator" in halo("check", MATMUL, ON[0], status=3).err
    assert "do not fit" in halo("check", "double.mlir", "--input=5xf32=1", *ON, status=2).err
    assert "nothing to tune" in halo("tune", "double.mlir", *RIGHT, *ON, status=2).err


@pytest.mark.parametrize(
    ("fault", "text"),
    [
        ("barrier", "a race in shared memory"),
        ("allocation", "goes out of bounds"),
        ("workgroup", "that none of its threads writes"),
    ],
)
def test_a_hazard_fails_and_names_its_dispatch(fault, text):
    record = halo("check", MATMUL, *ON, planted(fault), status=1).record
    assert text in record["message"] and "matmul" in record["fault"]["dispatch"]


@pytest.mark.slow
@pytest.mark.parametrize(("command", "fault"), [("bisect", "barrier"), ("triage", "swap")])
def test_a_search_finds_the_build_and_the_dispatch(command, fault):
    build_folder("good"), planted(fault)
    run = halo(
        command, MATMUL, *ON, "--good=good", f"--bad={fault}", "--markdown=p.md", status=None
    )
    found = run.records[-1]
    assert found.get("first_bad", found.get("first")) == fault and found["runner"] == "simulator"
    assert "matmul" in found["dispatch"] and Path(found["folder"], "repro.mlir").exists()
    assert "(simulated)" in Path("p.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("fault", [None, "swap", "barrier"])
def test_a_large_kernel_is_sampled(fault):
    left, right, result = "tensor<8448x256xf16>", "tensor<256x8448xf16>", "tensor<8448x8448xf32>"
    text = f"""func.func @main(%a: {left}, %b: {right}) -> {result} {{
      %zero = arith.constant dense<0.0> : {result}
      %m = linalg.matmul ins(%a, %b : {left}, {right}) outs(%zero : {result}) -> {result}
      return %m : {result}
    }}"""
    job = (write("m.mlir", text), "--input=8448x256xf16=1", "--input=256x8448xf16=1", *ON)
    record = halo(
        "check", *job, *([planted(fault)] if fault else []), status=int(bool(fault))
    ).record
    assert record["checks"][0]["name"] == "sampled kernels"
    assert 0 < record["metrics"]["simulated_share"]["value"] < 1
    assert not fault or "matmul" in record["fault"]["dispatch"]


@pytest.mark.slow
def test_a_tensor_ukernel_whose_waves_are_a_barrier_apart():
    flag = "--flag=--iree-rocm-enable-tensor-ukernels"
    tuned, plain = (
        halo("check", "matmul.1024x1024x512_f16_tb", *ON, *f).record for f in ([flag], [])
    )
    assert tuned["metrics"]["barriers"] != plain["metrics"]["barriers"]


@pytest.mark.slow
def test_the_default_edition_is_the_smallest_and_its_dispatches_are_judged():
    record = halo("check", "sdxl.punet_fp8", *ON).record
    assert record["case"] == "sdxl.punet_fp8@mini"
    assert [row["name"] for row in record["checks"]] == ["relative_rms", "dispatches"]


@pytest.mark.slow
def test_loops_globals_and_several_modules():
    assert set(halo("check", "llama.generate", *ON).outcomes.values()) == {"pass"}


@pytest.mark.releases
def test_the_oldest_release_and_one_before_it():
    assert halo("check", MATMUL, *ON, "--iree=3.10.0").record["outcome"] == "pass"
    assert (
        "3.10 and later" in halo("check", "double.mlir", *RIGHT, *ON, "--iree=3.0.0", status=3).err
    )


def test_a_transposed_product_is_wrong_for_cuda_alone():
    """IREE 3.14 swaps two of each lane's results."""
    maps = ", ".join(f"affine_map<(i, j, k) -> ({d})>" for d in ("k, j", "i, k", "i, j"))
    text = f"""func.func @main(%a: tensor<2x2xf16>, %b: tensor<2x2xf16>) -> tensor<2x2xf32> {{
      %zero = arith.constant dense<0.0> : tensor<2x2xf32>
      %r = linalg.contract indexing_maps = [{maps}] ins(%a, %b : tensor<2x2xf16>, tensor<2x2xf16>)
        outs(%zero : tensor<2x2xf32>) -> tensor<2x2xf32>
      return %r : tensor<2x2xf32>
    }}"""
    job = (write("m.mlir", text), "--input=random", "--device=cuda", *ON)
    cuda, hip = sorted(halo("check", *job, status=1).records, key=lambda record: record["device"])
    assert "2 of 4 elements are wrong" in cuda["message"] and hip["outcome"] == "pass"


@pytest.mark.parametrize(
    ("type", "device", "body"),
    [
        (
            "complex<f32>",
            "hip",
            "%s = stablehlo.multiply %a, %a : T\n%r = stablehlo.add %s, %a : T",
        ),
        ("i32", "cuda", "%low, %r = arith.mului_extended %a, %a : T"),
        (
            "f16",
            "gfx1100",
            "%z = arith.constant dense<0.0> : T\n"
            "%r = linalg.matmul ins(%a, %a : T, T) outs(%z : T) -> T",
        ),
    ],
)
def test_rarer_types_and_operations(type, device, body):
    text = f"func.func @main(%a: T) -> T {{\n{body}\nreturn %r : T\n}}"
    write("m.mlir", text.replace(" T", f" tensor<32x32x{type}>"))
    assert halo("check", "m.mlir", "--input=random", f"--device={device}", ON[1]).record["checks"]
