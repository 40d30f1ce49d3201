"""References, random inputs, `check --deep` and `halo locate`, as a user meets them."""

from pathlib import Path

import numpy as np
import pytest
from planting import DYNAMIC, DYNAMIC_JOB, miscompiling, script
from support import build_folder, halo, plugin, write

from halo_core._iree import toolchains

TWO_DISPATCHES = """\
func.func @main(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %square = arith.mulf %a, %a : tensor<2x2xf32>
  %kept = util.optimization_barrier %square : tensor<2x2xf32>
  %r = arith.addf %kept, %a : tensor<2x2xf32>
  return %r : tensor<2x2xf32>
}
"""
MODEL = ("two.mlir", "--input=random")


@pytest.fixture(autouse=True)
def _model():
    write("two.mlir", TWO_DISPATCHES)


def test_random_inputs_are_the_same_everywhere():
    write(
        "same.mlir",
        "func.func @f(%a: tensor<3xi32>) -> tensor<3xi32> { return %a : tensor<3xi32> }",
    )
    halo("check", "same.mlir", "--input=random:7:0..999", "--output=@a.npy")
    raw = np.random.PCG64([7, 0]).random_raw(3)
    assert np.load("a.npy").tolist() == [int(number) * 1000 >> 64 for number in raw]


@pytest.mark.parametrize("reference", ["interpreter", "device:vmvx"])
def test_a_reference_passes_the_right_and_fails_the_wrong(reference):
    assert halo("check", *MODEL, "--reference", reference).record["outcome"] == "pass"
    wrong = halo("check", *MODEL, "--reference", reference, miscompiling("addf", "subf"), status=1)
    assert f"differs from {reference}" in wrong.record["message"]


def test_a_plugins_reference_is_used_and_its_error_is_no_pass():
    code = """
        @hookimpl
        def halo_references():
            yield Reference("numpy", lambda call: [call.inputs[0] ** 2 + call.inputs[0]])
            yield Reference("broken", lambda call: 1 / 0)
        """
    option = plugin(code=code)
    assert halo("check", *MODEL, option, "--reference=numpy").record["outcome"] == "pass"
    broken = halo("check", *MODEL, option, "--reference=broken", status=3).record
    assert broken["outcome"] == "error"
    assert "ZeroDivisionError" in broken["message"]


def test_a_right_job_is_clean():
    found = halo("locate", *MODEL).record
    assert (found["verdict"], found["kind"], found["coverage"]) == ("clean", None, 1.0)


def test_deep_names_the_wrong_dispatch_alone():
    fault = miscompiling("mulf", "addf")
    record = halo("check", *MODEL, fault, "--deep", status=1).record
    assert "main_dispatch_0" in record["message"]
    assert "main_dispatch_1" not in record["message"]


def test_locate_blames_one_dispatch_and_its_script_fails_until_the_compiler_is_right():
    found = halo("locate", *MODEL, miscompiling("addf", "subf"), "-o", "out", status=1).record
    assert (found["verdict"], found["kind"], found["phase"]) == ("found", "wrong", "codegen")
    assert found["dispatches"] == [found["dispatch"]]
    assert found["dispatch"].startswith("main_dispatch_1")
    assert "mulf" not in Path("out/repro.mlir").read_text()
    assert script() == 1
    assert script("subf", "addf") == 0


def test_a_failure_with_no_place_is_unexplained():
    found = halo("locate", *MODEL, "--expected_output=2x2xf32=9", status=1).record
    assert (found["verdict"], found["dispatch"]) == ("unexplained", None)
    assert "expected outputs may be wrong" in found["message"]


@pytest.mark.parametrize("flags", [(), ("--flag=--iree-opt-data-tiling",)])
@pytest.mark.slow
def test_scalars_dynamic_shapes_and_encodings_are_judged(flags):
    write("dynamic.mlir", DYNAMIC)
    found = halo("locate", *DYNAMIC_JOB, *flags).record
    assert (found["verdict"], found["coverage"]) == ("clean", 1.0)


def test_a_build_with_no_python_runtime_is_traced_through_its_tools():
    fault = miscompiling("mulf", "addf")
    record = halo("check", *MODEL, fault, build_folder(), "--deep", status=1).record
    assert "main_dispatch_0" in record["message"] and "main_dispatch_1" not in record["message"]


@pytest.mark.slow
def test_a_dynamic_dispatch_is_reduced_to_the_operation_at_fault():
    write("dynamic.mlir", DYNAMIC)
    halo("locate", *DYNAMIC_JOB, miscompiling("math.sin", "math.cos"), "-o", "out", status=1)
    reduced = Path("out/repro.mlir").read_text()
    assert "math.sin" in reduced and "matmul" not in reduced and "math.exp" not in reduced
    assert reduced in Path("out/issue.md").read_text()
    assert (script(), script("math.cos", "math.sin")) == (1, 0)


@pytest.mark.slow
def test_a_fault_that_only_one_executable_has_keeps_that_executable():
    write("dynamic.mlir", DYNAMIC.replace("@main", "@model"))
    write("harm.sed", "/export.*@model_/h\n/math.sin/{x;/model_/!{x;b};x;s/math.sin/math.cos/}\n")
    fault = f"--flag=--iree-hal-preprocess-executables-with=sed -f {Path('harm.sed').absolute()}"
    halo("locate", *DYNAMIC_JOB, fault, "--flag=--iree-opt-data-tiling", "-o", "out", status=1)
    assert "flow.executable" in Path("out/repro.mlir").read_text()
    assert script() == 1
    write("harm.sed", "")
    assert script() == 0


THREE_DISPATCHES = """\
func.func @main(%a: tensor<i32>, %zero: tensor<i32>) -> tensor<i32> {
  %p = arith.muli %a, %zero : tensor<i32>
  %q = util.optimization_barrier %p : tensor<i32>
  %r = arith.addi %q, %a : tensor<i32>
  %s = util.optimization_barrier %r : tensor<i32>
  %t = arith.subi %s, %a : tensor<i32>
  %u = arith.muli %s, %t : tensor<i32>
  return %u : tensor<i32>
}
"""


@pytest.mark.parametrize(("kind", "operation"), [("compile", "unknown"), ("crash", "divsi")])
def test_every_dispatch_that_fails_alone_is_named(kind, operation):
    write("three.mlir", THREE_DISPATCHES)
    inputs = ("--input=i32=3", "--input=i32=0")
    fault = miscompiling("arith.muli", f"arith.{operation}")
    found = halo("locate", "three.mlir", *inputs, fault, "-o", "out", status=1).record
    assert (found["verdict"], found["kind"], found["phase"]) == ("found", kind, "codegen")
    assert [name[:15] for name in found["dispatches"]] == ["main_dispatch_0", "main_dispatch_2"]
    assert "addi" not in Path("out/repro.mlir").read_text()
    assert script() != 0
    assert script(operation, "muli") == 0


@pytest.mark.slow
def test_a_fault_before_code_generation_names_its_phase():
    fault = "--flag=--iree-flow-break-dispatch=@main:0"
    found = halo("locate", *MODEL, fault, "-o", "out", status=1).record
    assert (found["verdict"], found["phase"], found["dispatch"]) == ("found", "flow", None)
    assert (script(), script("@main:0", "")) == (1, 0)


def test_a_compile_that_fails_before_code_generation_names_its_phase():
    write("two.mlir", TWO_DISPATCHES.replace("arith.addf", "arith.nothing"))
    found = halo("locate", *MODEL, "-o", "out", status=1).record
    assert (found["verdict"], found["kind"], found["phase"]) == ("found", "compile", "input")
    assert script() != 0


def test_a_fault_that_vanishes_under_tracing_is_unexplained():
    harm = '--iree-hal-preprocess-executables-with="sed s/addf/subf/"'
    build = build_folder(iree_compile=f'[ "$1" = module.mlir ] && exec "$REAL" "$@" {harm}')
    loose = ("--expected_output=2x2xf32=0", "--atol=100")
    found = halo("locate", *MODEL, *loose, build, "-o", "out", status=1).record
    assert (found["verdict"], found["coverage"]) == ("unexplained", 1.0)
    assert "changes under tracing" in found["message"]
    assert (script(tools=toolchains.at(Path("build"))), script()) == (0, 0)


def test_an_operation_that_the_interpreter_lacks_is_an_error_and_never_clean():
    write(
        "odd.mlir",
        """func.func @main(%a: tensor<2xi32>) -> tensor<2xi32> {
          %r = linalg.map ins(%a : tensor<2xi32>) outs(%a : tensor<2xi32>) (%x: i32, %o: i32) {
            %y = llvm.intr.bswap(%x) : (i32) -> i32
            linalg.yield %y : i32
          }
          return %r : tensor<2xi32>
        }""",
    )
    assert "llvm.intr.bswap" in halo("locate", "odd.mlir", "--input=random", status=3).err


@pytest.mark.parametrize(
    "body",
    [
        """%p = stablehlo.dot %a, %a : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
        %r = stablehlo.tanh %p : tensor<4x4xf32>""",
        """%p = tosa.add %a, %a : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
        %r = tosa.sigmoid %p : (tensor<4x4xf32>) -> tensor<4x4xf32>""",
    ],
    ids=["stablehlo", "tosa"],
)
@pytest.mark.slow
def test_the_dispatches_of_other_front_ends_are_judged(body):
    tail = "return %r : tensor<4x4xf32>"
    write("m.mlir", f"func.func @main(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {{{body}\n{tail}}}")
    found = halo("locate", "m.mlir", "--input=random", status=None).record
    assert (found["verdict"], found["coverage"]) == ("unjudged" if "tosa" in body else "clean", 1.0)
    assert ("The front end was not judged" in found["message"]) == ("tosa" in body)


@pytest.mark.slow
def test_a_tool_that_the_compiler_runs_never_sees_the_generic_form():
    square = "tensor<2x2xf32>"
    constant = "%c = arith.constant dense_resource<ones> : tensor<2x2xf32>"
    data = '{-# dialect_resources: {builtin: {ones: "0x04000000' + "0000803F" * 4 + '"}} #-}'
    folded = f"{constant}\n%square = linalg.matmul ins(%c, %c : {square}, {square}) "
    folded += f"outs(%c : {square}) -> {square}\n//"
    write("two.mlir", TWO_DISPATCHES.replace("%square = ", folded) + data)
    write("note.sh", f"tee -a {Path('seen').absolute()}")
    flag = f"--flag=--iree-hal-preprocess-executables-with=sh {Path('note.sh').absolute()}"
    assert halo("locate", *MODEL, flag).record["verdict"] == "clean"
    assert "jit_eval" in Path("seen").read_text()
    assert '"hal.executable"' not in Path("seen").read_text()


@pytest.mark.slow
def test_a_long_function_is_traced_in_parts():
    step = """%m{n} = linalg.matmul ins(%v{n}, %w : !x, tensor<8x8xf32>) outs(%f : !x) -> !x
    %v{next} = math.{name} %m{n} : !x"""
    steps = (step.format(n=n, next=n + 1, name="sin" if n == 70 else "tanh") for n in range(140))
    head = """!x = tensor<?x8xf32>
    func.func @main(%v0: !x, %w: tensor<8x8xf32>) -> !x {
    %c0 = arith.constant 0 : index
    %rows = tensor.dim %v0, %c0 : !x
    %zero = arith.constant 0.0 : f32
    %e = tensor.empty(%rows) : !x
    %f = linalg.fill ins(%zero : f32) outs(%e : !x) -> !x"""
    write("m.mlir", "\n".join([head, *steps, "return %v140 : !x }"]))
    job = ("locate", "m.mlir", "--input=3x8xf32=random", "--input=8x8xf32=random")
    assert "140 of 140 executed" in halo(*job).record["message"]
    found = halo(*job, miscompiling("math.sin", "math.cos"), status=1).record
    assert found["dispatches"] == ["main_dispatch_70_matmul_like_Dx8x8_f32"]
