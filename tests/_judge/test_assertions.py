"""`check.expect_*` operations are evaluated as `iree-check-module` would, and never skipped."""

import subprocess
from pathlib import Path

import pytest
from support import IREE, halo, write

import halo_core
from halo_core import UsageError

NAN, INFINITY = "0x7FC00000", "0x7F800000"


def compare(name, operation, type, actual, expected, more=""):
    return f"""func.func @{name}() {{
      %x = util.unfoldable_constant dense<{actual}> : tensor<{type}>
      check.expect_{operation}_const(%x, dense<{expected}> : tensor<{type}>{more}) : tensor<{type}>
      return
    }}"""


def single(name, operation, value, type):
    return f"""func.func @{name}() {{
      %x = util.unfoldable_constant {value} : {type}
      check.expect_{operation}(%x) : {type}
      return
    }}"""


def looping(name, last):
    return f"""func.func @{name}() {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %last = util.unfoldable_constant {last} : index
      scf.for %n = %c0 to %last step %c1 {{
        func.call @is_small(%n) : (index) -> ()
      }}
      return
    }}"""


# Each function's name starts with its outcome.
FUNCTIONS = [
    compare("pass_near", "almost_eq", "2xf32", "[1.0, 2.0]", "[1.00009, 2.0]"),
    compare("fail_far", "almost_eq", "2xf32", "[1.0, 2.0]", "[1.0, 2.00011]"),
    compare("pass_atol", "almost_eq", "f16", "1.0", "1.25", ", atol 0.25"),
    compare("pass_rtol", "almost_eq", "bf16", "96.0", "100.0", ", atol 0.0, rtol 0.041"),
    compare("fail_rtol", "almost_eq", "bf16", "100.0", "96.0", ", atol 0.0, rtol 0.041"),
    compare("pass_nan", "almost_eq", "2xf32", f"[{NAN}, {INFINITY}]", f"[{NAN}, {INFINITY}]"),
    compare("fail_nan", "almost_eq", "f32", NAN, "1.0"),
    compare("fail_infinity", "almost_eq", "f32", "1.0", INFINITY, ", atol 0.0, rtol 1.0"),
    compare("pass_f8", "almost_eq", "4xf8E4M3FNUZ", "1.0", "1.125", ", atol 0.2"),
    compare("fail_f8", "almost_eq", "4xf8E5M2", "1.0", "1.25", ", atol 0.2"),
    compare("fail_zero", "eq", "f32", "0.0", "-0.0"),
    compare("pass_bool", "eq", "3xi1", "[true, false, true]", "[true, false, true]"),
    compare("fail_packed", "eq", "2x2xi4", "[[1, 2], [3, 4]]", "[[1, 2], [3, 5]]"),
    compare("fail_large", "eq", "100xi8", [*range(100)], [*range(70), 0, *range(71, 100)]),
    single("pass_true", "true", 7, "i32"),
    single("fail_true", "true", 0, "i32"),
    single("fail_false", "false", 1, "i32"),
    single("pass_all", "all_true", "dense<[1, 256]>", "tensor<2xi32>"),
    single("fail_all", "all_true", "dense<[1, 0]>", "tensor<2xi32>"),
    looping("pass_loop", 3),
    looping("fail_loop", 4),
    looping("error_unreached", 0),
    """func.func private @is_small(%n: index) {
      %c3 = arith.constant 3 : index
      %small = arith.cmpi slt, %n, %c3 : index
      %word = arith.extui %small : i1 to i32
      check.expect_true(%word) : i32
      return
    }""",
    """func.func @fail_shape() {
      %x = flow.tensor.dynamic_constant dense<1> : tensor<2x3xi32> -> tensor<?x?xi32>
      %y = flow.tensor.dynamic_constant dense<1> : tensor<3x2xi32> -> tensor<?x?xi32>
      check.expect_eq(%x, %y) : tensor<?x?xi32>
      return
    }""",
    "func.func @skip_empty() {\n// check.expect_true(%x) : i32\nreturn\n}",
    "// func.func @commented_out() {",
    """func.func @fail_by_a_call() -> () {
      %n = util.unfoldable_constant 5 : index
      call @is_small(%n) : (index) -> ()
      return
    }""",
    compare("pass_no_elements", "eq", "0xi32", "", ""),
]
TWO = "\n".join(FUNCTIONS[:2])


def by_function(records):
    return {record["case"].partition("::")[2]: record for record in records}


def test_each_function_has_a_record_with_irees_verdict():
    records = by_function(halo_core.check(write("t.mlir", "\n".join(FUNCTIONS))))
    assert len(records) == len(FUNCTIONS) - 2
    assert {n: r["outcome"] for n, r in records.items()} == {n: n.split("_")[0] for n in records}
    messages = {name: record["message"] for name, record in records.items()}
    assert "actual:   2xf32=1.0 2.0\n  expected: 2xf32=1.0 2.00011" in messages["fail_far"]
    assert "2x2xi4=1 2 3 5" in messages["fail_packed"] and "[1, 1]" in messages["fail_packed"]
    assert "69 70 71" in messages["fail_large"] and "69 0 71" in messages["fail_large"]
    assert "2x3xi32=" in messages["fail_shape"] and "3x2xi32=" in messages["fail_shape"]
    assert [row["passed"] for row in records["fail_loop"]["checks"]] == [True, True, True, False]
    assert "reached no assertion" in messages["error_unreached"]


def test_a_failure_is_not_remembered_as_a_pass_and_its_command_repeats_it():
    write("t.mlir", TWO)
    for _ in range(2):
        run = halo("check", "t.mlir", status=1)
        assert run.outcomes == {"t.mlir::pass_near": "pass", "t.mlir::fail_far": "fail"}
    command = by_function(run.records)["fail_far"]["command"]
    assert halo(*command[1:], status=1).outcomes == {"t.mlir::fail_far": "fail"}
    assert halo("check", "t.mlir", "--function=pass_near").outcomes == {"t.mlir": "pass"}
    assert (
        "assertions of its own" in halo("check", "t.mlir", "--reference=device:vmvx", status=2).err
    )


def test_bytecode_and_compiled_modules_are_judged_too():
    compile = [IREE.tool("iree-compile"), write("t.mlir", TWO)]
    subprocess.run([*compile, "--iree-hal-target-backends=vmvx", "-o", "t.vmfb"], check=True)
    bytecode = ["--compile-to=input", "--emit-mlir-bytecode", "-o", "t.mlirbc"]
    subprocess.run([*compile, *bytecode], check=True)
    generic = ["--compile-to=input", "--mlir-print-op-generic", "-o", "generic.mlir"]
    subprocess.run([*compile, *generic], check=True)
    records = halo_core.check("t.vmfb", "t.mlirbc", "generic.mlir")
    assert [(r["case"], [row["passed"] for row in r["checks"]]) for r in records] == [
        ("t.vmfb::pass_near", [True]),
        ("t.vmfb::fail_far", [False]),
        ("t.mlirbc", [True, False]),
        ("generic.mlir", [True, False]),
    ]


@pytest.mark.parametrize("flags", [[], ["--iree-execution-model=async-external"]])
def test_assertions_beside_inputs_and_results(flags):
    source = """func.func @main(%x: tensor<2xi32>) -> tensor<2xi32> {
      check.expect_all_true(%x) : tensor<2xi32>
      return %x : tensor<2xi32>
    }"""
    path = write("t.mlir", source)
    for given, wanted, outcome in (
        ("1 2", "1 2", "pass"),
        ("1 0", "1 0", "fail"),
        ("1", "2", "fail"),
    ):
        values = {"inputs": f"2xi32={given}", "expected": f"2xi32={wanted}"}
        assert halo_core.check(path, flags=flags, **values)[0]["outcome"] == outcome


def test_a_check_test_that_is_cut_short():
    with pytest.raises(UsageError, match=r"t\.mlir is cut short"):
        halo_core.check(write("t.mlir", TWO[:-20]))


@pytest.mark.parametrize(
    "where",
    [
        pytest.param({"devices": "vulkan"}, marks=pytest.mark.vulkan),
        pytest.param({"iree": "3.2.0"}, marks=pytest.mark.releases),
    ],
)
@pytest.mark.slow
def test_another_device_and_a_release_that_passes_no_tolerance(where):
    records = halo_core.check(write("t.mlir", TWO), **where)
    assert [record["outcome"] for record in records] == ["pass", "fail"]


@pytest.mark.slow
def test_other_commands_take_a_check_test():
    source = """func.func @main() {
      %x = util.unfoldable_constant dense<[1.0, 2.0]> : tensor<2xf32>
      %y = arith.addf %x, %x : tensor<2xf32>
      check.expect_almost_eq_const(%y, dense<[2.0, 4.0]> : tensor<2xf32>) : tensor<2xf32>
      return
    }"""
    write("t.mlir", source)
    assert halo("locate", "t.mlir").record["verdict"] == "clean"
    write("sub.sh", "#!/bin/sh\nsed s/arith.addf/arith.mulf/").chmod(0o755)
    fault = "--iree-hal-preprocess-executables-with=./sub.sh"
    assert "dispatch_0" in halo("locate", "t.mlir", fault, status=1).record["dispatch"]
    halo("repro", "t.mlir", "-o", "bug", records=False)
    assert "iree-check-module" in Path("bug/run.sh").read_text()
