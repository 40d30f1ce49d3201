"""What halo adds to IREE's bare binaries, warm and cold, as ratios from one run.

Usage: python benchmarks/overhead.py [tiny] [warm] [cold] [weights]
"""

import json
import lzma
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from halo_core import File, testing
from halo_core._build import seeded
from halo_core._iree import toolchains

LAYERS, WIDTH = 8, 4096  # 512 MiB of f32.
ROUNDS = 40
DEMO = "sdxl.punet_fp8"
WRITE_WEIGHTS = """
from pathlib import Path
from halo_core._build.seeded import write_weights
write_weights(Path(), Path("recipe.json"))
print(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


def seconds(argv: Sequence[object], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, argv)), cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def in_turn(
    ours: Sequence[object], theirs: Sequence[object], folder: Path
) -> list[tuple[float, float]]:
    """Time two commands in pairs, so that a change in the machine's speed reaches both."""
    return [(seconds(ours, folder), seconds(theirs, folder)) for _ in range(ROUNDS)]


def halo(*arguments: object) -> list[object]:
    return [Path(sys.executable).with_name("halo"), *arguments, "--json=record.json"]


def bare(step: dict[str, Any]) -> list[object]:
    """The command that halo ran for a step, writing its results into the current folder."""
    tool, *arguments = step["argv"]
    local = [f"--output=@{Path(a).name}" if a.startswith("--output=") else a for a in arguments]
    return [toolchains.installed().tool(tool), *local]


def steps(folder: Path) -> dict[str, Any]:
    record = json.loads((folder / "record.json").read_text())
    return {step["name"]: step for step in record["steps"]}


def write_model(folder: Path) -> None:
    row, matrix = f"tensor<1x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    weights = {f"w{n}": (f"{WIDTH}x{WIDTH}xf32", -0.027, 0.027) for n in range(LAYERS)}
    lines = [
        f'util.global private @{w} = #flow.parameter.named<"m"::"{w}"> : {matrix}' for w in weights
    ]
    lines += [f"func.func @main(%y0: {row}) -> {row} {{", f"%z = arith.constant dense<0.0> : {row}"]
    x = y = seeded.array(f"1x{WIDTH}xf32", -1, 1, 0)
    for n, (name, recipe) in enumerate(weights.items()):
        lines += [
            f"%{name} = util.global.load @{name} : {matrix}",
            f"%y{n + 1} = linalg.matmul ins(%y{n}, %{name} : {row}, {matrix})",
            f"  outs(%z : {row}) -> {row}",
        ]
        y = y @ seeded.array(*recipe, 0, name)
    (folder / "model.mlir").write_text("\n".join([*lines, f"return %y{LAYERS} : {row}", "}"]))
    seeded.write_safetensors(folder / "weights.safetensors", weights, 0)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", y)


def warm(folder: Path) -> None:
    write_model(folder)
    files = ("--input=@x.npy", "--expected_output=@y.npy", "--parameters=m=weights.safetensors")
    ours = halo("check", "model.mlir", *files)
    seconds(ours, folder)
    theirs = bare(steps(folder)["run"])
    report("warm check, 512 MiB of weights", in_turn(ours, theirs, folder))


def tiny(folder: Path) -> None:
    """Time halo's own start, against that of a Python which imports NumPy."""
    type = "tensor<4xf32>"
    body = f"%y = arith.addf %x, %x : {type}\nreturn %y : {type}"
    (folder / "tiny.mlir").write_text(f"func.func @main(%x: {type}) -> {type} {{{body}}}")
    ours = halo("check", "tiny.mlir", "--input=4xf32=1 2 3 4", "--expected_output=4xf32=2 4 6 8")
    seconds(ours, folder)
    theirs = [sys.executable, "-c", "import numpy"]
    report("warm check, tiny module", in_turn(ours, theirs, folder))


def cold(folder: Path) -> None:
    """The bare side is handed its weights and its unpacked source; halo has to make them."""
    ours = seconds(halo("bench", DEMO), folder)
    done = steps(folder)
    source = testing.case(DEMO).modules[0].source
    assert isinstance(source, File)
    (folder / "module.mlir").write_bytes(lzma.decompress(source.path.read_bytes()))
    same = [done["compile"], done["run"], *[done["measure"]] * len(done["measure"]["launches"])]
    report(f"cold bench, {DEMO}", [(ours, sum(seconds(bare(step), folder) for step in same))])


def weights(folder: Path) -> None:
    """The peak memory of writing seeded weights must not grow with their size."""
    for rows in (1 << 8, 1 << 16):
        tensors = {"w": [f"{rows}x16384xf16", -1, 1]}
        (folder / "recipe.json").write_text(json.dumps({"seed": 0, "tensors": tensors}))
        argv = [sys.executable, "-c", WRITE_WEIGHTS]
        peak = int(subprocess.run(argv, cwd=folder, check=True, capture_output=True).stdout)
        size = (folder / "weights.safetensors").stat().st_size
        print(f"{size / 2**20:.0f} MiB of seeded weights: a peak of {peak / 2**10:.0f} MiB")


def report(title: str, pairs: Sequence[tuple[float, float]]) -> None:
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"{title}: halo {ours:.3f} s, bare {theirs:.3f} s, ratio {ratio:.2f}")


def main() -> None:
    for name in sys.argv[1:] or ["tiny", "warm", "cold", "weights"]:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update(HALO_CACHE_DIR=f"{folder}/cache", HALO_DATA_DIR=f"{folder}/data")
            {"tiny": tiny, "warm": warm, "cold": cold, "weights": weights}[name](Path(folder))


if __name__ == "__main__":
    main()
