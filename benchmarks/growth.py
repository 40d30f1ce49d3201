"""How `locate` grows with a program's dispatches, and the interpreter with a tensor's size.

Usage: python benchmarks/growth.py
"""

import tempfile
from pathlib import Path

from locate import halo

TILE, LARGE = "tensor<8x8xf32>", "tensor<5000x10000xf32>"


def chain(length: int) -> str:
    lines = [f"%zero = arith.constant dense<0.0> : {TILE}"]
    for n in range(length):
        operands = f"ins(%v{n}, %w : {TILE}, {TILE}) outs(%zero : {TILE})"
        lines += [f"%m{n} = linalg.matmul {operands} -> {TILE}"]
        lines += [f"%v{n + 1} = math.tanh %m{n} : {TILE}"]
    head = f"func.func @main(%v0: {TILE}, %w: {TILE}) -> {TILE} {{"
    return "\n".join([head, *lines, f"return %v{length} : {TILE} }}"])


def large() -> str:
    return f"""func.func @main(%x: {LARGE}) -> {LARGE} {{
      %y = arith.mulf %x, %x : {LARGE}
      %z = math.exp %y : {LARGE}
      %r = arith.addf %z, %x : {LARGE}
      return %r : {LARGE}
    }}"""


def main(folder: Path) -> None:
    file, times = folder / "model.mlir", dict[str, list[float]]()
    for length in (200, 2000):
        file.write_text(chain(length))
        for command, *more in (["compile"], ["locate", "--input=random"]):
            cache = str(folder / f"{command}{length}")
            times.setdefault(command, []).append(
                halo(command, file, *more, HALO_CACHE_DIR=cache)[1]
            )
    for command, (short, long) in times.items():
        print(f"{command}: {short:.1f} s, then {long:.1f} s: {long / short:.1f} times")
    file.write_text(large())
    (record,), seconds, peak = halo("check", file, "--input=random", HALO_CACHE_DIR=str(folder))
    share = peak * 2**30 / 200e6
    print(f"200 MB: {record['outcome']}, {seconds:.0f} s, {peak:.2f} GiB: {share:.1f} times")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
