"""`kill -9` at seeded moments of a cold run, each followed by a normal run that must be right.

Each round waits for one phase to begin, and then for a random part of that phase's usual length.
Afterwards no process may be left, no finished record lost, no verdict wrong, and no entry damaged.
"""

import argparse
import collections
import contextlib
import functools
import hashlib
import http.server
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from halo_core._cache.store import Store

COUNT = 4 << 20  # Elements: enough for a download and its hashing to take a while.
PLUGIN = """
from halo_core import Case, File, Module, Tensor, Url, hookimpl

@hookimpl
def halo_cases():
    x = Tensor("{count}xi32", Url("{url}", "{sha256}"))
    for name, last in (("a", 1), ("wrong", 2), ("b", 1)):
        yield Case(f"kill.{{name}}", [Module(File("last.mlir"))], inputs=[x],
                   expected=[f"1xi32={{last * 2 * 0x01010101}}"])
"""
MLIR = f"""func.func @main(%x: tensor<{COUNT}xi32>) -> tensor<1xi32> {{
  %l = tensor.extract_slice %x[{COUNT - 1}] [1] [1] : tensor<{COUNT}xi32> to tensor<1xi32>
  %y = arith.addi %l, %l : tensor<1xi32>
  return %y : tensor<1xi32>
}}"""
VERDICTS = [("kill.a", "pass"), ("kill.b", "pass"), ("kill.wrong", "fail")]

# What shows that a phase has begun, and about how many seconds it lasts.
PHASES = {
    "download": ("cache/*/work/partial-*/version", 0.03),
    "compile": ("cache/*/work/compile-*", 0.3),
    "publish": ("cache/*/work/download-*/new/file.bin", 0.04),
    "record": ("data/history/*.jsonl", 0.03),
}


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    handler = functools.partial(Quiet, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def strays(home: Path) -> list[str]:
    """The processes of a round that are left after a moment's grace."""
    end = time.monotonic() + 10
    while True:
        found = [
            " ".join(process.info["cmdline"] or ())
            for process in psutil.process_iter(["environ", "cmdline"])
            if (process.info["environ"] or {}).get("TMPDIR") == str(home)
        ]
        if not found or time.monotonic() > end:
            return found


def one_round(folder: Path, home: Path, phase: str, delay: float) -> tuple[bool, list[str]]:
    """Whether halo was still running when it was killed, and what was wrong afterwards."""
    own = {f"HALO_{kind}_DIR": str(home / kind.lower()) for kind in ("CACHE", "DATA", "LOCK")}
    environment = {**os.environ, **own, "TMPDIR": str(home)}
    file = home / "run.jsonl"
    argv = [sys.executable, "-m", "halo_core", "check", "kill", "--plugin=kill.py"]

    def start(option: str) -> "subprocess.Popen[bytes]":
        quiet = subprocess.DEVNULL
        command = [*argv, f"{option}={file}"]
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)

    with start("--json") as victim:
        while victim.poll() is None and not any(home.glob(PHASES[phase][0])):
            time.sleep(0.001)
        time.sleep(delay)
        victim.kill()
    problems = [f"a stray process: {text}" for text in strays(home)]
    file.touch()
    finished = [line for line in file.read_text().splitlines(True) if line.endswith("\n")]
    status = start("--resume").wait()
    lines = file.read_text().splitlines(True)
    verdicts = sorted((r["case"], r["outcome"]) for r in map(json.loads, lines))
    if status != 1 or verdicts != VERDICTS:
        problems.append(f"status {status}, with {verdicts}")
    problems += [f"a lost record: {line[:80]}" for line in finished if line not in lines]
    problems += [f"{key} is damaged" for key, ok in Store(home / "cache").verify() if not ok]
    return victim.returncode == -9, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    chosen = parser.parse_args()
    chance, faults = random.Random(chosen.seed), 0
    hits: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as name, serving(Path(name)) as url:
        folder, data = Path(name), b"\1" * 4 * COUNT
        (folder / "x.bin").write_bytes(data)
        (folder / "last.mlir").write_text(MLIR)
        digest = hashlib.sha256(data).hexdigest()
        (folder / "kill.py").write_text(
            PLUGIN.format(count=COUNT, url=f"{url}/x.bin", sha256=digest)
        )
        for number in range(chosen.rounds):
            phase = list(PHASES)[number % len(PHASES)]
            with tempfile.TemporaryDirectory() as home:
                delay = chance.uniform(0, PHASES[phase][1])
                was_running, problems = one_round(folder, Path(home), phase, delay)
            hits[phase] += was_running
            faults += bool(problems)
            for problem in problems:
                print(f"round {number}, {phase}: {problem}")
    killed = ", ".join(f"{count} in {phase}" for phase, count in hits.items())
    print(f"{chosen.rounds} rounds; killed {killed}; {faults} with a fault")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
