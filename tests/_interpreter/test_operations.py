"""Operations that front ends emit, against NumPy and, where it compiles them, against IREE."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import IREE, halo, write

from halo_core._interpreter import evaluate
from halo_core._iree import phases

RANDOM = np.random.default_rng(0)
EACH = '{iterator_types = ["parallel"], indexing_maps = [%s]}'


def source(arguments, result, body):
    listed = ", ".join(f"%{n}: {t}" for n, t in zip("abc", arguments, strict=False))
    return f"func.func @main({listed}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def interpret(text, *inputs):
    write("m.mlir", text)
    tool, flags = IREE.tool("iree-compile").with_name("iree-opt"), phases.GENERIC
    subprocess.run([tool, "m.mlir", *flags, "-o", "generic.mlir"], check=True)
    return evaluate([Path("generic.mlir")], "main", inputs)[0].values


def elementwise(inputs, output, body):
    """A function of vectors of 8 elements, whose scalars are %x and %y, and whose result is %z."""
    tensors, result = [f"tensor<8x{type}>" for type in inputs], f"tensor<8x{output}>"
    maps = EACH % ", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + 1))
    scalars = ", ".join(f"%{n}: {t}" for n, t in zip("xy", inputs, strict=False))
    return source(
        tensors,
        result,
        f"""%e = tensor.empty() : {result}
        %r = linalg.generic {maps} ins({", ".join(["%a", "%b"][: len(inputs)])} :
            {", ".join(tensors)}) outs(%e : {result}) {{
        ^bb0({scalars}, %o: {output}):
          {body}
          linalg.yield %z : {output}
        }} -> {result}""",
    )


COMPLEX = {name: getattr(np, name) for name in ("exp", "log", "log1p", "sqrt", "sin", "tanh")}
COMPLEX |= {"rsqrt": lambda z: z**-0.5, "sign": lambda z: z / abs(z), "expm1": np.expm1}


def test_the_complex_functions_agree_with_numpy_and_with_iree():
    z = RANDOM.uniform(-1, 1, 16).astype("f4").view("c8")
    steps = [
        f"%f{n} = complex.{name} %x : complex<f32>\n"
        f"%s{n + 1} = complex.add %s{n}, %f{n} : complex<f32>"
        for n, name in enumerate(COMPLEX)
    ]
    last = f"%z = complex.conj %s{len(COMPLEX)} : complex<f32>"
    body = "\n".join(["%s0 = complex.neg %x : complex<f32>", *steps, last])
    found = interpret(elementwise(["complex<f32>"], "complex<f32>", body), z)
    right = sum(function(z.astype("c16")) for function in COMPLEX.values()) - z
    np.testing.assert_allclose(found, right.conj(), rtol=1e-12)
    np.save("z.npy", z)
    assert halo("check", "m.mlir", "--input=@z.npy").record["reference"] == "interpreter"


def test_a_scale_is_a_power_of_two():
    values, scales = np.arange(8, dtype="f2") - 3, np.exp2(np.arange(8, dtype="f4") - 4)
    narrow = "%s = arith.truncf %y : f32 to f8E8M0FNU\n"
    widen = narrow + "%z = arith.scaling_extf %x, %s : f16, f8E8M0FNU to f32"
    found = interpret(elementwise(["f16", "f32"], "f32", widen), values, scales)
    assert np.array_equal(found, values * scales)
    back = narrow + "%z = arith.scaling_truncf %x, %s : f32, f8E8M0FNU to f16"
    assert np.array_equal(interpret(elementwise(["f32"] * 2, "f16", back), found, scales), values)


@pytest.mark.parametrize(("flag", "right"), [(3, 30), (-1, 10), (7, 7)])
def test_a_switch_takes_its_case_with_that_cases_operands(flag, right):
    body = """%ten = arith.constant 10 : i32
    %thirty = arith.constant 30 : i32
    cf.switch %a : i32, [default: ^end(%a : i32), -1: ^end(%ten : i32), 3: ^end(%thirty : i32)]
    ^end(%r: i32):"""
    assert interpret(source(["i32"], "i32", body), np.int32(flag)) == right


def test_a_mapped_load_pads_and_a_mapped_store_masks():
    load = """%e = tensor.empty() : tensor<6xi32>
    %r = iree_linalg_ext.map_load %a into %e {
    ^bb0(%i: index):
      %one = arith.constant 1 : index
      %pad = arith.constant 9 : i32
      %j = arith.subi %i, %one : index
      iree_linalg_ext.yield %j, %pad : index, i32
    } : tensor<4xi32> into tensor<6xi32> -> tensor<6xi32>"""
    values = np.int32([1, 2, 3, 4])
    found = interpret(source(["tensor<4xi32>"], "tensor<6xi32>", load), values)
    assert found.tolist() == [9, 1, 2, 3, 4, 9]
    store = """%e = arith.constant dense<0> : tensor<6xi32>
    %r = iree_linalg_ext.map_store %a into %e {
    ^bb0(%i: index):
      %three = arith.constant 3 : index
      %j = arith.addi %i, %i : index
      %is_in = arith.cmpi ult, %i, %three : index
      iree_linalg_ext.yield %j, %is_in : index, i1
    } : tensor<4xi32> into tensor<6xi32> -> tensor<6xi32>"""
    found = interpret(source(["tensor<4xi32>"], "tensor<6xi32>", store), values)
    assert found.tolist() == [1, 0, 2, 0, 3, 0]


def test_online_attention_with_a_causal_index_agrees_with_numpy_and_with_iree():
    whole, rows = "tensor<1x8x16xf32>", "tensor<1x8xf32>"
    axes = ("b, m, d", "b, k, d", "b, k, n", "", "b, m, n", "b, m", "b, m")
    maps = ", ".join(f"affine_map<(b, m, d, k, n) -> ({each})>" for each in axes)
    body = f"""%scale = arith.constant 0.25 : f32
    %zeros = arith.constant dense<0.0> : {whole}
    %lowest = arith.constant dense<-3.0e38> : {rows}
    %none = arith.constant dense<0.0> : {rows}
    %o:3 = "iree_linalg_ext.online_attention"(%a, %b, %c, %scale, %zeros, %lowest, %none)
        <{{indexing_maps = [{maps}]}}> ({{
    ^bb0(%score: f32):
      %m = iree_linalg_ext.index 1 : index
      %k = iree_linalg_ext.index 3 : index
      %is_seen = arith.cmpi ule, %k, %m : index
      %hidden = arith.constant -1.0e30 : f32
      %masked = arith.select %is_seen, %score, %hidden : f32
      iree_linalg_ext.yield %masked : f32
    }}) : ({whole}, {whole}, {whole}, f32, {whole}, {rows}, {rows}) -> ({whole}, {rows}, {rows})
    %e = tensor.empty() : {whole}
    %sums = linalg.broadcast ins(%o#2 : {rows}) outs(%e : {whole}) dimensions = [2]
    %r = arith.divf %o#0, %sums : {whole}"""
    q, k, v = RANDOM.uniform(-1, 1, (3, 1, 8, 16)).astype("f4")
    found = interpret(source([whole] * 3, whole, body), q, k, v)
    weights = np.tril(np.exp(q[0].astype(float) @ k[0].T / 4))
    np.testing.assert_allclose(found[0], weights @ v[0] / weights.sum(1)[:, None], atol=1e-9)
    write(
        "m.mlir", Path("m.mlir").read_text().replace("iree_linalg_ext.index 3", "arith.constant 0")
    )
    halo("check", "m.mlir", "--input=random")  # IREE 3.14 cannot compile the index of a key.


def test_the_maximum_of_two_zeros_is_the_positive_one():
    body = "%m = arith.maximumf %x, %y : f32\n%z = math.copysign %m, %m : f32"
    signs = np.float32([0, 0, -0.0, -0.0] * 2), np.float32([0, -0.0] * 4)
    found = interpret(elementwise(["f32"] * 2, "f32", body), *signs)
    assert np.signbit(found[:4]).tolist() == [False, False, False, True]


def test_an_exponential_that_may_overflow_leaves_its_quotient_free():
    body = """%s = arith.mulf %x, %y : f16
    %p = math.exp %s : f16
    %z = arith.divf %x, %p : f16"""
    write("m.mlir", elementwise(["f16", "f16"], "f16", body))
    # The products lie either side of 11.09, where f16 overflows.
    values = "8xf16=6.5 6.508 6.512 6.516 6.52 6.523 1 2"
    halo("check", "m.mlir", f"--input={values}", "--input=8xf16=1.702", "--on=simulator")
