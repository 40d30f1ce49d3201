"""Large tensors, which are interpreted and judged a block at a time."""

import random

import ml_dtypes
import numpy as np
import pytest
from support import halo, write

from halo_core._interpreter import blocks
from halo_core._interpreter.blocks import Lazy
from halo_core._interpreter.limits import expected
from halo_core._interpreter.tensor import UNBOUNDED, UNDEFINED, Tensor
from halo_core._judge.comparator import judge

SHAPE = (2100, 2001)


def test_blocks_cover_each_element_once_and_keep_an_axis_whole(monkeypatch):
    monkeypatch.setattr(blocks, "LARGE", 20), monkeypatch.setattr(blocks, "BLOCK", 12)
    chance = random.Random(0)
    for _ in range(300):
        shape = [chance.randint(1, 9) for _ in range(chance.randint(0, 4))]
        whole, seen = chance.choice([None, *range(len(shape))]), np.zeros(shape)
        for key in blocks.blocks(shape, whole):
            seen[key] += 1
            assert seen[key].size <= 20 and (
                whole is None or seen[key].shape[whole] == shape[whole]
            )
        assert (seen == 1).all()


def test_a_packed_radius_is_never_smaller_and_keeps_its_meaning():
    radius = np.array([0, 1e-60, 1e-41, 1 + 1e-9, 1, UNBOUNDED, UNDEFINED])
    with np.errstate(all="ignore"):
        packed = blocks.Packed(np.zeros(7), blocks.rounded_up(radius, ml_dtypes.bfloat16), [])
    assert (packed.radius[:-1] >= radius[:-1]).all() and np.isnan(packed.radius[-1])
    assert packed.radius[[0, 4, 5]].tolist() == [0, 1, UNBOUNDED]


def test_one_wrong_element_of_the_last_block_is_named():
    values = np.random.default_rng(0).normal(size=SHAPE)
    limits = expected(Tensor(values, 1e-4), "f32")
    actual = values.astype("f4")
    assert judge(actual, limits).answer == "right"
    actual[2099, 1999] += 0.01
    assert "1 of 4202100 elements are wrong; at [2099, 1999]" in judge(actual, limits).sentence


@pytest.mark.slow
@pytest.mark.parametrize(
    ("element", "body", "fault"),
    [
        ("f32", "%s = arith.mulf %a, %a : T\n%r = arith.addf %s, %a : T", "addf/subf"),
        ("i8", "%s = arith.muli %a, %a : T\n%r = arith.xori %s, %a : T", "xori/ori"),
        (
            "f16",
            """%e = tensor.empty() : T
            %s = linalg.map ins(%a : T) outs(%e : T) (%x: f16, %o: f16) {
              %y = math.absf %x : f16
              linalg.yield %y : f16
            }
            %r = arith.divf %a, %s : T""",
            "divf/mulf",
        ),
        (
            "f32",
            """%e = tensor.empty() : T
            %s = linalg.softmax dimension(0) ins(%a : T) outs(%e : T) -> T
            %r = math.sqrt %s : T""",
            "sqrt/absf",
        ),
    ],
)
def test_a_large_result_passes_and_its_fault_fails(element, body, fault):
    text = f"func.func @main(%a: T) -> T {{\n{body}\nreturn %r : T\n}}"
    write("m.mlir", text.replace(" T", f" tensor<{SHAPE[0]}x{SHAPE[1]}x{element}>"))
    assert halo("check", "m.mlir", "--input=random").record["checks"][0]["passed"]
    flag = f"--flag=--iree-hal-preprocess-executables-with=sed s/{fault}/"
    assert halo("check", "m.mlir", "--input=random", flag, status=1).record["stage"] == "check"


def test_a_small_block_of_a_lazy_tensor_is_computed_once():
    def compute(key):
        asked.append(key)
        return Tensor(np.arange(4096.0)[key])

    asked, small, large = [], (slice(2, 4),), (slice(0, 4096),)
    lazy = Lazy(compute, [4096], "f32")
    assert [lazy.block(key).data[0] for key in (small, large, small, large)] == [2, 0, 2, 0]
    assert asked == [small, large, large]
