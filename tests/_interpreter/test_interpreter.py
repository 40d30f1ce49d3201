"""The interpreter, against NumPy and against what IREE computes."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import write

from halo_core._interpreter import Unsupported, evaluate
from halo_core._iree import phases, toolchains
from halo_core._judge.comparator import judge


def interpret(types, result, body, *inputs, phase="input"):
    arguments = ", ".join(f"%{n}: tensor<{t}>" for n, t in zip("abc", types, strict=False))
    tail = f"return %r : tensor<{result}>"
    write("m.mlir", f"func.func @main({arguments}) -> tensor<{result}> {{\n{body}\n{tail}\n}}")
    flags = ["--iree-hal-target-backends=vmvx"]
    subprocess.run(
        phases.generic_command(phase, toolchains.installed(), "m.mlir", flags), check=True
    )
    (expected,) = evaluate([Path(phases.IR)], "main", inputs)
    return expected


@pytest.mark.parametrize("phase", ["input", "dispatch-creation", "flow"])
def test_a_strided_convolution_is_right_and_its_limits_reject_two_percent(phase):
    rng = np.random.default_rng(0)
    image, kernel = (rng.standard_normal(s).astype("f4") for s in [(1, 9, 9, 4), (3, 3, 4, 8)])
    body = """%zero = arith.constant dense<0.0> : tensor<1x4x4x8xf32>
    %r = linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>}
      ins(%a, %b : tensor<1x9x9x4xf32>, tensor<3x3x4x8xf32>)
      outs(%zero : tensor<1x4x4x8xf32>) -> tensor<1x4x4x8xf32>"""
    found = interpret(
        ["1x9x9x4xf32", "3x3x4x8xf32"], "1x4x4x8xf32", body, image, kernel, phase=phase
    )
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))[:, ::2, ::2]
    right = np.einsum("nhwcij,ijcf->nhwf", windows, kernel, dtype="f8")
    np.testing.assert_allclose(found.values, right, atol=1e-12)
    assert judge(np.einsum("nhwcij,ijcf->nhwf", windows, kernel), found).answer == "right"
    assert judge(right * 1.02, found).answer == "wrong"
    assert judge(right * np.nan, found).answer == "wrong"


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("muli", np.multiply),
        ("divsi", lambda a, b: np.trunc(a / b).astype("i1")),
        ("remui", lambda a, b: (a.view("u1") % b.view("u1")).view("i1")),
        ("maxui", lambda a, b: np.maximum(a.view("u1"), b.view("u1")).view("i1")),
    ],
)
def test_integers_are_exact(name, right):
    a, b = np.random.default_rng(1).integers(-127, 127, (2, 512), "i1") | 1
    body = f"%r = arith.{name} %a, %b : tensor<512xi8>"
    found = interpret(["512xi8"] * 2, "512xi8", body, a, b)
    assert np.array_equal(found.values, right(a, b))
    assert not found.limit.any()


def test_a_quantised_value_may_land_on_its_neighbour_only_near_a_tie():
    body = """%q = arith.divf %a, %b : tensor<2xf32>
    %n = math.roundeven %q : tensor<2xf32>
    %r = arith.fptosi %n : tensor<2xf32> to tensor<2xi8>"""
    found = interpret(["2xf32"] * 2, "2xi8", body, np.float32([0.25, 0.32]), np.float32([0.1, 0.1]))
    assert all(judge(np.int8([tie, 3]), found).answer == "right" for tie in (2, 3))
    assert judge(np.int8([2, 4]), found).answer == "wrong"


def test_an_unknown_operation_is_named():
    body = "%r, %carry = arith.addui_extended %a, %a : tensor<2xi32>, tensor<2xi1>"
    with pytest.raises(Unsupported, match=r"arith\.addui_extended"):
        interpret(["2xi32"], "2xi32", body, np.int32([1, 2]))


def test_a_parallel_loop_and_split_indices_transpose_a_matrix():
    body = """%e = tensor.empty() : tensor<12xi32>
    %r = scf.forall (%i) = (0) to (12) step (1) shared_outs(%o = %e) -> tensor<12xi32> {
      %at:2 = affine.delinearize_index %i into (3, 4) : index, index
      %to = affine.linearize_index [%at#1, %at#0] by (3) : index
      %v = tensor.extract_slice %a[%i] [1] [1] : tensor<12xi32> to tensor<1xi32>
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %v into %o[%to] [1] [1] : tensor<1xi32> into tensor<12xi32>
      }
    }"""
    found = interpret(["12xi32"], "12xi32", body, np.arange(12, dtype="i4"))
    assert np.array_equal(found.values, np.arange(12).reshape(3, 4).T.ravel())


@pytest.mark.parametrize(("name", "view"), [("mulsi", "i8"), ("mului", "u8")])
def test_the_high_half_of_a_product_is_exact(name, view):
    a, b = np.random.default_rng(2).integers(-(2**63), 2**63, (2, 64))
    body = f"%low, %r = arith.{name}_extended %a, %b : tensor<64xi64>"
    found = interpret(["64xi64"] * 2, "64xi64", body, a, b)
    pairs = zip(a.view(view).tolist(), b.view(view).tolist(), strict=True)
    assert found.values.view(view).tolist() == [x * y >> 64 for x, y in pairs]


def test_an_exact_float_result_allows_another_formula_its_rounding_and_no_more():
    found = interpret(["1xf32"], "1xf32", "%r = arith.addf %a, %a : tensor<1xf32>", np.float32([3]))
    assert judge(np.nextafter(np.float32([6]), 7), found).answer == "right"
    assert judge(np.float32([6.00001]), found).answer == "wrong"


def test_an_argument_that_is_returned_as_it_is_keeps_its_type():
    view = "!hal.buffer_view"
    write("m.mlir", f"func.func @main(%a: {view}) -> {view} {{ return %a : {view} }}")
    command = phases.generic_command("input", toolchains.installed(), "m.mlir", [])
    subprocess.run([*command, "--iree-hal-target-backends=vmvx"], check=True)
    (found,) = evaluate([Path(phases.IR)], "main", [np.uint8([200])])
    assert (found.element, found.values.tolist()) == ("ui8", [200])
