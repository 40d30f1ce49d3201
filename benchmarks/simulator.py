"""Whether the simulator finds faults that are planted in GPU kernels, and what it costs.

Usage: python benchmarks/simulator.py planted | timed DEVICE TARGET...

planted  Runs `check --deep` on three matmuls, with each fault in either of two, on two chips.
timed    Gives each job's outcome and its seconds in the simulator, and a whole run's peak memory.
"""

import itertools
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from locate import halo

from halo_core._iree import toolchains

FAULTS = ("scale", "swap", "barrier", "allocation", "workgroup")
WIDTHS = (128, 256, 192, 320)
ROWS = 256


def model() -> str:
    arguments, lines = [f"%x0: tensor<{ROWS}x{WIDTHS[0]}xf16>"], []
    for n, (inner, columns) in enumerate(itertools.pairwise(WIDTHS)):
        left, right = f"tensor<{ROWS}x{inner}xf16>", f"tensor<{inner}x{columns}xf16>"
        wide, narrow = (f"tensor<{ROWS}x{columns}x{type}>" for type in ("f32", "f16"))
        arguments.append(f"%w{n}: {right}")
        lines += [
            f"%z{n} = arith.constant dense<0.0> : {wide}",
            f"%m{n} = linalg.matmul ins(%x{n}, %w{n} : {left}, {right})",
            f"  outs(%z{n} : {wide}) -> {wide}",
            f"%x{n + 1} = arith.truncf %m{n} : {wide} to {narrow}",
        ]
    head = f"func.func @main({', '.join(arguments)}) -> {narrow} {{"
    return "\n".join([head, *lines, f"return %x{n + 1} : {narrow} }}"])


def planting(folder: Path, fault: str, name: str) -> Path:
    """Return a build of IREE that puts a fault into the kernels with some text in their names."""
    (tools := folder / "tools").mkdir(parents=True)
    plant = f"{sys.executable} -IS {Path(__file__).with_name('plant_in_kernel.py')} {fault} {name}"
    for tool in ("compile", "run-module", "benchmark-module", "dump-module"):
        real, path = toolchains.installed().tool(f"iree-{tool}"), tools / f"iree-{tool}"
        path.write_text(f'#!/bin/sh\n"{real}" "$@" || exit\n[ ! -d kernels ] || {plant}\n')
        path.chmod(0o755)
    return folder


def planted(folder: Path) -> None:
    (file := folder / "model.mlir").write_text(model())

    def is_found(trial: tuple[str, int, str]) -> bool:
        fault, number, device = trial
        build = planting(folder / "-".join(map(str, trial)), fault, f"dispatch_{number}_")
        options = ("--input=random", "--deep", "--on=simulator", f"--device={device}")
        (record,), _, _ = halo("check", file, *options, f"--iree={build}")
        named = set(re.findall(r"the dispatch main_dispatch_(\d+)_\w+ is wrong", record["message"]))
        print(*trial, record["outcome"], record["message"][:220].partition("\n")[0], flush=True)
        return record["outcome"] == "fail" and named == {str(number)}

    with ThreadPoolExecutor(2) as threads:
        found = [*threads.map(is_found, itertools.product(FAULTS, (1, 2), ("gfx942", "gfx1201")))]
    print(f"{sum(found)} of {len(found)} fail, and name that dispatch alone")


def timed(device: str, *targets: str) -> None:
    records, seconds, peak = halo("bench", *targets, "--on=simulator", f"--device={device}")
    for record in records:
        own = sum(step["seconds"] for step in record["steps"] if step["name"] in ("run", "sample"))
        print(f"{record['case']}: {record['outcome']}, {own:.1f} s", *record["warnings"])
    print(f"{seconds:.0f} s in all, and {peak:.1f} GiB in the largest process")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        planted(Path(scratch)) if sys.argv[1] == "planted" else timed(*sys.argv[2:])
