"""What 50 jobs with one cause cost `halo triage`, against one job and against checking them.

Usage: python benchmarks/triage.py

The cause is real: attention at head dimension 256 is wrong from IREE 3.11. The releases come from
your own cache, and each run takes shapes that are new to it.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from typing import Any

GOOD, BAD, JOBS = "3.2.0", "3.14.0", 50
LENGTHS = iter(random.sample([(q, k) for q in range(16, 64) for k in range(16, 64)], 2 * JOBS + 2))


def halo(command: str, jobs: int, *options: str) -> tuple[float, list[dict[str, Any]]]:
    targets = ["attention.1x{}x{}x256_f32".format(*next(LENGTHS)) for _ in range(jobs)]
    argv = [sys.executable, "-m", "halo_core", command, *targets, *options, "--json=-"]
    start = time.perf_counter()
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return time.perf_counter() - start, [json.loads(line) for line in done.stdout.splitlines()]


def triage(jobs: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        seconds, records = halo("triage", jobs, f"--good={GOOD}", f"--bad={BAD}", f"-o{folder}")
    found = {(record["change"], record["first"], record["group"]) for record in records}
    assert len(records) == jobs and len(found) == 1, found
    return seconds


def main() -> None:
    triage(1)  # Fetches the releases.
    one, many = triage(1), triage(JOBS)
    print(f"1 job: {one:.0f} s")
    print(f"{JOBS} jobs: {many:.0f} s, {many / one:.1f} times one job", flush=True)
    ends, _ = halo("compare", JOBS, f"--base={GOOD}", f"--head={BAD}")
    print(f"Comparing them at the ends alone: {ends:.0f} s; triage is {many / ends:.1f} times that")


if __name__ == "__main__":
    main()
