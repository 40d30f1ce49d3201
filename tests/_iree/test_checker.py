"""The module with which a reproducer's script holds results against their limits."""

import subprocess
from pathlib import Path

import numpy as np
from support import IREE

from halo_core._commands.locate import reproducer
from halo_core._interpreter import Expected, dtype

NAN, INF = np.nan, np.inf
# A type, its right values and their limits; then results that pass, and results that fail.
ROWS = [
    ("f32", [1, NAN, INF, 5], [0.1, 0, 0, INF], [[1.05, NAN, INF, NAN]], [[NAN, NAN, INF, 5]]),
    ("f16", [1000, 0.01], [1, 1e-4], [[1000.5, 0.01]], [[1000, 0.0102]]),
    ("bf16", [1, 2], [0, 0], [[1, 2]], [[1, 2.02], [1, INF]]),
    ("f64", [1], [1e-12], [[1 + 1e-13]], [[1 + 1e-11]]),
    ("i8", [127, 3], [1, 0], [[126, 3]], [[127, 4], [125, 3]]),
    ("i64", [2**60], [0], [[2**60]], [[2**60 + 1]]),
    ("i1", [1, 0], [0, 0], [[1, 0]], [[1, 1]]),
    ("cf64", [1 + 2j], [0.1], [[1 + 2.05j]], [[1 + 2.2j]]),
]


def status(argv):
    return subprocess.run([IREE.tool(argv[0]), *argv[1:]], capture_output=True).returncode


def test_each_element_has_its_own_limit_and_the_errors_have_one_together():
    together = ("f32", [1] * 4, [0.1] * 4, [[1.09, 1, 1, 1]], [[1.09] * 4])
    expected = [
        Expected(
            np.array(values, dtype(type) if "i" in type else np.result_type(float, *values)),
            np.array(limits, float),
            type,
            0.5 if (type, values) == together[:2] else 1.0,
        )
        for type, values, limits, *_ in (*ROWS, together)
    ]
    compile, *steps = reproducer.checks(dict(enumerate(expected)), Path())
    runs = steps[1::2]  # Each follows a check of its file's size.
    assert status(compile) == 0
    for number, (type, _, _, right, wrong) in enumerate((*ROWS, together)):
        for result in (*right, *wrong):
            np.array(result, dtype(type)).tofile(f"result{number}.bin")
            assert status(runs[number]) == (result in wrong), (type, result)
