"""With default settings, nothing passes that could not have failed, and nothing right fails."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from planting import miscompiling, script
from support import RIGHT, halo, plugin, write


def function(types, body, result=None):
    """Write m.mlir. Its arguments are %a, %b and so on, and `T` is the first one's type."""
    arguments = ", ".join(f"%{n}: tensor<{t}>" for n, t in zip("abcd", types, strict=False))
    result = f"tensor<{result or types[0]}>"
    text = f"func.func @main({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"
    return write("m.mlir", text.replace(": T", f": tensor<{types[0]}>"))


def lookup(table, count):
    return f"""%e = tensor.empty() : tensor<{count}xf32>
    %r = linalg.map ins(%b : tensor<{count}xi32>) outs(%e : tensor<{count}xf32>)
    (%n: i32, %o: f32) {{
      %at = arith.index_cast %n : i32 to index
      %v = tensor.extract %a[%at] : tensor<{table}xf32>
      linalg.yield %v : f32
    }}"""


def test_with_no_expected_outputs_the_interpreter_is_the_reference():
    job = ("double.mlir", "--input=random")
    assert halo("check", *job).record["reference"] == "interpreter"
    halo("check", *job, miscompiling("addf", "mulf"), status=1)
    assert "reference" not in halo("check", *job, miscompiling("addf", "mulf"), *NONE).record


NONE = ("--reference=none",)


def test_a_reference_and_expected_outputs_are_both_checked():
    squares = (RIGHT[0], "--expected_output=4xf32=1 4 9 16", "--reference=interpreter")
    halo("check", "double.mlir", *squares, status=1)
    run = halo("check", "double.mlir", *squares, miscompiling("addf", "mulf"), status=1)
    assert "differs from interpreter" in run.record["message"]


def test_other_ranges_are_tried_where_the_results_are_all_nan():
    body = "%t = arith.constant dense<1.0> : T\n%s = arith.subf %a, %t : T\n%r = math.sqrt %s : T"
    job = (function(["64xf32"], body), "--input=random")
    assert "from 1 to 10" in halo("check", *job).err
    halo("check", *job, miscompiling("subf", "addf"), status=1)


def test_a_result_that_no_input_makes_a_number_is_unchecked():
    body = """%t = arith.constant dense<-1.0> : T
    %s = math.absf %a : T
    %n = arith.subf %t, %s : T
    %r = math.sqrt %n : T"""
    job = (function(["64xf32"], body), "--input=random")
    assert halo("check", *job, status=3).record["outcome"] == "unchecked"
    timed = halo("bench", *job, "--launches=1").record
    assert timed["outcome"] == "unchecked" and timed["metrics"]["latency"]["value"] > 0
    assert halo("locate", *job, status=3).record["verdict"] == "unjudged"


def test_limits_that_are_too_wide_are_no_pass():
    body = """%z = arith.constant dense<0.0> : tensor<4xbf16>
    %r = linalg.reduce { arith.addf } ins(%a : T) outs(%z : tensor<4xbf16>) dimensions = [1]"""
    job = (function(["4x20000xbf16"], body, "4xbf16"), "--input=random")
    assert halo("check", *job, status=3).record["outcome"] == "unchecked"
    found = halo("locate", *job, status=3).record
    assert found["verdict"] == "unjudged" and found["left_out"]


def test_random_integers_cover_their_type_but_stay_fit_for_their_use():
    halo(
        "check", function(["512xi8"], "%r = math.absi %a : T"), "--input=random", "--output=@r.npy"
    )
    assert np.load("r.npy").max() > 100
    body = "%q = arith.divsi %a, %b : T\n%r = arith.shli %q, %c : T"
    halo("check", function(["512xi16"] * 3, body), "--input=random")
    table = function(["50xf32", "64xi32"], lookup(50, 64), "64xf32")
    halo("check", table, "--input=random", "--output=@r.npy")
    assert len(set(np.load("r.npy"))) > 20


def test_a_read_out_of_bounds_is_named_and_is_no_agreement():
    table = function(["4xf32", "2xi32"], lookup(4, 2), "2xf32")
    record = halo("check", table, RIGHT[0], "--input=2xi32=1 5", status=3).record
    assert "tensor.extract reads out of bounds, at [5]" in record["message"]


@pytest.mark.slow
def test_an_input_may_be_overwritten_only_if_it_is_declared_an_output():
    body = "%r = linalg.matmul ins(%a, %b : tensor<4x4xf32>, tensor<4x4xf32>) outs(%c : T) -> T"
    file = function(["4x4xf32"] * 3, body.replace("-> T", "-> tensor<4x4xf32>"))
    for command in ("check", "bench"):
        assert "overwrites input 2" in halo(command, file, "--input=random", status=1).err
    halo("locate", file, "--input=random", "-oout", status=1)
    assert script() == 1


def test_a_front_end_that_nothing_judged_leaves_locate_unjudged():
    file = function(["4xf32"], "%r = tosa.abs %a : (tensor<4xf32>) -> tensor<4xf32>")
    right = ["--input=4xf32=-2", "--expected_output=4xf32=2"]
    assert "front end was not judged" in halo("locate", file, right[0], status=3).record["message"]
    assert halo("locate", file, *right).record["verdict"] == "clean"


def test_exact_mode_tells_the_zeros_apart():
    job = (
        function(["1xf32"], "%r = arith.negf %a : T"),
        "--input=1xf32=0",
        "--equality_mode=exact",
    )
    halo("check", *job, "--expected_output=1xf32=-0")
    halo("check", *job, "--expected_output=1xf32=0", status=1)


def test_ties_of_a_sort_may_come_in_any_order():
    body = """%s, %r = stablehlo.sort(%a, %b) <{dimension = 0 : i64, is_stable = false}> ({
    ^bb0(%p: tensor<i32>, %q: tensor<i32>, %u: tensor<f32>, %v: tensor<f32>):
      %less = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %less : tensor<i1>
    }) : (tensor<9xi32>, tensor<9xf32>) -> (tensor<9xi32>, tensor<9xf32>)"""
    body = "%k = stablehlo.abs %a : T\n%w = stablehlo.negate %b : tensor<9xf32>\n" + body.replace(
        "stablehlo.sort(%a, %b)", '"stablehlo.sort"(%k, %w)'
    )
    file = function(["9xi32", "9xf32"], body, "9xf32")
    halo("check", file, "--input=9xi32=2 1 -2 0 1 2 -1 0 0", "--input=9xf32=random")


def test_a_subnormal_product_may_be_flushed():
    file = function(["2xf32"], "%r = arith.mulf %a, %a : T")
    halo("check", file, "--input=2xf32=3e-20 2")


def test_one_sum_that_underflows_leaves_the_others_their_limits():
    body = """%z = arith.constant dense<0.0> : tensor<8x8xf32>
    %m = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%z : T) -> U
    %r = arith.mulf %m, %b : T""".replace("U", "tensor<8x8xf32>")
    values = np.random.default_rng(0).uniform(1, 2, (8, 8)).astype("f4")
    values[0] *= 1e-30
    values[:, 0] *= 1e-12
    np.save("a.npy", values)
    np.save("y.npy", values @ values * np.float32(1.001))
    rounding = (
        "checks={'rounding': {}}, inputs=[File('a.npy'), '8x8xf32=1'], expected=[File('y.npy')]"
    )
    cases = plugin(f"double('toy.a', File('{function(['8x8xf32'] * 2, body)}'), {rounding})")
    assert "differs from the expected output" in halo("check", "toy", cases, status=1).err


def test_a_case_can_ask_for_its_dispatches_to_be_judged_and_expect_a_fault_there():
    loose = "checks={'allclose': {'atol': 100}}, deep=True"
    rule = {
        "case": "toy.b",
        "stage": "check",
        "deep": True,
        "match": "is wrong",
        "reason": "Known.",
    }
    known = f"double('toy.b', {loose}, expectations={{'xfail': [{rule}]}})"
    job = ("toy", plugin(f"double('toy.a', {loose})", known), miscompiling("addf", "mulf"))
    assert halo("check", *job, status=1).outcomes == {"toy.a": "fail", "toy.b": "xfail"}
    assert set(halo("bench", *job, "--launches=1").outcomes.values()) == {"pass"}


@pytest.mark.parametrize("type", ["i8", "f16"])
def test_compare_sees_a_fault_that_fixed_limits_would_excuse(type):
    body = {
        "i8": "%k = arith.constant dense<101.0> : T\n%s = arith.mulf %a, %k : T\n"
        "%r = arith.fptosi %s : T to tensor<64xi8>",
        "f16": "%k = arith.constant dense<101.0> : T\n%r = arith.mulf %a, %k : T",
    }[type]
    file = function([f"64x{type.replace('i8', 'f32')}"], body, f"64x{type}")
    head = miscompiling("1.010000e+02", "1.020000e+02").replace("--flag", "--head-flag")
    assert halo("compare", file, "--input=random", head, status=1).record["verdict"] == "broken"


def test_the_script_holds_results_against_the_outputs_that_showed_the_fault():
    halo("locate", "double.mlir", RIGHT[0], "--expected_output=4xf32=1 4 9 16", "-oout", status=1)
    assert script() == 1
    Path("out/repro.mlir").write_text(Path("out/repro.mlir").read_text().replace("addf", "mulf"))
    assert script() == 0


@pytest.mark.slow
def test_a_seeded_sample_of_planted_faults_is_found_with_no_false_alarm():
    benchmark = Path(__file__).parents[2] / "benchmarks/judge.py"
    argv = [sys.executable, benchmark, "--sample=20", "--searches=2", "--seed=1"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0 and "check harmed: {'fail': 20}" in done.stdout, done
