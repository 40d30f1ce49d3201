"""halo at the size of a lab.

listing   100 models on 20 devices as JSON, against Python's start with pluggy; the limit is 5.
          Then ten times the jobs, whose time and memory may be ten times as much.
workers   A cold compile-bound sweep on two local workers against one; the limit is 0.65.
tasks     The cost of scheduling a job: a warm sweep on a cluster, less the same sweep without one.
download  The peak memory of a download; the limit is 200 MiB.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil
from kills import serving

HALO = [str(Path(sys.executable).with_name("halo"))]
BASELINE = [sys.executable, "-c", "import pluggy, importlib.metadata"]
HEAD = "from halo_core import Case, Device, File, Module, Tensor, Url, hookimpl\n@hookimpl\n"
LAB = """def halo_cases():
    for n in range({models}):
        yield Case(f"lab.model{{n}}", [Module(File("{source}"))], tags=["lab"])
@hookimpl
def halo_devices():
    for n in range(20):
        yield Device(f"card{{n}}", "hip", compile_flags=[f"--iree-rocm-target=gfx{{n}}"])
"""
DOWNLOAD = """def halo_cases():
    yield Case("big.file", [Module(File("big.py"))], parameters={{"model": Url("{url}")}})
"""


def run(argv: Sequence[str], folder: Path, cache: str = "cache") -> tuple[float, str]:
    own = {"HALO_CACHE_DIR": str(folder / cache), "HALO_DATA_DIR": str(folder / "data")}
    start = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=os.environ | own, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"status {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - start, done.stdout


def peak(argv: Sequence[str], folder: Path) -> float:
    """The most MiB that a command and its descendants held together, looked at every 5 ms."""
    own = {"HALO_CACHE_DIR": str(folder / "cache"), "HALO_DATA_DIR": str(folder / "data")}
    quiet, most = subprocess.DEVNULL, 0
    with psutil.Popen(argv, cwd=folder, env=os.environ | own, stdout=quiet, stderr=quiet) as root:
        while root.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = (root, *root.children(recursive=True))
                most = max(most, sum(process.memory_info().rss for process in family))
            time.sleep(0.005)
    if root.returncode:
        sys.exit(f"{argv} ended with status {root.returncode}.")
    return most / 2**20


def judged(text: str, value: float, limit: float) -> bool:
    print(f"{text}: {value:.2f} (limit {limit:g})", flush=True)
    return value <= limit


def listing(folder: Path, _: argparse.Namespace) -> list[bool]:
    commands = {}
    for models in (100, 1000):
        (folder / f"lab{models}.py").write_text(HEAD + LAB.format(models=models, source="m.mlir"))
        commands[models] = [*HALO, "list", "lab", f"--plugin=lab{models}.py", "--matrix", "--json"]
        commands[models] += [f"--device=card{n}" for n in range(20)]
        if len(run(commands[models], folder)[1].splitlines()) != 20 * models:
            sys.exit("the listing is not whole.")
    rounds = [[run(argv, folder)[0] for argv in (BASELINE, *commands.values())] for _ in range(15)]
    bare, few, many = map(statistics.median, zip(*rounds, strict=True))
    low, high = (peak(argv, folder) for argv in commands.values())
    return [
        judged(f"listing 2,000 jobs, {few:.3f} s against {bare:.3f} s", few / bare, 5),
        judged(f"listing 20,000, {many:.3f} s", many / few, 10),
        judged(f"its memory, {high:.0f} MiB against {low:.0f} MiB", high / low, 10),
    ]


def workers(folder: Path, chosen: argparse.Namespace) -> list[bool]:
    argv = [*HALO, "compile", f"matmul.{{65..{64 + chosen.compiles}}}x130x61_f32"]
    one, two = (run([*argv, f"--cluster=local:{n}"], folder, f"cold{n}")[0] for n in (1, 2))
    text = f"{chosen.compiles} compiles on two workers, {two:.1f} s against {one:.1f} s on one"
    return [judged(text, two / one, 0.65)]


def tasks(folder: Path, chosen: argparse.Namespace) -> list[bool]:
    (folder / "m.mlir").write_text("func.func @main() { return }")
    seconds = {}
    for count in (2, chosen.jobs):
        (folder / "lab.py").write_text(HEAD + LAB.format(models=count, source="m.mlir"))
        argv = [*HALO, "compile", "lab", "--plugin=lab.py", "--json"]
        for where, option in (("warm", "-j2"), ("here", "-j2"), ("there", "--cluster=local:2")):
            seconds[where, count], out = run([*argv, "-", option], folder)
            if [json.loads(line)["outcome"] for line in out.splitlines()] != ["pass"] * count:
                sys.exit("not every job has one record.")
    here, there = (
        1000 * (seconds[where, chosen.jobs] - seconds[where, 2]) / (chosen.jobs - 2)
        for where in ("here", "there")
    )
    print(
        f"{chosen.jobs} warm jobs: {there:.1f} ms each on two workers and {here:.1f} ms without, "
        f"so scheduling costs {there - here:.1f} ms; starting and stopping the cluster takes "
        f"{seconds['there', 2] - seconds['here', 2]:.1f} s"
    )
    return []


def download(folder: Path, chosen: argparse.Namespace) -> list[bool]:
    with (folder / "big.irpa").open("wb") as sparse:
        sparse.truncate(chosen.gib << 30)
    with serving(folder) as url:
        (folder / "big.py").write_text(HEAD + DOWNLOAD.format(url=f"{url}/big.irpa"))
        most = peak([*HALO, "fetch", "big", "--plugin=big.py"], folder)
    (stored,) = folder.glob("cache/*/entries/download-*/file.irpa")
    if stored.stat().st_size != chosen.gib << 30:
        sys.exit("the download is not whole.")
    return [judged(f"a {chosen.gib} GiB download, MiB in all of halo's processes", most, 200)]


PARTS = {part.__name__: part for part in (listing, workers, tasks, download)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="default: all")
    for name, default in (("compiles", 100), ("jobs", 2000), ("gib", 4)):
        parser.add_argument(f"--{name}", type=int, default=default)
    chosen = parser.parse_args()
    if not set(chosen.parts) <= PARTS.keys():
        parser.error(f"the parts are {', '.join(PARTS)}")
    results = []
    for name in chosen.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            results += PARTS[name](Path(folder), chosen)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
