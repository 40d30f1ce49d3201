"""`pytest --halo`, driven as its users drive it."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import build_folder, plugin, write

WRONG = "expected=['4xf32=2 4 6 9']"
XFAIL = "expectations={'xfail': [{'case': '*', 'stage': 'check', 'reason': 'known fault'}]}"


def run(*arguments, status, options=("--halo=toy", "--halo-plugin=toy.py")):
    argv = [sys.executable, "-m", "pytest", "-p", "pytest_halo", *options, *arguments]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(argv, capture_output=True, text=True, env=environment)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_other_runs_import_nothing_of_halo_s():
    write("test_plain.py", "import sys\ndef test_it(): assert 'halo_core' not in sys.modules")
    assert "1 passed" in run(status=0, options=())


def test_one_item_for_each_job_with_tags_as_markers():
    plugin("double('toy.a@mini', tags=['skip'])", "double('toy.b@mini', tags=['slow'])")
    write("test_plain.py", "def test_it(): pass")
    devices = ["--halo-device=cpu", "--halo-device=cpu-sync"]
    arguments = ["--collect-only", "-q", "--strict-markers", *devices, "--halo-variant=O1"]
    text = run(*arguments, "-m", "mini and not (slow and sync)", status=0)
    assert [line for line in text.splitlines() if "::" in line] == [
        "halo::toy.a@mini[cpu-O1]",
        "halo::toy.a@mini[cpu-sync-O1]",
        "halo::toy.b@mini[cpu-O1]",
    ]
    assert "3/4 tests collected" in text


def test_outcomes_metrics_and_messages():
    plugin(
        "double('toy.right', tags=['skip'], warnings=['a weak case.'])",
        f"double('toy.wrong', {WRONG})",
        f"double('toy.known', {WRONG}, {XFAIL})",
        f"double('toy.fixed', {XFAIL})",
        f"double('toy.lost', File('absent.mlir'), {XFAIL})",
        "double('toy.elsewhere', requires=['hip'])",
    )
    write("test_plain.py", "def test_it(): pass")
    text = run("--halo-launches=1", "--junitxml=j.xml", "test_plain.py", status=1)
    assert "3 failed, 2 passed, 1 skipped, 1 xfailed" in text
    assert "toy.wrong on cpu: output 0 fails allclose: 1 of 4 elements are off" in text
    assert "[XPASS(strict)] toy.fixed on cpu" in text
    assert "toy.right on cpu: a weak case." in text
    assert "_pytest.py" not in text
    right = ElementTree.parse("j.xml").find(".//testcase[@name='toy.right[cpu]']")
    metrics = {row.get("name"): float(row.get("value")) for row in right.iter("property")}
    assert metrics["dispatches"] == 1
    assert metrics["latency"] > 0


def test_nothing_is_never_green():
    plugin("double('toy.elsewhere', requires=['hip'])")
    assert "1 skipped" in run(status=pytest.ExitCode.NO_TESTS_COLLECTED)
    assert "halo: no case matches 'tyo'" in run("--halo=tyo", status=pytest.ExitCode.INTERRUPTED)


@pytest.mark.slow
def test_xdist_s_workers_never_measure_together():
    pytest.importorskip("xdist")
    plugin(*(f"double('toy.case{number}')" for number in range(4)))
    log = Path("log").absolute()
    script = f'echo in >> {log}; sleep 0.3; "$REAL" "$@"; echo out >> {log}; exit'
    build_folder(iree_benchmark_module=f'[ "$1" = --help ] || {{ {script}; }}')
    text = run(
        "-p", "xdist.plugin", "-n2", "-v", "--halo-iree=build", "--halo-launches=1", status=0
    )
    assert "[gw0]" in text
    assert "[gw1]" in text
    assert log.read_text().split() == ["in", "out"] * 8
    (history,) = Path("data/history").iterdir()
    assert len(history.read_text().splitlines()) == 4
