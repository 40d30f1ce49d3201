"""Resuming and baselines are the same from every way in."""

import subprocess
import sys
from pathlib import Path

import pytest
from support import build_folder, plugin, timer

import halo_core


@pytest.mark.parametrize("command", [halo_core.check, halo_core.compare])
def test_the_api_resumes(command):
    plugin("double('toy.a')", "double('toy.b')")
    options = {"plugins": "toy.py", "resume": Path("run.jsonl"), "jobs": 1}
    first = command("toy", **options)
    Path("run.jsonl").write_text(Path("run.jsonl").read_text()[:-20])
    again = command("toy", **options)
    assert again[0] == first[0] and again[1]["time"] > first[1]["time"]


def test_the_history_gates_the_api_compare_and_pytest():
    plugin("double('toy.a')")
    build_folder("fast", iree_benchmark_module=timer(1))
    build_folder("slow", iree_benchmark_module=timer(500))
    for _ in range(3):
        halo_core.bench("toy", plugins="toy.py", iree="fast", launches=1)
    options = {"plugins": "toy.py", "iree": "slow", "baseline": "history"}
    assert halo_core.bench("toy", **options)[0]["outcome"] == "fail"
    (compared,) = halo_core.compare("toy", **options)
    assert (compared["verdict"], compared["outcome"]) == ("same", "fail")
    argv = [sys.executable, "-m", "pytest", "--halo=toy", "--halo-plugin=toy.py"]
    argv += ["--halo-iree=slow", "--halo-baseline=history", "--halo-resume=run.jsonl"]
    kept = set()
    for _ in range(2):
        assert "a recent level" in subprocess.run(argv, capture_output=True, text=True).stdout
        kept.add(Path("run.jsonl").read_text())
    assert len(kept) == 1
