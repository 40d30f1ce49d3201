"""halo compares tensors itself, and a wrong one never passes."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from support import RIGHT, halo, plugin, write

from halo_core import Case, File, Module, UsageError
from halo_core._builtin.checks import halo_checks
from halo_core._judge.checks import Target, check, checks_for
from halo_core._values.results import validate_checks

KNOWN = {check.name: check for check in halo_checks()}
EVERY_CHECK = [
    {"allclose": {"atol": 0.01, "rtol": 0.01}},
    {"relative_rms": {"limit": 0.05}},
    {"cosine": {"minimum": 0.99}},
    {"top_k": {"k": 3, "minimum": 0.8}},
]


def judge(checks, actual, expected, **sample):
    case = Case("t.t", [Module(File("x"))], expected=["1"], checks=checks)
    validate_checks(case, KNOWN)
    expected = np.asarray(expected)
    reference = Target(expected, **(sample or {"shape": expected.shape}))
    return check(0, np.asarray(actual), reference, checks_for(case, 0), KNOWN)


@pytest.mark.parametrize("checks", EVERY_CHECK)
@pytest.mark.parametrize("type", ["f8", "f4", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fnuz])
def test_every_check_takes_the_truth_and_nothing_else(checks, type):
    random = np.random.default_rng(0)
    truth = random.normal(size=(8, 50)).astype(type)
    right = judge(checks, truth, truth)
    assert not right.failures and not right.weakness
    poisoned = truth.copy()
    poisoned[3, 7] = np.nan
    for wrong in (
        np.zeros_like(truth),
        np.ones_like(truth),
        poisoned,
        random.permuted(truth, axis=1),
    ):
        assert judge(checks, wrong, truth).failures


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("checks", EVERY_CHECK)
def test_the_limit_that_a_failure_offers_does_pass(checks, seed):
    random = np.random.default_rng(seed)
    truth = random.normal(size=(8, 50)) * 10.0 ** random.integers(0, 6)
    actual = truth * random.normal(1, 0.9, truth.shape)
    message = judge(checks, actual, truth).failures[0]
    option, value = re.search(r"(\w+)=(\S+) would have passed", message).groups()
    ((name, options),) = checks.items()
    assert not judge({name: {**options, option: float(value)}}, actual, truth).failures
    assert "are off" in message and "The worst element" in message


def test_allclose_agrees_with_numpy():
    random = np.random.default_rng(1)
    seen = set()
    for _ in range(300):
        truth = random.normal(size=6) * 10
        actual, (atol, rtol) = truth + random.normal(size=6) * 0.1, random.random(2) * (0.3, 0.02)
        passed = not judge({"allclose": {"atol": atol, "rtol": rtol}}, actual, truth).failures
        assert passed == np.allclose(actual, truth, rtol, atol)
        seen.add(passed)
    assert seen == {True, False}


def test_large_integers_are_exact():
    assert judge({}, np.array([2**60 + 1]), np.array([2**60])).failures
    assert judge({}, np.array([-(2**63)]), np.array([2**63 - 1])).failures
    assert not judge({}, np.array([-1], "i1"), np.array([255], "u1")).failures


def test_an_infinity_and_nan_must_match():
    assert not judge({}, [1.0, -np.inf], [1.0, -np.inf]).failures
    for actual, expected in ((np.inf, -np.inf), (0.0, np.inf), (np.nan, 1.0), (1.0, np.nan)):
        assert judge({"allclose": {"rtol": 1}}, [1.0, actual], [1.0, expected]).failures


def test_a_sample_is_compared_at_its_positions_and_nan_is_found_anywhere():
    whole = np.arange(12.0).reshape(3, 4)
    sample = {"shape": (3, 4), "index": np.array([1, 6])}
    assert not judge({}, whole, [1.0, 6.0], **sample).failures
    assert "[1, 2], is 6, expected 7" in judge({}, whole, [1.0, 7.0], **sample).failures[0]
    whole[2, 3] = np.nan
    assert "[2, 3]" in judge({}, whole, [1.0, 6.0], **sample).failures[0]


@pytest.mark.parametrize(
    ("checks", "cause"),
    [
        ({"alclose": {}}, "Did you mean allclose"),
        ({"allclose": {"atoll": 1}}, "Did you mean atol"),
        ({"relative_rms": {}}, "limit"),
        ({"allclose": {"atol": np.inf}}, "finite"),
    ],
)
def test_a_wrong_check_is_refused(checks, cause):
    with pytest.raises(UsageError, match=cause):
        judge(checks, [1.0], [1.0])


def test_a_failure_shows_the_worst_element_and_gets_no_time():
    run = halo("bench", "double.mlir", RIGHT[0], "--expected_output=4xf32=2 4.5 6 9", status=1)
    assert (run.record["outcome"], run.record["stage"]) == ("fail", "check")
    assert "latency" not in run.record["metrics"]
    assert run.record["checks"] == [
        {"output": 0, "name": "allclose", "error": 1, "limit": 1e-4, "passed": False}
    ]
    for fact in ("2 of 4 elements", "atol=1.01 would have passed", "[3], is 8, expected 9"):
        assert fact in run.err


def test_nan_fails_with_a_reference_or_without():
    halo("check", "double.mlir", "--input=4xf32=1 nan 3 4", RIGHT[1], "--atol=1e9", status=1)
    alone = ("check", "double.mlir", "--reference=none")
    assert "NaN or infinite" in halo(*alone, "--input=4xf32=inf", status=1).err
    assert "finite only" in halo(*alone, RIGHT[0], records=False).out


def test_relative_tolerance():
    off = ("check", "double.mlir", "--input=4xf32=1000", "--expected_output=4xf32=2001")
    halo(*off, status=1)
    halo(*off, "--rtol=1e-3")


def test_a_check_that_cannot_fail_and_inputs_of_zeros_are_pointed_out():
    assert "cannot fail" in halo("check", "double.mlir", *RIGHT, "--atol=8").err
    assert "cannot fail" not in halo("check", "double.mlir", *RIGHT, "--atol=7.9").err
    zeros = halo("check", "double.mlir", "--input=4xf32", status=3).record
    assert zeros["outcome"] == "unchecked" and "all zeros" in zeros["warnings"][0]


def test_element_types_that_iree_run_module_mishandles():
    types = "tensor<2xbf16>, tensor<2xf8E4M3FNUZ>, tensor<2xi32>, tensor<2xi1>, tensor<f32>, i32"
    write(
        "types.mlir",
        f"""
        func.func @main(%x: tensor<2xf32>, %s: tensor<f32>, %n: i32) -> ({types}) {{
          %b = arith.truncf %x : tensor<2xf32> to tensor<2xbf16>
          %e = arith.truncf %x : tensor<2xf32> to tensor<2xf8E4M3FNUZ>
          %i = arith.fptosi %x : tensor<2xf32> to tensor<2xi32>
          %c = arith.constant dense<0.0> : tensor<2xf32>
          %p = arith.cmpf ogt, %x, %c : tensor<2xf32>
          return %b, %e, %i, %p, %s, %n : {types}
        }}
        """,
    )
    np.save("i32.npy", np.array([1, -3], np.int32))
    np.array([1.5, -3], ml_dtypes.bfloat16).tofile("bf16.bin")
    given = ("check", "types.mlir", "--input=2xf32=1.5 -3", "--input=f32=7", "--input=9")
    right = ["2xbf16=@bf16.bin", "2xf8E4M3FNUZ=1.5 -3", "@i32.npy", "2xi1=1 0", "f32=7", "9"]
    wrong = ["2xbf16=1.5 3", "2xf8E4M3FNUZ=1.75 -3", "2xi32=1 -4", "2xi1=1 1", "f32=8", "i32=8"]
    halo(*given, *(f"--expected_output={value}" for value in right))
    failed = halo(*given, *(f"--expected_output={value}" for value in wrong), status=1)
    assert [check["passed"] for check in failed.record["checks"]] == [False] * 6
    assert len(halo(*given).record["checks"]) == 6
    same_bytes = ["2xf16=@bf16.bin", *["(ignored)"] * 5]
    assert (
        "is 2xbf16" in halo(*given, *(f"--expected_output={v}" for v in same_bytes), status=2).err
    )


def test_a_failed_image_is_saved_as_a_picture():
    case = "double('toy.image', expected=['4xf32=2 4 6 0'], images=[0])"
    run = halo("check", "toy.image", plugin(case), status=1)
    (path,) = run.record["pictures"]
    assert path in run.err and Path(path).is_relative_to(Path("data").absolute())
    picture = Image.open(path).convert("L")
    last_pixels = [picture.getpixel((left + 250, picture.height - 1)) for left in (0, 260, 520)]
    assert last_pixels == [0, 255, 255]
