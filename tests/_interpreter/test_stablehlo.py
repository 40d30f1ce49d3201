"""StableHLO, on the values of the examples in its specification (openxla/stablehlo)."""

import subprocess

import numpy as np
import pytest
from support import IREE

from halo_core import _ir
from halo_core._interpreter import evaluate
from halo_core._iree import phases
from halo_core._values.tensor_types import TensorType

NAN, INF = np.nan, np.inf
CUBE = np.arange(1, 49).reshape(2, 3, 4, 2)
STARTS = np.reshape([*map(int, "001021011109002122120110")], (2, 2, 3, 2))
# Each window, by the first of its four elements.
GATHERED = [1, 3, 13, 33, 35, 41, 1, 13, 21, 43, 33, 27]
ADDED = [2, 3, 1, 0, 0, 0, 2, 2, 0, 0, 1, 1, 0, 1, 1, 0, 2, 3, 1, 0, 0, 1, 1, 0]  # To each pair.
STEPS = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]])
IMAGE = np.reshape([1, 2, 5, 6, 3, 4, 7, 8, 10, 11, 14, 15, 12, 13, 16, 17], (1, 4, 4, 1))


def region(body, count=2):
    arguments = ", ".join(f"%x{n}: tensor<i64>" for n in range(count))
    return f"({{^bb0({arguments}): %y = stablehlo.{body}}})"


ADD = region("add %x0, %x1 : tensor<i64> stablehlo.return %y : tensor<i64>")
SUBTRACT = ADD.replace("add", "subtract")
GREATER = "compare GT, %x0, %x1 : (tensor<i64>, tensor<i64>) -> tensor<i1>"
GREATER = region(f"{GREATER} stablehlo.return %y : tensor<i1>", 4)
SCATTER = """{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [3, 4],
  inserted_window_dims = [1], input_batching_dims = [0], scatter_indices_batching_dims = [1],
  scatter_dims_to_operand_dims = [2, 1], index_vector_dim = 3>}"""
PADDED = np.zeros((5, 9), int)
PADDED[0:3:2, 1::3] = [[1, 2, 3], [4, 5, 6]]
# Each operation's operands, its region and attributes, and its results.
EXAMPLES = {
    "broadcast_in_dim": (
        [[[1, 2, 3]]],
        "{broadcast_dimensions = array<i64: 2, 1>}",
        [[[[1, 1], [2, 2], [3, 3]]] * 2],
    ),
    "clamp": ([[5, 10, 15], [3, 13, 23], [10, 15, 20]], "", [[5, 13, 20]]),
    "convolution": (
        [IMAGE, np.ones((3, 3, 1, 1), int)],
        """{window_strides = array<i64: 4, 4>, lhs_dilation = array<i64: 2, 2>,
        dimension_numbers = #stablehlo.conv<[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]>,
        batch_group_count = 1, feature_group_count = 1}""",
        [[[[[10], [26]], [[46], [62]]]]],
    ),
    "dot_general": (
        [np.arange(1, 9).reshape(2, 2, 2), [np.eye(2, dtype=int)] * 2],
        """{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [0],
        rhs_batching_dimensions = [0], lhs_contracting_dimensions = [2],
        rhs_contracting_dimensions = [1]>}""",
        [np.arange(1, 9).reshape(2, 2, 2)],
    ),
    "dynamic_slice": ([STEPS, -1, 3], "{slice_sizes = array<i64: 2, 2>}", [[[1, 1], [1, 1]]]),
    "dynamic_update_slice": ([1 - STEPS, [[1, 1], [1, 1]], -1, 3], "", [np.ones((4, 4), int)]),
    "gather": (
        [CUBE, STARTS],
        """{dimension_numbers = #stablehlo.gather<offset_dims = [3, 4], collapsed_slice_dims = [1],
        operand_batching_dims = [0], start_indices_batching_dims = [1], start_index_map = [2, 1],
        index_vector_dim = 3>, slice_sizes = array<i64: 1, 1, 2, 2>}""",
        [np.add.outer(GATHERED, range(4)).reshape(2, 2, 3, 2, 2)],
    ),
    "pad": (
        [[[1, 2, 3], [4, 5, 6]], 0],
        """{edge_padding_low = array<i64: 0, 1>, edge_padding_high = array<i64: 2, 1>,
        interior_padding = array<i64: 1, 2>}""",
        [PADDED],
    ),
    "reduce_precision": (
        [[INF, NAN, 5e-324, 0, 65519, 65520]],
        "{exponent_bits = 5 : i32, mantissa_bits = 10 : i32}",
        [[INF, NAN, 0, 0, 65504, INF]],
    ),
    "reduce_window": (
        [[[1, 2], [3, 4], [5, 6]], 0],
        ADD
        + """{window_dimensions = array<i64: 2, 1>, window_strides = array<i64: 4, 1>,
        base_dilations = array<i64: 2, 1>, window_dilations = array<i64: 3, 1>,
        padding = dense<[[2, 1], [0, 0]]> : tensor<2x2xi64>}""",
        [[[0, 0], [3, 4]]],
    ),
    "remainder": ([[17, -17, 17, -17], [3, 3, -3, -3]], "", [[2, -2, 2, -2]]),
    "round_nearest_afz": ([[-2.5, 0.4, 0.5, 0.6, 2.5]], "", [[-3.0, 0, 1, 1, 3]]),
    "scatter": (
        [CUBE, STARTS, np.ones((2, 2, 3, 2, 2), int)],
        ADD + SCATTER,
        [CUBE + np.reshape(ADDED, (2, 3, 4, 1))],
    ),
    "shift_right_arithmetic": ([[-1, 0, 8], [1, 2, 3]], "", [[-1, 0, 1]]),
    "sign": ([[NAN, -1, -0.0, 0, 1]], "", [[NAN, -1, -0.0, 0, 1]]),
    "sort": (
        [[[1, 2, 3], [3, 2, 1]], [[3, 2, 1], [1, 2, 3]]],
        GREATER + "{dimension = 0, is_stable = true}",
        [[[3, 2, 3], [1, 2, 1]], [[1, 2, 1], [3, 2, 3]]],
    ),
}


def run(name, operands, text, results):
    operands = [*map(np.array, operands)]
    taken, given = (
        [f"tensor<{TensorType.of(np.array(a))}>" for a in x] for x in (operands, results)
    )
    arguments = ", ".join(f"%a{n}: {type}" for n, type in enumerate(taken))
    names = [", ".join(f"%{x}{n}" for n in range(len(t))) for x, t in (("a", taken), ("r", given))]
    source = f"""func.func @main({arguments}) -> ({", ".join(given)}) {{
        {names[1]} = "stablehlo.{name}"({names[0]}) {text}
          : ({", ".join(taken)}) -> ({", ".join(given)})
        return {names[1]} : {", ".join(given)} }}"""
    argv = [phases.printer_of(IREE), *phases.GENERIC]
    generic = subprocess.run(argv, input=source, stdout=subprocess.PIPE, text=True, check=True)
    return evaluate([_ir.parse(generic.stdout)], "main", operands)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_specifications_example(name):
    for found, right in zip(run(name, *EXAMPLES[name]), EXAMPLES[name][2], strict=True):
        np.testing.assert_array_equal(found.values, right)
        assert not found.undefined


@pytest.mark.parametrize(
    ("name", "operands", "text"),
    [
        ("divide", [[1, 2], [0, 1]], ""),
        ("shift_left", [[1, 1], [64, 1]], ""),
        ("convert", [[1e30, 1.0]], ""),
        ("reduce", [[[1, 2, 4], [0, 0, 0]], 0], SUBTRACT + "{dimensions = array<i64: 1>}"),
        (
            "scatter",
            [[0, 0], [[0], [0], [1]], [1, 2, 3]],
            SUBTRACT
            + """{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
            scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}""",
        ),
    ],
)
def test_what_is_left_to_the_implementation_is_not_judged(name, operands, text):
    assert np.isfinite(run(name, operands, text, [[0, 0]])[0].limit).tolist() == [False, True]
