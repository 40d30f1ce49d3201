"""What `halo tune` gains on cases, or how often it claims a gain where there is none."""

import argparse
import collections
import json
import subprocess
import sys
import tempfile
import time
from typing import Any

# These change a module's bytes, and none of its code.
NO_GAIN = [
    "--try=--iree-vm-emit-polyglot-zip=false",
    "--try=--iree-vm-bytecode-module-strip-source-map",
    "--try=--iree-llvmcpu-debug-symbols=false",
]


def halo(*arguments: str) -> list[dict[str, Any]]:
    argv = [sys.executable, "-m", "halo_core", *arguments, "--json=-"]
    done = subprocess.run(argv, capture_output=True, text=True, check=False)
    return [json.loads(line) for line in done.stdout.splitlines()] or sys.exit(done.stderr)


def tune(case: str, *options: str) -> dict[str, Any]:
    start = time.monotonic()
    *candidates, found = halo("tune", case, *options)
    outcomes = collections.Counter(one["outcome"] for one in candidates)
    ratios = [f"{r:.2f}" for r in (found["ratio"], *(found["interval"] or ())) if r]
    took, entries = f"{time.monotonic() - start:.0f} s", f"{len(found['dispatches'])} dispatches"
    print(
        case, took, dict(outcomes), found["verdict"], *ratios, entries, *found["flags"], flush=True
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to halo.")
    parser.add_argument("targets", nargs="+")
    parser.add_argument("--budget", default="300", help="seconds for each search")
    parser.add_argument("--spec", action="store_true", help="write a spec too")
    parser.add_argument("--peer", help="then time the best against this runtime")
    parser.add_argument("--no-gain", type=int, metavar="N", help="search for no gain N times")
    arguments, shared = parser.parse_known_args()
    for case in arguments.targets:
        if arguments.no_gain:
            options = [*shared, f"--budget={arguments.budget}", *NO_GAIN]
            runs = (tune(case, *options)["verdict"] for _ in range(arguments.no_gain))
            print(dict(collections.Counter(runs)))
            continue
        with tempfile.TemporaryDirectory() as folder:
            files = [f"--output={folder}/flags", f"--spec={folder}/s.mlir"] * arguments.spec
            found = tune(case, *shared, f"--budget={arguments.budget}", *files)
            print("the best flags alone:", found["flags_ratio"], found["message"], flush=True)
            best = [*shared, *(f"--flag={flag}" for flag in found["flags"])]
            best += [f"--tuning-spec={found['spec']}"] if found["spec"] else []
            if arguments.peer:
                (record,) = halo("bench", case, *best, f"--peer={arguments.peer}")
                peer = record["peer"]
                print(f"{peer['ratio']:.2f} times {peer['name']}'s {peer['latency_ms']:.3g} ms")
                (profile,) = halo("profile", case, *best)
                for row in profile["dispatches"][:6]:
                    print(" ", row["share"], row["limit_share"], row["bound"], row["name"])


if __name__ == "__main__":
    main()
