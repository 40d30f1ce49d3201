"""Whether `halo locate` raises false alarms and finds small faults, and what it costs.

Usage: python benchmarks/locate.py unharmed|timed|planted|interpreted TARGET...

unharmed     Gives `locate`'s verdicts, its least coverage and its peak memory.
timed        Also gives its time, as a ratio to that of a check, each from an empty cache.
planted      Scales the result of every third float dispatch by 1.02, and counts those that
             `locate` names. Each is judged alone, so one run tries many faults.
interpreted  Holds the interpreter's results against a case's own references, by its own checks.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# Scales what an executable's last `linalg.yield` gives, if that is a float of 16 bits or more.
PLANT = r"""
import re, sys
text = sys.stdin.read()
name = re.search(r'hal.executable.export (?:public )?@"?([^\s"]+)', text)[1]
last = [*re.finditer(r"linalg.yield (%[^\s,]+)(.*?): (\w+)", text)][-1:]
number = re.search(r"^(?!jit_eval).*dispatch_(\d+)", name)  # Not what the compiler runs itself.
if last and number and int(number[1]) % 3 == 0 and last[0][3] in ("f16", "bf16", "f32"):
    (found,) = last
    value, others, type = found.groups()
    scaled = f"%by = arith.constant 1.02 : {type}\n%scaled = arith.mulf {value}, %by : {type}\n"
    text = f"{text[:found.start()]}{scaled}linalg.yield %scaled{others}: {type}{text[found.end():]}"
    if "traced.mlir" in text:  # The reducer's tries come through here too.
        print(name, file=open(sys.argv[1], "a"))
print(text)
"""


def halo(*arguments: object, **environment: str) -> tuple[list[Any], float, float]:
    """Return a command's records, its seconds, and the peak GiB of any one of its processes."""
    argv = [sys.executable, "-m", "halo_core", *map(str, arguments), "--quiet", "--json", "-"]
    start = time.monotonic()
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(argv, stdout=out, stderr=errors, env=os.environ | environment)
        _, _, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - start
        out.seek(0), errors.seek(0)
        if not (records := [*map(json.loads, out)]):
            sys.exit(errors.read().decode())
    return records, seconds, usage.ru_maxrss / 2**20


def unharmed(target: str, folder: Path, **environment: str) -> float:
    found, seconds, memory = halo("locate", target, "-o", folder / "out", **environment)
    clean = sum(each["verdict"] == "clean" for each in found)
    coverage = min(each["coverage"] for each in found)
    cost = f"{memory:.2f} GiB, {seconds:.0f} s"
    print(f"{target}: {clean} of {len(found)} clean, coverage {coverage:.3f}, {cost}")
    for each in found:
        if each["verdict"] != "clean" or each["left_out"]:
            print(" ", each["case"], each["message"], each["left_out"])
    return seconds


def timed(target: str, folder: Path) -> None:
    # `locate` starts with the same check, so it takes over that one's cache and adds its time.
    cache = {"HALO_CACHE_DIR": str(folder / "cache")}
    _, check, _ = halo("check", target, **cache)
    ratio = (check + unharmed(target, folder, **cache)) / check
    print(f"  {ratio:.1f} times a cold check, which takes {check:.1f} s")


def planted(target: str, folder: Path) -> None:
    (folder / "plant.py").write_text(PLANT)
    command = f"{sys.executable} -IS {folder}/plant.py {folder}/planted"
    flag = f"--flag=--iree-hal-preprocess-executables-with={command}"
    (record,), _, _ = halo("locate", target, flag, "-o", folder / "out")
    named = set(record["dispatches"])
    harmed = set((folder / "planted").read_text().split())
    print(
        f"{target}: {len(named & harmed)} of {len(harmed)} named, and {len(named - harmed)} others"
    )
    print(
        "  missed:",
        *sorted(harmed - named),
    )
    for line in record["message"].splitlines():
        if line.split()[0] in named - harmed:
            print("  other:", line)
    print("  left out:", *record["left_out"])
    if named:
        lines = len((folder / "out/repro.mlir").read_text().splitlines())
        status = subprocess.run([folder / "out/run.sh"], capture_output=True).returncode
        print(f"  the reproducer has {lines} lines, and its script exits with {status}")


def interpreted(target: str, folder: Path) -> None:
    from halo_core._build.programs import build
    from halo_core._cache.leases import Leases
    from halo_core._interpreter import dtype
    from halo_core._judge import interpreting
    from halo_core._judge.results import ResultJudge
    from halo_core._run.session import Session
    from halo_core._system.progress import Observer
    from halo_core._values.options import Options

    with Session(Options(targets=(target,)), Observer()) as session:
        for job in session.plan(runs=True):
            with Leases(session.cache, job.label) as leases:
                built, start = build(job, "check", leases), time.monotonic()
                results = interpreting.evaluate(built, "input")
                seconds = time.monotonic() - start
                arrays = [each.values.astype(dtype(each.element)) for each in results]
                found = ResultJudge(job, built, session.registry.checks, 0).judge(arrays, list)
                errors = ", ".join(
                    f"{r.name} {r.error:.2g} of {r.limit:.2g}" for r in found.rows if r.limit
                )
                print(f"{job.case.name}: {found.failures or 'agrees'} ({errors}), {seconds:.1f} s")


if __name__ == "__main__":
    for name in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            {f.__name__: f for f in (unharmed, timed, planted, interpreted)}[sys.argv[1]](
                name, Path(scratch)
            )
        sys.stdout.flush()
