"""What the tests of `halo locate` share: a planted fault, and a run of the reproducer."""

import subprocess
from pathlib import Path

from support import IREE, write

from halo_core._iree import toolchains

DYNAMIC = """\
func.func @main(%a: tensor<?x8xf32>, %b: tensor<8x16xf32>, %s: f32) -> tensor<?x16xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %a, %c0 : tensor<?x8xf32>
  %e = tensor.empty(%n) : tensor<?x16xf32>
  %z = linalg.fill ins(%s : f32) outs(%e : tensor<?x16xf32>) -> tensor<?x16xf32>
  %m = linalg.matmul ins(%a, %b : tensor<?x8xf32>, tensor<8x16xf32>)
    outs(%z : tensor<?x16xf32>) -> tensor<?x16xf32>
  %x = math.exp %m : tensor<?x16xf32>
  %r = math.sin %x : tensor<?x16xf32>
  return %r : tensor<?x16xf32>
}
"""
# IREE 3.4 swaps the parts of this concatenation, unless it is traced.
CONCATENATION = """\
func.func @main(%x: tensor<1x3xf32>) -> tensor<1x4xf32> {
  %s = tensor.extract_slice %x[0, 1] [1, 2] [1, 1] : tensor<1x3xf32> to tensor<1x2xf32>
  %square = arith.mulf %s, %s : tensor<1x2xf32>
  %cube = arith.mulf %s, %square : tensor<1x2xf32>
  %r = tensor.concat dim(1) %cube, %square : (tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x4xf32>
  return %r : tensor<1x4xf32>
}
"""
DYNAMIC_JOB = ("dynamic.mlir", "--input=5x8xf32=random", "--input=8x16xf32=random", "--input=2")


def miscompiling(old, new):
    """Return the option that makes the compiler replace an operation in each executable."""
    return f"--flag=--iree-hal-preprocess-executables-with=sed s/{old}/{new}/"


def script(old="", new="", tools=None):
    """Return the exit status of the reproducer's script, with one word of it changed."""
    write("out/changed.sh", Path("out/run.sh").read_text().replace(old, new))
    path = {"PATH": f"{toolchains.search_path(tools or IREE)}:/usr/bin:/bin"}
    return subprocess.run(["sh", "out/changed.sh"], env=path, capture_output=True).returncode
