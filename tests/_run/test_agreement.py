"""How `compare` holds two sides against each other where there is no reference."""

from pathlib import Path

import numpy as np
from support import build_folder, halo, write

# The result is nothing but the error of one addition.
CANCELLING = """
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %sum = arith.addf %a, %b : tensor<4xf32>
  %back = arith.subf %sum, %a : tensor<4xf32>
  %r = arith.subf %back, %b : tensor<4xf32>
  return %r : tensor<4xf32>
}
"""
JOB = ("cancel.mlir", "--input=4xf32=1 2 3 4", "--input=4xf32=0.1 0.3 0.7 0.9")


def giving(name, value):
    """Return a build whose every result is `value`."""
    script = f"""
        "$REAL" "$@" || exit
        for word; do case $word in --output=@*.npy) cp {name}.npy "${{word#*@}}"; esac; done
        exit 0"""
    np.save(f"{name}.npy", np.full(4, value, "f4"))
    build_folder(name, iree_run_module=script.replace(f"{name}.npy", f"{Path.cwd()}/{name}.npy"))
    return name


def compare(base, head, status):
    write("cancel.mlir", CANCELLING)
    sides = "--base", giving("base", base), "--head", giving("head", head)
    return halo("compare", *JOB, *sides, status=status).record


def test_rounding_in_a_result_that_cancels_is_no_difference():
    assert compare(0, 2e-8, status=0)["verdict"] == "same"


def test_a_wrong_head_is_broken_by_the_interpreters_word():
    record = compare(0, 1e-3, status=1)
    assert record["verdict"] == "broken"
    assert "differs from interpreter" in record["message"]


def test_a_head_that_mends_a_wrong_base_is_not_broken():
    record = compare(1e-3, 0, status=0)
    assert "base: it is wrong, and is timed all the same" in record["warnings"][-1]
