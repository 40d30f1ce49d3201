"""A cold sweep of small matmuls: its time against IREE's bare binaries, and halo's memory.

    python benchmarks/sweep.py [speed] [memory] [--cases 200] [--few 100] [--many 1000]

speed   halo, from an empty cache, against a serial loop that repeats each IREE command in its
        records. The loop is given its MLIR and inputs, and compares no result. The limit is 0.7.
memory  The peak resident size of halo's own process at --many cases, over that at --few. The limit
        is 1.25. Both runs have the largest results, which take 20 MiB to check, and share a cache.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from halo_core._iree import toolchains
from halo_plugin_kernels import _corpora, _mlir, _names

SPEED_LIMIT = 0.7
MEMORY_LIMIT = 1.25
HALO = """
import atexit, pathlib, resource, runpy
peak = lambda: str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
atexit.register(lambda: pathlib.Path("peak").write_text(peak()))
runpy.run_module("halo_core", run_name="__main__")
"""


def halo(
    command: str, count: int, folder: Path, first: str = ""
) -> tuple[float, float, list[dict[str, Any]]]:
    """Seconds, peak MiB and records, for so many of the sweep's cases, always the same ones."""
    names = [member.name for member in _corpora.CORPORA["matmul.sweep-v1"].members()]
    random.Random(0).shuffle(names)
    names.sort(key=lambda name: not name.startswith(first))
    argv = [sys.executable, "-c", HALO, command, *names[:count], "--json=run.jsonl"]
    own = {"HALO_CACHE_DIR": str(folder / "cache"), "HALO_DATA_DIR": str(folder / "data")}
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=os.environ | own, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"halo ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    records = [json.loads(line) for line in (folder / "run.jsonl").read_text().splitlines()]
    if len(records) != count:
        sys.exit(f"{len(records)} cases ran, not {count}.")
    unit = 1 if sys.platform == "darwin" else 1024
    return seconds, int((folder / "peak").read_text()) * unit / 2**20, records


def bare(records: list[dict[str, Any]], folder: Path) -> float:
    toolchain, total = toolchains.installed(), 0.0
    local = {"--module": "--module=module.vmfb", "--output": "--output=@result.npy"}
    for record in records:
        (folder / "module.mlir").write_text(_mlir.text(_names.parse(record["case"])))
        for step in (step for step in record["steps"] if "argv" in step):
            tool, *words = step["argv"]
            argv = [toolchain.tool(tool), *(local.get(w.partition("=")[0], w) for w in words)]
            start = time.perf_counter()
            for _ in step.get("launches", [None]):
                subprocess.run(argv, cwd=folder, check=True, capture_output=True)
            total += time.perf_counter() - start
    return total


def speed(command: str, count: int, folder: Path) -> bool:
    ours, _, records = halo(command, count, folder)
    theirs = bare(records, folder)
    print(
        f"speed: halo {command} of {count} cases took {ours:.1f} s, and the bare loop "
        f"{theirs:.1f} s: {ours / theirs:.2f} (limit {SPEED_LIMIT})"
    )
    return ours / theirs <= SPEED_LIMIT


def memory(command: str, few: int, many: int, folder: Path) -> bool:
    low, high = (halo(command, count, folder, "matmul.512x512")[1] for count in (few, many))
    print(
        f"memory: halo {command} peaked at {low:.1f} MiB for {few} cases, and {high:.1f} MiB "
        f"for {many}: {high / low:.2f} (limit {MEMORY_LIMIT})"
    )
    return high / low <= MEMORY_LIMIT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help="speed, memory or, by default, both")
    parser.add_argument("--command", choices=("fetch", "check", "bench"), default="check")
    for name, default in (("cases", 200), ("few", 100), ("many", 1000)):
        parser.add_argument(f"--{name}", type=int, default=default)
    chosen = parser.parse_args()
    parts = chosen.parts or ["speed", "memory"]
    if not set(parts) <= {"speed", "memory"} or ("speed" in parts and chosen.command == "fetch"):
        parser.error("the parts are speed and memory, and fetch serves for memory alone")
    if not all(1 <= count <= 1000 for count in (chosen.cases, chosen.few, chosen.many)):
        parser.error("the sweep has 1 to 1,000 cases")
    results = []
    if "speed" in parts:
        with tempfile.TemporaryDirectory() as folder:
            results.append(speed(chosen.command, chosen.cases, Path(folder)))
    if "memory" in parts:
        with tempfile.TemporaryDirectory() as folder:
            results.append(memory(chosen.command, chosen.few, chosen.many, Path(folder)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
