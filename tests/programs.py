"""Programs of many dispatches, for telling which one got slower."""

import itertools


def _matmul(name, lhs, rhs, m, n, k):
    result = f"tensor<{m}x{n}xf32>"
    return f"""
  %{name}e = tensor.empty() : {result}
  %{name}f = linalg.fill ins(%zero : f32) outs(%{name}e : {result}) -> {result}
  %{name} = linalg.matmul ins(%{lhs}, %{rhs} : tensor<{m}x{k}xf32>, tensor<{k}x{n}xf32>)
    outs(%{name}f : {result}) -> {result}"""


def _corner(name, source, rows, columns, size=512):
    return f"""
  %{name} = tensor.extract_slice %{source}[0, 0] [{rows}, {columns}] [1, 1]
    : tensor<{size}x{size}xf32> to tensor<{rows}x{columns}xf32>"""


def chain(widths):
    """The body and result type of a chain of matmuls, each cut from the 512x512 matrix `%x`."""
    body = "\n  %zero = arith.constant 0.0 : f32" + _corner("y0", "x", 64, widths[0])
    for step, (k, n) in enumerate(itertools.pairwise(widths), 1):
        body += _corner(f"w{step}", "x", k, n) + _matmul(
            f"y{step}", f"y{step - 1}", f"w{step}", 64, n, k
        )
    return body, f"%y{len(widths) - 1}", f"tensor<64x{widths[-1]}xf32>"


def with_square_matmul(size):
    """A few small matmuls, and one of the given size."""
    body, value, type = chain([8, 16, 24])
    body += _corner("s", "x", size, size) + _matmul("big", "s", "s", size, size, size)
    types = f"{type}, tensor<{size}x{size}xf32>"
    body += f"\n  return {value}, %big : {types}\n"
    return f"func.func @main(%x: tensor<512x512xf32>) -> ({types}) {{{body}}}"


def with_attention(matmuls):
    """f16 attention, 2x256x64, beside a chain of small matmuls."""
    body, value, type = chain([8 * (1 + step % 5) for step in range(matmuls + 1)])
    t = "tensor<2x256x64xf16>"
    maps = ", ".join(
        f"affine_map<(b, m, k1, k2, n) -> ({dims})>"
        for dims in ("b, m, k1", "b, k2, k1", "b, k2, n", "", "b, m, n")
    )
    return f"""func.func @main(%x: tensor<512x512xf32>, %q: {t}) -> ({type}, {t}) {{{body}
  %scale = arith.constant 0.125 : f16
  %out = tensor.empty() : {t}
  %a = "iree_linalg_ext.attention"(%q, %q, %q, %scale, %out) <{{indexing_maps = [{maps}]}}> ({{
  ^bb0(%score: f32):
    "iree_linalg_ext.yield"(%score) : (f32) -> ()
  }}) : ({t}, {t}, {t}, f16, {t}) -> {t}
  return {value}, %a : {type}, {t}
}}"""
