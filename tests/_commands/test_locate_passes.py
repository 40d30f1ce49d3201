"""`halo locate` names the pass."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from planting import miscompiling, script
from support import IREE, build_folder, halo, write

from halo_core._commands.locate import patterns
from halo_core._interpreter import Expected
from halo_core._iree import configs, passes

# IREE 3.14 crashes on a loop that carries more values than it returns.
LOOP = """func.func @main(%x: tensor<4xf32>, %n: i32) -> tensor<4xf32> {
  %one = arith.constant 1 : i32
  %t = math.exp %x : tensor<4xf32>
  %r:2 = scf.while (%i = %one, %a = %t, %b = %x) : (i32, tensor<4xf32>, tensor<4xf32>)
      -> (i32, tensor<4xf32>) {
    %sum = arith.addf %a, %b : tensor<4xf32>
    %more = arith.cmpi slt, %i, %n : i32
    scf.condition(%more) %i, %sum : i32, tensor<4xf32>
  } do {
  ^bb0(%j: i32, %s: tensor<4xf32>):
    %next = arith.addi %j, %one : i32
    %square = arith.mulf %s, %s : tensor<4xf32>
    scf.yield %next, %s, %square : i32, tensor<4xf32>, tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}"""
TWO = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.exp %x : tensor<4xf32>
  %kept = util.optimization_barrier %y : tensor<4xf32>
  %z = math.sin %kept : tensor<4xf32>
  return %z : tensor<4xf32>
}"""


@pytest.mark.slow
def test_a_crash_names_its_pass_and_a_command_that_runs_it_alone():
    found = halo(
        "locate", write("m.mlir", LOOP), "--input=4xf32=1", "--input=2", "-oout", status=1
    ).record
    assert (found["pass"], found["pass_run"], found["phase"]) == (
        "iree-stream-refine-usage",
        1,
        "stream",
    )
    assert found["message"].startswith("It fails in the pass") and passes.REPLAY in found["message"]
    assert "in mlir::iree_compiler::IREE::Stream::" in found["fault"]["diagnostic"]
    opt = IREE.tool("iree-compile").with_name("iree-opt")
    assert subprocess.run(
        [opt, *passes.REPLAY.split()[1:]], cwd="out", capture_output=True
    ).returncode


@pytest.mark.slow
def test_an_error_in_a_dispatch_names_its_pass():
    flag = "--flag=--iree-llvmgpu-enable-small-float-emulation=false"
    found = halo("locate", "matmul.1x2x4_f8", "--device=gfx1100", flag, status=1).record
    assert (found["pass"], found["phase"]) == ("iree-convert-to-rocdl", "codegen")


@pytest.mark.slow
def test_a_wrong_result_names_the_pass_that_changed_the_meaning():
    job = (write("m.mlir", TWO), "--input=random", "--flag=--iree-flow-break-dispatch=@main:0")
    found = halo("locate", *job, "-oout", status=1).record
    assert found["pass"] == "iree-flow-insert-debug-target-at-ordinal"
    assert Path("out/before.mlir").read_text() != Path("out/after.mlir").read_text()


@pytest.mark.parametrize("is_stuck", [True, False])
def test_a_hang_names_its_pass_only_if_the_compile_stays_in_it(is_stuck):
    before, after = (
        f"""echo "// -----// IR Dump {when} APass: {{}} ('func.func' operation) //----- //" >&2"""
        for when in ("Before", "After")
    )
    done = f"{before.format('inner')}; echo ir >&2; {after.format('inner')}; echo ir >&2"
    ending = "sleep 60" if is_stuck else f"for n in $(seq 600); do {done}; sleep 0.1; done"
    script = f"""case "$*" in *--help*|*--version*) ;; *before-all*)
        {before.format("outer")}; echo ir >&2; {done}; {ending} ;;
        *module.mlir*) sleep 60 ;; esac"""
    build = build_folder(iree_compile=script)
    job = ("double.mlir", "--input=4xf32=1", build, "--timeout=3" if is_stuck else "--timeout=1")
    found = halo("locate", *job, status=1).record
    assert (found["kind"], found["pass"]) == ("hang", "outer" if is_stuck else None)


@pytest.mark.parametrize(
    "name",
    [
        "Canonicalizer (canonicalize)",
        "a::b::CanonicalizerPass: canonicalize{top-down=true }",
        "(anonymous namespace)::Pass (canonicalize)",
    ],
)
def test_each_releases_headings(name):
    heading = f"// -----// IR Dump After {name} ('util.func' operation: @f) //----- //\n"
    first, second = passes.dumps(write("log", f"noise\n{heading}one\n\n{heading}two\n"))
    assert (
        first == (False, "canonicalize", "'util.func' operation: @f", 1, "one\n")
        and second.run == 2
    )


def test_a_failure_before_code_generation_is_cut_down_in_its_own_dialect():
    names = ["tanh", "exp", "sin"] * 8
    lines = [f"%v{n + 1} = torch.aten.{name} %v{n} : !t -> !t" for n, name in enumerate(names)]
    lines[13] = '%v14 = torch.operator "torch.aten.unheard_of"(%v13) : (!t) -> !t'
    head = "!t = !torch.vtensor<[4],f32>\nfunc.func @forward(%v0: !t) -> !t {"
    write("m.mlir", "\n".join([head, *lines, "return %v24 : !t }"]))
    found = halo("locate", "m.mlir", "--input=4xf32=1", "-oout", status=1).record
    text = Path("out/repro.mlir").read_text()
    assert (
        found["pass"]
        and text.count("torch.aten") == 1
        and 'torch.operator "torch.aten.unheard' in text
    )
    assert script() != 0


@pytest.mark.slow
def test_a_binary_that_is_wrong_although_its_last_mlir_is_right_is_blamed_on_a_pass_of_llvm():
    harm = miscompiling("addf", "mulf").removeprefix("--flag=")
    wrapper = f"""case "$*" in *bisect-limit=[0-4]" "*) ;;
        *llvmcpu-target-cpu=host*"-o module.vmfb") set -- "$@" "{harm}" ;; esac"""
    job = ("double.mlir", "--input=4xf32=1 3 5 7", build_folder(iree_compile=wrapper))
    found = halo("locate", *job, status=1).record
    assert found["pass"] and "right with --opt-bisect-limit=4, and wrong with" in found["message"]


@pytest.mark.slow
def test_a_run_that_hangs_on_one_driver_is_cured_by_the_other():
    build = build_folder(iree_run_module='case "$*" in *=local-task*) sleep 60 ;; esac')
    found = halo(
        "locate", "double.mlir", "--input=4xf32=1", build, "--timeout=2", "-oout", status=1
    )
    assert found.record["kind"] == "hang"
    assert found.record["cures"] == [{"flags": ["--device=local-sync"]}]
    assert "timeout" in Path("out/run.sh").read_text()


@pytest.mark.parametrize(
    ("key", "factor", "text"),
    [
        (np.s_[2:4], 0, "12 wrong of 36 elements, within [2:4, :]. Each is zero."),
        (np.s_[:, 1::2], 2, "within [:, 1:6:2]. Each is 2 times its right value."),
        (np.s_[[0, 3], 5], np.nan, "within [0 and 3, 5]. Each is NaN or infinite."),
    ],
)
def test_the_pattern_of_wrong_elements(key, factor, text):
    right = np.arange(1.0, 37).reshape(6, 6)
    actual = right.copy()
    actual[key] *= factor
    assert patterns.describe(actual, Expected(right, np.zeros((6, 6)), "f32")).endswith(text)


def test_each_tile_size_in_use_is_varied_and_nothing_else():
    config = "<{mma = F32_16x16, promote_operands = [0, 1], workgroup = [64, 0], thread = [4, 2]}>"
    untiled, small, _ = configs.variations(config)
    assert untiled == [config.replace(*pair) for pair in [("64", "0"), ("[4", "[0"), ("2]", "0]")]]
    assert small == [config.replace("4, 2", sizes) for sizes in ("0, 1", "1, 0")]
