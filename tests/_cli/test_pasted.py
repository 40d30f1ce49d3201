"""The commands and files of IREE's bug reports mean to halo what they mean to IREE's tools."""

import random
import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from server import serving
from support import DOUBLE, IREE, RIGHT, build_folder, halo, write

import halo_core
from halo_core import UsageError
from halo_core._build import tensors
from halo_core._iree import targets
from halo_core._values.tensor_types import PACKED, TensorType

TWO = """func.func @main(%x: tensor<2xf32>, %y: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %sum = arith.addf %x, %y : tensor<2xf32>
  %difference = arith.subf %x, %y : tensor<2xf32>
  return %sum, %difference : tensor<2xf32>, tensor<2xf32>
}"""
NARROW = """func.func @main(%a: tensor<2x2xbf16>, %b: tensor<2xf8E5M2>, %c: tensor<4xi4>)
    -> (tensor<2x2xbf16>, tensor<2xf32>, tensor<4xi32>) {
  %x = arith.addf %a, %a : tensor<2x2xbf16>
  %y = arith.extf %b : tensor<2xf8E5M2> to tensor<2xf32>
  %z = arith.extsi %c : tensor<4xi4> to tensor<4xi32>
  return %x, %y, %z : tensor<2x2xbf16>, tensor<2xf32>, tensor<4xi32>
}"""


def compiled(source, name="m.vmfb", *flags):
    argv = [IREE.tool("iree-compile"), source, *targets.CPU, *flags, "-o", name]
    subprocess.run(argv, check=True)
    return name


def outcome(source, **options):
    (record,) = halo_core.check(write("m.mlir", source), **options)
    return record["outcome"]


def refusal(*targets, **options):
    """The one line of an error, whether it stops the run or one job."""
    try:
        (record,) = halo_core.check(*targets, **options)
    except UsageError as error:
        record = {"message": str(error), "cause": "usage"}
    assert record["cause"] == "usage" and "\n" not in record["message"]
    return record["message"]


def save(name, *arrays):
    with Path(name).open("wb") as file:
        for array in arrays:
            np.save(file, np.float32(array))


def test_a_command_gets_the_status_that_iree_run_module_gives_it():
    shared = [f"--module={compiled(write('two.mlir', TWO))}", "--device=local-sync"]
    save("in.npy", [1000, 2], [10, 20])
    save("out.npy", [1010, 22], [990, -18])
    np.float32([1000, 2, 10, 20]).tofile("in.bin")
    write("io.flags", '# Inputs\n--input="2xf32=1000 2"\n\n--input=2xf32=10,20\n--function=main\n')
    right, files = "--expected_output=*out.npy", "--input=*in.npy"
    near = ["--expected_output=2xf32=1010.005 22", "--expected_output=(ignored)"]
    far = ["--expected_output=2xf32=1010 22.3", near[1]]
    statuses = []
    for flags in (
        [files, right, "--task_topology_group_count=1", "--output_max_element_count=4"],
        ["--input=@in.npy", "--input=+in.npy", right],
        ["--input=@in.npy", "--input=@in.npy", right],
        ["--input=2xf32=@in.bin", "--input=2xf32=+in.bin", right],
        ["--input=2xf32=[1e3f, 2.0f]", "--input=2xf32=0xA 20", right],
        ["--flagfile=io.flags", *near],
        [files, *near, "--expected_rtol=0"],
        [files, *near, "--equality_mode=exact"],
        [files, *far, "--expected_f32_threshold=0.5f"],
        [files, *far, "--expected_f16_threshold=0.5"],
    ):
        bare = subprocess.run([IREE.tool("iree-run-module"), *shared, *flags], capture_output=True)
        assert halo("check", *shared, *flags, status=bare.returncode).record["device"] == "cpu-sync"
        statuses.append(bare.returncode)
    assert statuses == [0, 0, 1, 0, 0, 0, 1, 1, 0, 1]


def test_compiler_and_benchmark_flags_and_an_asynchronous_function():
    flags = ["--iree-execution-model=async-external", "--device=local-task://", "--launches=1"]
    flags += ["--benchmark_repetitions=3", "--time_unit=us", "--device_allocator=caching"]
    run = halo("bench", "double.mlir", "--input=random", *flags)
    assert flags[0] in run.step("compile")["argv"] and flags[-1] in run.step("measure")["argv"]
    assert len(run.step("measure")["launches"][0]) == 3 and "--time_unit is left out" in run.err
    spaced = ["--iree-execution-model", "async-external"]
    assert halo("check", *spaced, "double.mlir", *RIGHT, flags[3]).record["outcome"] == "pass"


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--task_topology_group_cuont=1", "Did you mean --task_topology_group_count"),
        ("--expected_outptu=4xf32=1", "--expected_output"),
        ("--expected_f32_threshold=much", "takes a number from 0"),
        ("--flagfile=double.mlir", "is not a flag"),
        ("--flagfile=absent.txt", "cannot read absent.txt"),
        ("--flagfile=/dev/null", "holds no flags"),
        ("--module=-", "save the module"),
    ],
)
def test_a_wrong_flag_is_never_ignored(flag, cause):
    assert cause in halo("check", "double.mlir", *RIGHT, flag, status=2).err


def test_results_are_appended_and_printed():
    write("two.mlir", TWO)
    given = ["check", "two.mlir", "--input=2xf32=3", "--input=2xf32=1"]
    halo(*given, "--output=@y.npy", "--output=+y.npy")
    with Path("y.npy").open("rb") as file:
        assert [np.load(file).tolist() for _ in range(2)] == [[4, 4], [2, 2]]
    assert "2xf32=[2. 2.]" in halo(*given, "--output=", "--output=-").err


def test_storage_for_a_result():
    source = """func.func @main(%x: tensor<4xf32>, %out: !hal.buffer {iree.abi.output = 0 : index})
        -> tensor<4xf32> {
      %y = arith.addf %x, %x : tensor<4xf32>
      return %y : tensor<4xf32>
    }"""
    np.zeros(4, np.float32).tofile("z.bin")
    for storage in ("&4xf32", "&4xf32=@z.bin"):
        assert outcome(source, inputs=["4xf32=1", storage], expected="4xf32=2") == "pass"
    assert "main(4xf32, buffer) -> (4xf32)" in refusal("m.mlir", inputs="4xf32=1")


def test_npy_files_of_types_that_numpy_cannot_name():
    np.save("a.npy", np.asfortranarray(np.array([[1, 2], [3, 4]], ml_dtypes.bfloat16)))
    np.save("b.npy", np.array([1.5, -4], ml_dtypes.float8_e5m2))
    np.save("c.npy", np.array([1, -2, 7, -8], ml_dtypes.int4))
    np.save("x.npy", np.array([[2, 4], [6, 8]], ml_dtypes.bfloat16))
    inputs, expected = ["@a.npy", "@b.npy"], ["@x.npy", "2xf32=1.5 -4", "4xi32=1 -2 7 -8"]
    for packed in ("@c.npy", "4xi4=1 -2 7 8", "4xi4=E1 87"):
        assert outcome(NARROW, inputs=[*inputs, packed], expected=expected) == "pass"
    assert outcome(NARROW, inputs=[*inputs, "4xi4=1"], expected=expected) == "fail"
    assert outcome(NARROW, inputs="random", reference="interpreter") == "pass"
    module = compiled("m.mlir")
    (record,) = halo_core.check(module, inputs=[*inputs, "@c.npy"], expected=expected)
    assert record["outcome"] == "pass"
    assert "the function has f32 there" in refusal("double.mlir", inputs="@a.npy")


def test_packed_integers_come_back_as_they_were_written():
    chance = random.Random(0)
    for element, bits in [*PACKED.items()] * 5:
        type = TensorType((chance.randrange(1, 20),), element)
        low = 0 if element[0] == "u" else -(1 << bits - 1)
        values = np.array([low + chance.randrange(1 << bits) for _ in range(type.size)], type.dtype)
        tensors.write_raw(path := Path(f"{chance.random()}.bin"), tensors.packed(values, element))
        assert path.stat().st_size == type.nbytes
        assert tensors.read_raw(path, type).tolist() == values.tolist()


def test_a_url_and_an_attachment():
    given = {"inputs": "4xf32=1", "expected": "4xf32=2"}
    with serving(DOUBLE.encode()) as server:
        url = f"{server.url}/files/7/m.mlir.txt"
        records = halo_core.check(f"{url}?token=secret", write("m.mlir.txt", DOUBLE), **given)
        assert [(r["case"], r["outcome"]) for r in records] == [
            (url, "pass"),
            ("m.mlir.txt", "pass"),
        ]
        server.content = b"\n<!DOCTYPE html>"
        assert "a web page" in refusal(f"{server.url}/blob/m.mlir", **given)


def test_modules_load_in_order():
    compiled(write("a.mlir", f"module @a {{{DOUBLE}}}"), "a.vmfb")
    source = """module @b {
      func.func private @a.main(tensor<4xf32>) -> tensor<4xf32>
      func.func @run(%x: tensor<4xf32>) -> tensor<4xf32> {
        %y = func.call @a.main(%x) : (tensor<4xf32>) -> tensor<4xf32>
        return %y : tensor<4xf32>
      }
    }"""
    modules = ["--module=a.vmfb", "--module", compiled(write("b.mlir", source), "b.vmfb")]
    record = halo("bench", *modules, *RIGHT, "--launches=1").record
    assert record["case"] == "b.vmfb" and record["metrics"]["latency"]["value"] > 0
    command = halo("check", *modules, RIGHT[0], "--expected_output=4xf32=0", status=1).record
    assert halo(*command["command"][1:], status=1).record["message"] == command["message"]


def test_files_that_cannot_be_used_get_one_line():
    data = Path(compiled("double.mlir")).read_bytes()
    assert "main(4xf32) -> (4xf32)" in refusal("m.vmfb")
    assert "would change nothing" in refusal("m.vmfb", inputs="random", variants="O3")
    assert "IREE's thresholds, and not both" in refusal(
        "m.vmfb", atol=1, run_flags="--expected_rtol=1"
    )
    for size in (0, 3, 100, len(data) // 2, len(data) - 30):
        Path("cut.vmfb").write_bytes(data[:size])
        assert refusal("cut.vmfb").endswith(("is cut short.", "is not a .vmfb file."))
    assert "is not a .vmfb file" in refusal(shutil.copy("double.mlir", "text.vmfb"))
    for text in ("", DOUBLE[:-30]):
        assert "is cut short" in refusal(write("cut.mlir.txt", text))
    code = Path(compiled("double.mlir", "m.mlirbc", "--compile-to=input", "--emit-mlir-bytecode"))
    code.write_bytes(code.read_bytes()[:100])
    assert "is cut short" in refusal(code)
    assert "is not MLIR" in refusal(shutil.copy("m.vmfb", "binary.mlir"))
    assert "git lfs pull" in refusal(
        write("lfs.mlir", "version https://git-lfs.github.com/spec/v1")
    )
    assert "by its ending" in refusal(write("notes.txt", DOUBLE))
    save("two.npy", [1] * 4, [2] * 4)
    assert "fewer arrays" in refusal("m.vmfb", inputs=["*two.npy", "+two.npy"])
    Path("two.npy").write_bytes(Path("two.npy").read_bytes()[:-1])
    assert "is cut short" in refusal("m.vmfb", inputs="*two.npy")
    assert "wrong length" in refusal("m.vmfb", inputs="4xf32=+double.mlir")


@pytest.mark.releases
def test_a_module_of_another_release_is_refused():
    message = refusal(compiled("double.mlir"), inputs="4xf32=1", iree="3.2.0")
    assert "this runtime cannot load" in message and "--iree" in message


def test_dumped_benchmarks_are_timed_one_by_one():
    source = TWO.replace("%x, %y : tensor<2xf32>\n  return", "%y, %b : tensor<2xf32>\n  return")
    barrier = "%b = util.optimization_barrier %sum : tensor<2xf32>\n%difference ="
    write("two.mlir", source.replace("%difference =", barrier))
    compiled("two.mlir", "m.vmfb", "--iree-hal-dump-executable-benchmarks-to=dump")
    first, second = sorted(Path("dump").iterdir())
    subprocess.run([IREE.tool("iree-compile"), second, "-o", "b.vmfb"], check=True)
    records = halo("bench", first, "--module=b.vmfb", "--batch_size=8", "--launches=1").records
    assert sorted(record["case"].partition("::")[2][:15] for record in records) == [
        "main_dispatch_0",
        "main_dispatch_1",
    ]
    for record in records:
        assert record["metrics"]["latency"]["value"] > 0 and not record["warnings"]
        assert "--batch_size=8" in record["steps"][-1]["argv"]


def test_only_a_compile_that_is_expected_to_fail_is_not_tried_again(cache):
    counting = build_folder(iree_compile='[ "$1" = module.mlir ] && echo >> "$COUNT"')
    write("bad.mlir", "func.func @main(")
    write("x.toml", '[[xfail]]\ncase = "bad.mlir"\nstage = "compile"\nreason = "known"')
    count = Path("count").absolute()
    known = [
        halo("check", "bad.mlir", counting, "--expectations=x.toml", COUNT=str(count)) for _ in "12"
    ]
    assert known[0].record["message"] == known[1].record["message"] and count.read_text() == "\n"
    halo("check", "bad.mlir", counting, status=1, COUNT=str(count))
    assert count.read_text() == "\n\n"


@pytest.mark.parametrize("flag", ["--mlir-print-ir-after-all", "--mlir-print-ir-after=cse"])
def test_ir_dumps_are_shown_even_if_the_module_is_cached(flag):
    halo("check", "double.mlir", *RIGHT)
    run = halo("check", "double.mlir", *RIGHT, flag)
    assert "IR Dump After CSE" in run.err and run.step("compile")["cached"]
